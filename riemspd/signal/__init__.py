"""From time series to matrices: covariance estimators, a filter bank and windows."""

from riemspd.signal.causal import CausalFilter
from riemspd.signal.connectivity import correlation, cross_spectrum
from riemspd.signal.covariances import (
    covariance,
    cross_covariance,
    real_covariance,
    sample_covariance,
)
from riemspd.signal.filters import filter_bank
from riemspd.signal.shrinkage import ledoit_wolf, oas, shrink
from riemspd.signal.windowing import window_bounds, windows

__all__ = [
    "CausalFilter",
    "correlation",
    "covariance",
    "cross_covariance",
    "cross_spectrum",
    "filter_bank",
    "ledoit_wolf",
    "oas",
    "real_covariance",
    "sample_covariance",
    "shrink",
    "window_bounds",
    "windows",
]
