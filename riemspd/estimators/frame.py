"""The coordinates in which an estimator does its geometry: no unit, and domains recentred."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd import checks, linalg
from riemspd.estimators.domains import Groups
from riemspd.estimators.inputs import Trials
from riemspd.estimators.steps import in_double, on_device
from riemspd.manifolds import Manifold
from riemspd.signal.series import check_finite, refuse_flat
from riemspd.stats import scale as scales
from riemspd.stats.domains import DomainStatistics, Moments, placed, standardized, without_unit

Scale = float | Literal["auto"]

_MEASURED = 128  # trials, evenly spread, whose median amplitudes stand for all


class Frame:
    """What ``fit`` learns about where the points lie, and the way in and out of that frame.

    Attributes:
        manifold: the geometry.
        layout, n_columns, is_complex: what later points must share with the training points.
        amplitude: the typical amplitude that later trials must be near, or None.
        scale: ``([bands,] C)``; each row and column of a point is divided by its entry.
        statistics: the ``DomainStatistics``, or None without domains.
    """

    def __init__(self, manifold: Manifold, trials: Trials) -> None:
        self.manifold, self.layout, self.n_columns = manifold, trials.layout, trials.n_samples
        self.is_complex = trials.take(slice(0, 1)).is_complex()
        self.amplitude: float | None = None
        self.scale = np.ones(trials.layout.shape)
        self.statistics: Any = None
        self._factors: NDArray | None = None
        self._held: tuple[Any, Tensor] | None = None

    def measure(self, x: Tensor, weights: Tensor, scale: Scale, checked: bool = True) -> Tensor:
        """Store the unit of the training points x, and return them without it.

        Later trials must be in that unit only if ``checked``.
        """
        if scale != "auto" and not (isinstance(scale, Real) and 0 < scale < math.inf):
            raise ValueError(f'scale must be "auto" or a positive number, got {scale!r}.')
        self.manifold.dimension(x.shape[-2:])  # refuses signals
        if not self.manifold.has_unit:
            return x
        if scale == "auto":
            used = weights.cpu().nonzero()[:, 0]
            variances = in_double(linalg.diagonal(x).real)[used]
            some = variances[:: -(-len(used) // _MEASURED)]
            bands = some.reshape(len(some), -1, x.shape[-1]).unbind(1)
            amplitudes = torch.stack([scales.amplitude(band) for band in bands])
            gains = torch.stack(list(map(scales.gains, bands, amplitudes)))
            self.scale *= gains.where(gains > 0, 1).view(self.scale.shape).numpy()
            scale = float(scales.typical(amplitudes))
            if checked:
                scales.check_unit(variances, scale, used, "Convert all trials to one unit.")
                self.amplitude = scale
        if not self.manifold.metric.unitless:
            self.scale *= scale
        if (self.scale != 1).any():
            self._factors = 1 / (self.scale[..., None] * self.scale[..., None, :])
        return self._scaled(x)

    def measure_domains(self, x: Tensor, groups: Groups, weights: Tensor, rescale: bool) -> Tensor:
        """Store the training domains of x, which ``measure`` gave, and return it recentred."""
        if not self.manifold.can_translate:
            raise ValueError(
                f"Points of the {self.manifold} cannot be recentred. Leave domains out."
            )
        groups = {label: rows.to(x.device) for label, rows in groups.items()}
        self.statistics = DomainStatistics(self.manifold, rescale).fit(x, groups, weights)
        return self.statistics.recenter(x, groups)

    def read(self, trials: Trials, device: Any) -> Tensor:
        """All the trials without their unit, but not recentred."""
        return self._scaled(on_device(trials.take(), device))

    def apply(
        self, function: Callable[[Tensor], Tensor], trials: Trials, groups: Groups, device: Any
    ) -> Tensor:
        """``function`` of the trials in this frame, on the CPU."""
        with self.explaining(trials):
            if self.statistics is not None:
                return function(self.statistics.recenter(self.read(trials, device), groups)).cpu()
            if self.amplitude is not None:
                scales.check_unit(trials.map(linalg.diagonal).real, self.amplitude)
            return trials.map(lambda x: function(self._scaled(on_device(x, device))))

    def restored(self, x: Tensor, groups: Groups) -> Tensor:
        """Points of this frame in their own units. Without groups, as in a typical domain."""
        x = in_double(x)
        if self.statistics is not None:
            x = self._uncentred(x, groups, self.statistics)
        return x if self._factors is None else x / torch.from_numpy(self._factors)

    def covariances(self, x: Tensor) -> Tensor:
        """Points of this frame as covariances between the sensors, for spatial patterns."""
        if not self.manifold.has_unit:
            raise ValueError(
                f"Patterns need covariances: points of the {self.manifold} do not hold the power "
                "of their sources. Fit on Covariances() under a metric of SPD."
            )
        return self.restored(x, {})

    def export(self, x: Tensor) -> NDArray:
        """Points of this frame as a fitted attribute: in their own units, unless recentred."""
        return (self.restored(x, {}) if self.statistics is None else in_double(x)).numpy()

    def held(self, points: NDArray, like: Tensor) -> Tensor:
        """What ``export`` gave, back in this frame, and factored only when it changes."""
        key, held = (points.tobytes(), like.dtype, like.device), self._held
        if held is None or held[0] != key:
            x = torch.tensor(points)
            x = on_device(self._scaled(x) if self.statistics is None else x, like.device)
            with torch.inference_mode(False):
                held = self._held = key, self.manifold.at(x.to(like.dtype))
        return held[1]

    def explaining(self, trials: Trials) -> checks.explaining:
        """A block whose failures name a bad point by its index in X, not in its class or domain."""

        def blame(error: Exception) -> Exception:
            x = trials.take()
            try:
                check_finite(x.sum(-1))
                refuse_flat(x.abs().amax((-2, -1)))
            except ValueError as cause:
                return cause
            try:
                self.manifold.check(x, "X")
            except ValueError as cause:
                if self.manifold.has_unit:
                    cause.add_note(
                        "Put Covariances() before this step: it takes signals, and its shrinkage "
                        "suits average-referenced ones."
                    )
                return cause
            return error

        return checks.explaining(blame)

    def _scaled(self, x: Tensor) -> Tensor:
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

    def _uncentred(self, x: Tensor, groups: Groups, statistics: DomainStatistics) -> Tensor:
        if unknown := [label for label in groups if label not in statistics.stored]:
            raise ValueError(
                f"Domain {unknown[0]!r} is not stored. Call adapt on its trials first."
            )
        if not groups:
            return _moved_to(statistics, statistics.prior, x)
        moved = torch.empty_like(x)
        for label, rows in groups.items():
            moved[rows] = _moved_to(statistics, statistics.stored[label], x[rows])
        return moved

    def __getstate__(self) -> dict[str, Any]:
        """Arrays and lists of pairs, since skops stores no tensors, and keys of few types."""
        statistics = self.statistics and {k: _plain(v) for k, v in vars(self.statistics).items()}
        return vars(self) | {"statistics": statistics, "_held": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["statistics"] is not None:
            self.statistics = DomainStatistics(self.manifold)
            vars(self.statistics).update({k: _live(v) for k, v in state["statistics"].items()})


def _moved_to(statistics: DomainStatistics, moments: Any, x: Tensor) -> Tensor:
    """The inverse of recentring by these moments."""
    manifold, mean, variance = statistics.manifold, in_double(moments.mean), moments.variance
    target = without_unit(manifold, mean, mean)[1]
    if statistics.rescale and not manifold.metric.complete:
        raise ValueError(
            f"Rescaling under {manifold.metric} bends at the cone's edge, so it has no inverse."
        )
    if statistics.rescale:
        vectors = manifold.to_vector(x)
        shrunk_by = standardized(torch.ones_like(vectors), in_double(variance))
        moved = placed(manifold, vectors / shrunk_by, target)
    else:
        moved = manifold.translate(x, target=target)
    return moved * (linalg.mean_eigenvalue(mean) / linalg.mean_eigenvalue(target))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return [(label, _plain(moments)) for label, moments in value.items()]
    if isinstance(value, Moments):
        return Moments._make([*(in_double(x).numpy() for x in value[:2]), value.count])
    return value


def _live(value: Any) -> Any:
    """The inverse of ``_plain``."""
    if isinstance(value, list):
        return {label: _live(moments) for label, moments in value}
    if isinstance(value, Moments):
        return Moments(torch.tensor(value.mean), torch.tensor(value.variance), value.count)
    return value
