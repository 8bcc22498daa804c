"""The coordinates in which an estimator does its geometry: no unit, and domains recentred."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd import checks
from riemspd.estimators.domains import Groups
from riemspd.estimators.inputs import in_double
from riemspd.estimators.steps import on_device
from riemspd.manifolds import Manifold
from riemspd.stats import scale as scales
from riemspd.stats.domains import Domain, DomainStatistics, cast_moments
from riemspd.stats.moments import Moments
from riemspd.stats.recentering import recenter, uncenter

Scale = float | Literal["auto"]


def check_scale(scale: Scale) -> None:
    """Raise unless this is ``"auto"`` or an amplitude."""
    if scale != "auto" and not (isinstance(scale, Real) and 0 < scale < math.inf):
        raise ValueError(f'scale must be "auto" or a positive number, got {scale!r}.')


def divisors(manifold: Manifold, amplitudes: NDArray, scale: Scale) -> NDArray:
    """What to divide each channel by: its gain if that stands out, and the unit if that matters."""
    if not manifold.has_unit:
        return np.ones_like(amplitudes)
    gains = np.ones_like(amplitudes)
    if (
        scale == "auto"
        and manifold.metric.unitless
        and amplitudes.max() < scales.ORDINARY * amplitudes.min()
    ):
        return gains
    if scale == "auto":
        typical = scales.trial_amplitudes(
            torch.from_numpy(amplitudes.reshape(-1, gains.shape[-1]) ** 2)
        )
        ratios = torch.from_numpy(amplitudes) / typical.view(*amplitudes.shape[:-1], 1)
        gains = np.where(amplitudes > 0, scales.gains(ratios).numpy(), 1)
        scale = float(scales.typical(typical))
    return gains if manifold.metric.unitless else gains * scale


@dataclass
class Coordinates:
    """The way from the user's points to those that an estimator works on, and back.

    Attributes:
        manifold: the geometry.
        n_columns, is_complex: what later points must share with the training points.
        scale: ``([bands,] C)``; each row and column of a point is divided by its entry.
        statistics: those of the domains, which are then recentred; None without domains.
    """

    manifold: Manifold
    n_columns: int
    is_complex: bool
    scale: NDArray
    statistics: DomainStatistics | None = None
    _factored: tuple[Any, Tensor] | None = field(default=None, init=False, repr=False)

    def scaled(self, x: Tensor) -> Tensor:
        """Points without their unit and gains, but not recentred."""
        if x.shape[-1] != self.n_columns or x.is_complex() > self.is_complex:
            raise ValueError(
                f"X holds {x.dtype} matrices of {x.shape[-1]} column(s), but the estimator was "
                f"fitted on {'complex' if self.is_complex else 'real'} ones of {self.n_columns}."
            )
        if self.is_complex and not x.is_complex():
            x = x.to(x.dtype.to_complex())
        if self._factors is None:
            return x
        return x * torch.from_numpy(self._factors).to(x.dtype.to_real()).to(x.device)

    @checks.checked
    def recentered(self, x: Tensor, groups: Groups) -> Tensor:
        """Scaled points with each domain's mean at the identity. New domains are not stored."""
        assert self.statistics is not None
        statistics, moved = self.statistics.including(x, groups), torch.empty_like(x)
        for label, rows in groups.items():
            mean, variance, _ = cast_moments(statistics[label], x)
            variance_or_none = variance if statistics.space.dispersion else None
            if len(groups) == 1:
                return recenter(self.manifold, x, mean, variance_or_none)
            rows = rows.to(x.device)
            moved[rows] = recenter(self.manifold, x[rows], mean, variance_or_none)
        return moved

    def adapted(self, x: Tensor, groups: Groups, memory: int | None) -> Self:
        """New coordinates, whose domains have taken in these scaled points."""
        assert self.statistics is not None
        adapted = replace(self, statistics=self.statistics.adapted(x, groups, memory))
        adapted._factored = self._factored
        return adapted

    def stored_means(self, groups: Groups) -> dict[Hashable, Tensor | None]:
        """The means of those of these domains that are stored, in their own units."""
        means = {} if self.statistics is None else self.statistics.known_means(groups)
        if self._factors is None:
            return means
        return {d: None if m is None else self._unscaled(in_double(m)) for d, m in means.items()}

    def restored(self, x: Tensor, groups: Groups) -> Tensor:
        """Points back in their own units and domains. Without groups, as in a typical domain."""
        x = in_double(x)
        return self._unscaled(x if self.statistics is None else self._uncentered(x, groups))

    def covariances(self, x: Tensor) -> Tensor:
        """Points in these coordinates as covariances between the sensors, for spatial patterns."""
        if not self.manifold.has_unit:
            raise ValueError(
                f"Patterns need covariances: points of the {self.manifold} do not hold the power "
                "of their sources. Fit on Covariances() under a metric of SPD."
            )
        return self.restored(x, {})

    def export(self, x: Tensor) -> NDArray:
        """Points as a fitted attribute: in their own units, unless recentred."""
        return (self.restored(x, {}) if self.statistics is None else in_double(x)).numpy()

    def imported(self, points: NDArray, like: Tensor) -> Tensor:
        """What ``export`` gave, back in these coordinates, and factored only when it changes."""
        key, factored = (points.tobytes(), like.dtype, like.device), self._factored
        if factored is None or factored[0] != key:
            x = torch.from_numpy(points.copy())
            x = on_device(self.scaled(x) if self.statistics is None else x, like.device)
            with torch.inference_mode(False):
                factored = self._factored = key, self.manifold.at(x.to(like.dtype))
        return factored[1]

    def __getstate__(self) -> dict[str, Any]:
        """With arrays and a list of pairs, since skops stores no tensors, and few kinds of key."""
        statistics = _converted(self.statistics, lambda x: x.numpy(force=True), list)
        return vars(self) | {"statistics": statistics, "_factored": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, statistics=_converted(state["statistics"], torch.tensor, dict))

    @cached_property
    def _factors(self) -> NDArray | None:
        scale = self.scale
        return 1 / (scale[..., None] * scale[..., None, :]) if (scale != 1).any() else None

    def _unscaled(self, x: Tensor) -> Tensor:
        return x if self._factors is None else x / torch.from_numpy(self._factors)

    def _uncentered(self, x: Tensor, groups: Groups) -> Tensor:
        statistics, moved = self.statistics, torch.empty_like(x)
        assert statistics is not None
        if unknown := [label for label in groups if label not in statistics.domains]:
            raise ValueError(
                f"Domain {unknown[0]!r} is not stored. Call adapt on its trials first."
            )
        parts: list[Any] = [(statistics[label], rows) for label, rows in groups.items()]
        for (mean, variance, _), rows in parts or [(statistics.prior, slice(None))]:
            dispersion = in_double(variance) if statistics.space.dispersion else None
            moved[rows] = uncenter(self.manifold, x[rows], in_double(mean), dispersion)
        return moved


def _converted(
    statistics: DomainStatistics | None, convert: Callable[[Any], Any], container: type
) -> DomainStatistics | None:
    """With ``convert`` applied to each point and dispersion, and the domains in ``container``."""

    def moments(old: Moments) -> Moments:
        return old._replace(mean=convert(old.mean), variance=convert(old.variance))

    def domain(old: Domain) -> Domain:
        first = None if old.first is None else convert(old.first)
        return old._replace(own=moments(old.own), used=moments(old.used), first=first)

    if statistics is None:
        return None
    domains = container((label, domain(old)) for label, old in dict(statistics.domains).items())
    return replace(statistics, prior=moments(statistics.prior), domains=domains)
