"""MAtt (Pan, Chou and Wei, NeurIPS 2022)."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import Data
from riemspd.models.published import Architecture, without_flat_trials
from riemspd.models.start import SHRINKAGE, copies, delays, keep_leading, sources
from riemspd.nn.inputs import check_range
from riemspd.signal import covariance, shrink

_FLOOR = 1e-4  # also the ridge that keeps the covariances of short windows positive definite


class MAtt(Architecture):
    """Manifold attention over time windows: ``(trials, C, T)`` to logits.

    Spatial then temporal convolution, each with batch norm, a covariance for each window,
    TraceNorm, :class:`riemspd.nn.SPDAttention`, ReEig, tangent vectors, linear layer.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        n_patches: the number of windows.
        temporal_out_channels: the size of the covariances.
        temporal_kernel_size: the length of the temporal convolution in samples.
        attention_out_features: the size after attention.
        shrinkage: the share of (tr X / n)·I in each covariance.
        metric: the geometry of attention and tangent vectors, as for :class:`riemspd.SPD`.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`.

    >>> MAtt(8, 2)(1e-6 * torch.randn(5, 8, 200)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        n_chans: int,
        n_outputs: int,
        n_patches: int = 2,
        temporal_out_channels: int = 20,
        temporal_kernel_size: int = 12,
        attention_out_features: int = 18,
        *,
        shrinkage: float = 0.0,
        metric: str | Metric | SPD = "LEM",
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(n_chans, n_outputs, scale, device, dtype)
        check_range("shrinkage", shrinkage, high=1)
        self.shrinkage = shrinkage
        n, m = temporal_out_channels, attention_out_features
        self.cov = nn.WindowedConvCov(n_chans, n, temporal_kernel_size, n_patches, device, dtype)
        self.trace_norm = nn.TraceNorm(_FLOOR)
        self.attention = nn.SPDAttention(n, m, metric, device=device, dtype=dtype)
        self.classifier = torch.nn.Linear(
            n_patches * m * (m + 1) // 2, n_outputs, device=device, dtype=dtype
        )

    @classmethod
    def _inferred(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        return super()._inferred(data, given) | {"shrinkage": SHRINKAGE}

    @torch.no_grad()
    def start_layers(self, prepared: Iterable[Tensor], targets: Tensor, data: Data) -> None:
        size, n_chans, taps = self.cov.temporal.shape
        count, basis = -(-size // n_chans), sources(map(covariance, prepared), targets)
        self.cov.spatial.copy_(basis.mT)
        picked = copies(torch.eye(n_chans), size, count)
        self.cov.temporal.copy_(picked @ delays(count, taps, data.lag))
        keep_leading(self.attention)

    @checks.checked
    def prepare(self, x: Tensor) -> Tensor:
        return without_flat_trials(self._signals(x, self.cov.min_samples))

    def _embed(self, z: Tensor) -> Tensor:
        matrices = self.trace_norm(shrink(self.cov.of_centered(z), self.shrinkage))
        return self.attention.tangent(matrices, _FLOOR).flatten(1)
