"""The covariances of a few trials in NumPy, where torch's cost for each call would dominate."""

import math

import numpy as np
from numpy.typing import NDArray

_FEW_SAMPLES = 2**16


def few_covariances(x: NDArray, shrunk: bool, floor: NDArray | float) -> NDArray | None:
    """:func:`covariance` in float64, or if ``shrunk``, :func:`oas` in each trial's own amplitudes.

    None leaves the call to those functions, which explain bad input. So does a variance that is not
    above ``floor``, since that channel may be dead.
    """
    if not 0 < x.size <= _FEW_SAMPLES or x.shape[-1] < 2:
        return None
    n_chans, n_samples = x.shape[-2:]
    with np.errstate(all="ignore"):
        centered = np.subtract(x, x[..., :1], dtype=np.float64, order="C")
        centered -= centered.sum(-1, keepdims=True) / n_samples
        s = centered @ centered.mT
    s /= n_samples
    variances = s.diagonal(0, -2, -1)
    if not ((variances > floor).all() and math.isfinite(variances.max())):
        return None
    if not shrunk:
        return s
    amplitudes = np.sqrt(variances)
    products = amplitudes[..., None] * amplitudes[..., None, :]
    squares = np.square(s / products).sum((-2, -1), keepdims=True)
    error = (squares + n_chans**2) / (n_samples + 1)
    amount = error / np.maximum(squares - n_chans, error)
    return (1 - amount) * s + amount * products * np.eye(n_chans)
