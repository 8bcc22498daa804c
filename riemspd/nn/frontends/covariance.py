"""Layers that turn signals into covariance matrices."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg
from riemspd.nn.module import ManifoldModule
from riemspd.signal import covariance


class CovLayer(ManifoldModule):
    """A covariance of each trial: ``(..., C, T)`` to ``(..., C, C)``.

    Args:
        method: an estimator from :mod:`riemspd.signal`, or any callable.
        device: where to put the result; by default it stays with the input.
        dtype: what to cast the result to; by default it keeps the input's precision.

    >>> CovLayer(dtype=torch.float64)(torch.tensor([[1, 3], [4, 0]], dtype=torch.int16))
    tensor([[ 1., -2.],
            [-2.,  4.]], dtype=torch.float64)
    """

    def __init__(
        self,
        method: Callable[[Tensor], Tensor] = covariance,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not callable(method):
            raise TypeError(
                f"method must be a function such as riemspd.signal.oas, got {method!r}."
            )
        self.method = method
        # "meta" is where a module is built, never where its results belong.
        self.device = None if device is None or torch.device(device).type == "meta" else device
        self.dtype = dtype

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        return self.method(linalg.as_tensor(x)).to(device=self.device, dtype=self.dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Let a given device and dtype follow ``.to()``, as a parameter's would."""
        moved = fn(torch.empty(0, device=self.device, dtype=self.dtype))
        if self.dtype is not None:
            self.dtype = moved.dtype
        if self.device is not None and not moved.is_meta:
            self.device = moved.device
        return super()._apply(fn, recurse)
