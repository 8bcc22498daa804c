"""The kinds of mean that a domain can have: Fréchet, arithmetic, or that of feature vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd import linalg
from riemspd.stats.recentering import deviations


@dataclass(frozen=True)
class Vectors:
    """Feature vectors ``(trials, d)``, with their ordinary mean.

    Attributes:
        tolerance: a trial is an outlier if its :meth:`excess` is this many times the usual one.
        dispersion: whether a domain's mean squared deviation is followed too.
    """

    tolerance: float = 5.0  # power this far up is an artefact, rather than the effect of a class
    dispersion: bool = False

    def mean(self, x: Tensor, weights: Tensor | None) -> Tensor:
        """The weighted mean along dimension 0."""
        if weights is None:
            return x.mean(0)
        return torch.tensordot((weights / weights.sum()).to(x.dtype), x, 1)

    def between(self, start: Tensor, end: Tensor, share: Tensor | float) -> Tensor:
        """The mean of two points, of which ``end`` has this share of the weight."""
        if isinstance(share, Tensor):  # one for each point
            share = share.reshape(*share.shape, *[1] * (start.ndim - share.ndim))
        return start + (end - start) * share

    def squared_deviations(self, x: Tensor, mean: Tensor, symmetric: bool = False) -> Tensor:
        """The squared distance of each point from ``mean``."""
        return (x - mean).square().sum(-1)

    def comparable(self, prior: Tensor, mean: Tensor) -> Tensor:
        """The training domains' mean, in the form in which a new domain's is drawn towards it."""
        return prior

    def moved(self, x: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """x after the change that took some trials' points from ``before`` to ``after``."""
        return x + (after - before).mean(0)

    def sizes(self, x: Tensor) -> NDArray:
        """The positive numbers ``(trials, k)`` by which outliers are found."""
        return x.square().sum(-1, keepdim=True).numpy(force=True).astype(np.float64)

    def excess(self, ratios: NDArray) -> NDArray:
        """How hard each trial pulls at the mean, given its :meth:`sizes` over the usual ones."""
        return ratios.mean(-1)


@dataclass(frozen=True)
class Arithmetic(Vectors):
    """Covariances ``(trials, [bands,] C, C)``, which may be singular, with their ordinary mean."""

    def squared_deviations(self, x: Tensor, mean: Tensor, symmetric: bool = False) -> Tensor:
        # Only the channels' gains are compared, and not the overall power, which may be a unit.
        logs = (_variances(x) / _variances(mean)).log()
        logs = logs.where(logs.isfinite(), torch.nan)
        return (logs - logs.nanmean(-1, keepdim=True)).square().nansum(-1)

    def comparable(self, prior: Tensor, mean: Tensor) -> Tensor:
        usual = _variances(prior)
        power = (_variances(mean) / usual).where(usual > 0, torch.nan).nanmean(-1)
        return prior * power.where(power > 0, 1)[..., None, None]

    def moved(self, x: Tensor, before: Tensor, after: Tensor) -> Tensor:
        source, target = linalg.cholesky(torch.stack([before, after]).mean(1))
        mixing = torch.linalg.solve_triangular(source, target, upper=False, left=False)
        return linalg.sym(mixing @ x @ mixing.mH)

    def sizes(self, x: Tensor) -> NDArray:
        return _variances(x).flatten(1).numpy(force=True).astype(np.float64)


@dataclass(frozen=True)
class Frechet(Arithmetic):
    """Points ``(trials, ..., n, n)`` of a manifold, with their Fréchet mean.

    Attributes:
        manifold: the geometry.
        n_iter: steps of the mean's iteration; by default it converges.
    """

    # A trial pulls at this mean by the logarithm of its size, so only gross artefacts matter.
    tolerance: float = 30.0
    manifold: Any = None
    n_iter: int | None = None

    def mean(self, x: Tensor, weights: Tensor | None) -> Tensor:
        return self.manifold.mean(x, weights, n_iter=self.n_iter)

    def between(self, start: Tensor, end: Tensor, share: Tensor | float) -> Tensor:
        share = share[..., None, None] if isinstance(share, Tensor) else share
        return self.manifold.geodesic(share, start, end)

    def squared_deviations(self, x: Tensor, mean: Tensor, symmetric: bool = False) -> Tensor:
        if self.manifold.metric.unitless or not self.manifold.has_unit:
            return self.manifold.dist2(mean, x)
        squares = deviations(self.manifold, x, mean).square().sum(-1)
        # In the unit of the mean, a point however much smaller stays close.
        return squares.maximum(self.squared_deviations(mean, x)) if symmetric else squares

    def comparable(self, prior: Tensor, mean: Tensor) -> Tensor:
        return prior

    def excess(self, ratios: NDArray) -> NDArray:
        return np.maximum(ratios, 1 / ratios).max(-1)


Space = Vectors | Arithmetic | Frechet


def _variances(matrices: Tensor) -> Tensor:
    return linalg.diagonal(matrices).real
