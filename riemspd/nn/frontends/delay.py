"""Delay embedding of signals."""

import torch
from torch import Tensor
from torch.types import Device

from riemspd.nn.inputs import check_sizes
from riemspd.nn.module import ManifoldModule
from riemspd.signal.series import as_signals


class PhaseDelay(ManifoldModule):
    """Stack delayed copies as channels: ``(..., C, T)`` to ``(..., order·C, T - (order - 1)·lag)``.

    Copy p starts at sample p·``lag``. The covariance of the result holds the signals' lagged
    covariances, and so their spectra.

    Args:
        order: the number of copies.
        lag: the delay between copies, in samples.

    >>> PhaseDelay(order=2, lag=2)(torch.arange(5.0)[None])
    tensor([[0., 1., 2.],
            [2., 3., 4.]])
    """

    def __init__(
        self, order: int = 1, lag: int = 1, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        check_sizes(order=order, lag=lag)
        self.order, self.lag = order, lag

    @property
    def span(self) -> int:
        """How many input samples one output sample covers."""
        return (self.order - 1) * self.lag + 1

    def forward(self, x: Tensor) -> Tensor:
        x = as_signals(x, min_samples=self.span, real=False)
        if self.order == 1:
            return x
        length = x.shape[-1] - self.span + 1
        return torch.cat([x.narrow(-1, p * self.lag, length) for p in range(self.order)], -2)
