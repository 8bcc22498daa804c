"""EEGSPDNet (Wilson, Schirrmeister, Gemein and Ball)."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import Data
from riemspd.models.published import Architecture
from riemspd.models.start import SHRINKAGE, copies, delays, keep_leading, sources
from riemspd.nn.inputs import check_range
from riemspd.signal import covariance, shrink

_FLOOR = 5e-4
_SIGNALS = 256  # the most filtered signals in an estimator: the cost grows with their cube


class EEGSPDNet(Architecture):
    """An SPDNet behind a learned filter bank: ``(trials, C, T)`` to logits.

    Temporal filters for each channel, covariance, stages of BiMap and ReEig(5e-4), tangent
    vector, dropout, linear layer.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        n_filters: the number of filters a channel.
        bimap_sizes: by how much each stage divides the size, and the number of stages.
        filter_time_length: the filters' length in samples.
        final_layer_drop_prob: the dropout before the linear layer.
        spd_drop_prob: the :class:`riemspd.nn.SPDDropout` after each BiMap.
        shrinkage: the share of (tr X / n)·I in each matrix after the first BiMap.
        metric: the geometry of the tangent vector, as for :class:`riemspd.SPD`.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`.

    >>> EEGSPDNet(22, 4).dims
    (220, 110, 55, 27)
    """

    def __init__(
        self,
        n_chans: int,
        n_outputs: int,
        n_filters: int = 10,
        bimap_sizes: tuple[float, int] = (2, 3),
        filter_time_length: int = 25,
        final_layer_drop_prob: float = 0,
        spd_drop_prob: float = 0,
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
        self.cov = nn.ChannelwiseFilterCov(n_chans, n_filters, filter_time_length, device, dtype)
        self.dims = _dims(n_chans * n_filters, bimap_sizes)
        self.bimap, *later = (
            nn.BiMap(n, m, device=device, dtype=dtype) for n, m in itertools.pairwise(self.dims)
        )
        self.stages = torch.nn.Sequential(nn.SPDDropout(spd_drop_prob))
        for stage, bimap in enumerate(later):
            # A BiMap never lowers the smallest eigenvalue, so only dropout can undo a ReEig.
            if stage == 0 or spd_drop_prob:
                self.stages.append(nn.ReEig(_FLOOR, relative=False))
            self.stages.append(bimap).append(nn.SPDDropout(spd_drop_prob))
        self.tangent = nn.TangentSpace(self.dims[-1], metric, floor=_FLOOR)
        self.dropout = torch.nn.Dropout(final_layer_drop_prob)
        self.classifier = torch.nn.Linear(
            self.tangent.out_features, n_outputs, device=device, dtype=dtype
        )

    @classmethod
    def _inferred(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        found = super()._inferred(data, given)
        n_filters = min(max(_SIGNALS // data.n_chans, 2), 10)
        return found | {"n_filters": n_filters, "shrinkage": SHRINKAGE}

    @torch.no_grad()
    def start_layers(self, prepared: Iterable[Tensor], targets: Tensor, data: Data) -> None:
        n_chans, n_filters, taps = self.cov.temporal.shape
        basis = sources(map(covariance, prepared), targets)
        self.cov.temporal.copy_(delays(n_filters, taps, data.lag))
        self.bimap.weight.copy_(copies(basis, self.dims[1], n_filters).flatten(1).mT)
        keep_leading(self.stages)

    @checks.checked
    def prepare(self, x: Tensor) -> Tensor:
        return self._signals(x, self.cov.min_samples)

    def _embed(self, z: Tensor) -> Tensor:
        matrices = shrink(self.cov(z, self.bimap.projection()), self.shrinkage)
        return self.dropout(self.tangent(self.stages(matrices)))


def _dims(size: int, bimap_sizes: tuple[float, int]) -> tuple[int, ...]:
    if len(bimap_sizes) != 2 or min(bimap_sizes) < 1 or bimap_sizes[0] ** bimap_sizes[1] > size:
        raise ValueError(
            "bimap_sizes must be (divisor, stages), both at least 1 and with divisor ** stages at "
            f"most n_chans * n_filters = {size}, got {bimap_sizes}."
        )
    divisor, stages = bimap_sizes
    return tuple(int(size / divisor**stage) for stage in range(stages + 1))
