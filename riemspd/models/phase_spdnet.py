"""Phase-SPDNet (Carrara et al.)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.types import Device

from riemspd import nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import Data, InputType
from riemspd.models.spdnet import SPDNet
from riemspd.signal import covariance

# An estimator stacks copies up to about this many rows, since the features grow with its square.
_SIZE, _MOST_COPIES = 32, 4


class PhaseSPDNet(SPDNet):
    """:class:`SPDNet` on delayed copies stacked as channels: ``(trials, C, T)`` to logits.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        order: the number of copies. With 1 this is SPDNet, so an estimator takes 2 to 4.
        lag: the delay between copies, in samples. An estimator takes a quarter of the period at the
            middle of the signals' band.
        subspacedim: the size after each stage; by default one stage of size ``order``·C.
        input_type, cov_method, threshold, upper, shrinkage, metric, scale: as for :class:`SPDNet`.

    >>> PhaseSPDNet(4, 2, order=3, lag=5)(1e-6 * torch.randn(5, 4, 100)).shape
    torch.Size([5, 2])
    """

    takes_covariances = False

    def __init__(
        self,
        n_chans: int,
        n_outputs: int,
        order: int = 1,
        lag: int = 1,
        subspacedim: int | Sequence[int] | None = None,
        input_type: InputType = "raw",
        cov_method: Callable[[Tensor], Tensor] = covariance,
        threshold: float = 1e-4,
        upper: bool = True,
        *,
        shrinkage: float = 0.0,
        metric: str | Metric | SPD = "LEM",
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        delay = nn.PhaseDelay(order, lag)
        if order > 1 and input_type == "cov":
            raise ValueError(f'order={order} delays signals, so it needs input_type="raw".')
        options = (subspacedim, input_type, cov_method, threshold, upper)
        super().__init__(
            order * n_chans,
            n_outputs,
            *options,
            shrinkage=shrinkage,
            metric=metric,
            scale=scale,
            device=device,
            dtype=dtype,
        )
        self.n_chans, self.delay = n_chans, delay

    @classmethod
    def _inferred(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        # The published default, one copy, would be SPDNet.
        order = min(max(_SIZE // data.n_chans, 2), _MOST_COPIES)
        return super()._inferred(data, given) | {"order": order, "lag": data.lag}

    def _input(self, x: Tensor) -> Tensor:
        return self.delay(super()._input(x))

    def _variances(self, x: Tensor) -> Tensor:
        return super()._variances(x).tile(self.delay.order)
