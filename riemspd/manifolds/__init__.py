"""The manifolds, and the classes that a new manifold or metric builds on."""

from riemspd.manifolds.base import Manifold
from riemspd.manifolds.correlation import Correlation
from riemspd.manifolds.correlation.elliptope import CorrelationMetric
from riemspd.manifolds.embedded import EmbeddedMetric
from riemspd.manifolds.flat import FlatMetric
from riemspd.manifolds.grassmann import Grassmann
from riemspd.manifolds.metric import Metric
from riemspd.manifolds.spd import AIRM, BW, LCM, LEM, PEM, SPD
from riemspd.manifolds.stiefel import Stiefel

__all__ = [
    "AIRM",
    "BW",
    "LCM",
    "LEM",
    "PEM",
    "SPD",
    "Correlation",
    "EmbeddedMetric",
    "FlatMetric",
    "Grassmann",
    "Manifold",
    "Metric",
    "MetricLike",
    "Stiefel",
    "as_manifold",
]

#: What every ``metric=`` argument takes.
MetricLike = str | Metric | Manifold


def as_manifold(metric: MetricLike, power: float = 0.5) -> Manifold:
    """The manifold that a ``metric=`` argument stands for.

    Args:
        metric: A manifold, or what :class:`SPD` takes: a name or a :class:`Metric`.
        power: The exponent, if the name is ``"PEM"``.

    >>> as_manifold("lem")
    SPD(LEM) manifold
    """
    if isinstance(metric, CorrelationMetric):
        return Correlation(metric)
    return metric if isinstance(metric, Manifold) else SPD(metric, power)
