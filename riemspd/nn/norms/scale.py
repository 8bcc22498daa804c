"""The layer that makes a model independent of its input's unit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Literal, Self

import torch
from torch import Tensor
from torch.types import Device

from riemspd import linalg
from riemspd.nn.inputs import cast_like
from riemspd.nn.module import ManifoldModule
from riemspd.nn.norms.distributed import gather
from riemspd.signal.series import as_signals, center, check_finite, in_chunks

_OTHER_UNIT = 200  # amplitudes this many times off are not a louder subject
_FLAT = 1e-20  # a variance this far below the trial's largest is rounding noise


class Scale(ManifoldModule):
    """Divide signals by one typical amplitude, so that differences between trials are kept.

    The amplitude is the median over trials of the median standard deviation of the channels that
    are not flat; offsets and artefacts in a few trials or channels do not move it. It is measured
    by :meth:`fit` or on the first training batch, over all distributed ranks, and stored in the
    buffer ``amplitude`` (0 until then). Before that, evaluation uses the batch at hand and stores
    nothing. Afterwards, a batch with most trials over 200 times larger or smaller is an error.

    Args:
        scale: ``"auto"``, or a fixed amplitude, against which nothing is checked.

    >>> scale = Scale().fit(torch.tensor([[[2e-6, -2e-6]]]))
    >>> scale(torch.tensor([[[6e-6, -6e-6]]]))
    tensor([[[ 3., -3.]]])
    """

    amplitude: Tensor

    def __init__(
        self,
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if scale != "auto" and not (isinstance(scale, Real) and 0 < scale < math.inf):
            raise ValueError(f'scale must be "auto" or a positive number, got {scale!r}.')
        self.scale = scale
        self.register_buffer("amplitude", torch.empty((), device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Forget the measured amplitude."""
        self.amplitude.fill_(0 if self.scale == "auto" else self.scale)

    @property
    @linalg.uncompiled
    def fitted(self) -> bool:
        """Whether an amplitude is stored."""
        return 0 < linalg.smallest(self.amplitude) < math.inf

    def fit(self, x: linalg.TensorLike) -> Self:
        """Measure and store the amplitude of signals ``(trials, ..., C, T)``, if not fixed."""
        return self._fit(_variances(as_signals(x).detach()))

    def fit_covariances(self, x: linalg.TensorLike) -> Self:
        """As :meth:`fit`, from covariances ``(trials, ..., C, C)``."""
        return self._fit(linalg.diagonal(linalg.as_tensor(x).detach()))

    def forward(self, x: Tensor) -> Tensor:
        """Signals ``(trials, ..., C, T)`` over the amplitude, in their own precision."""
        x = as_signals(x)
        return x / self.unit(_variances(x))

    def centered(self, x: Tensor) -> Tensor:
        """As ``forward``, with each channel's mean removed, and in the layer's own precision."""
        x = center(as_signals(x))
        unit = self.unit(torch.linalg.vector_norm(x, dim=-1).square() / x.shape[-1])
        return cast_like(x / unit if x.requires_grad else x.div_(unit), self.amplitude)

    def covariances(self, x: Tensor) -> Tensor:
        """Covariances ``(trials, ..., C, C)`` over the squared amplitude.

        This equals scaling the signals first, and saves a pass over them.
        """
        x = linalg.as_tensor(x)
        return x / self.unit(linalg.diagonal(x)).square()

    @linalg.uncompiled
    def unit(self, variances: Tensor) -> Tensor:
        """The amplitude to divide by, for a batch with channel variances ``(trials, ..., C)``."""
        check_finite(variances)
        if self.fitted:
            if self.scale == "auto":
                self._check_unit(variances)
        elif not (self.training and not linalg.transformed() and self._store(variances)):
            return _typical(_trial_amplitudes(variances)).nan_to_num(1)
        return self.amplitude.to(variances, copy=True)

    @contextmanager
    def tentative(self) -> Iterator[None]:
        """Forget an amplitude first measured inside this block, should the block raise."""
        fitted = self.fitted
        try:
            yield
        except BaseException:
            if not fitted:
                self.reset_parameters()
            raise

    def _fit(self, variances: Tensor) -> Self:
        check_finite(variances)
        if self.scale == "auto" and not self._store(variances):
            raise ValueError("x is empty or flat, so it has no amplitude. Pass training data.")
        return self

    def _store(self, variances: Tensor) -> bool:
        """Store the amplitude of all ranks' trials, if they have one."""
        amplitudes = _trial_amplitudes(variances.detach()).to(self.amplitude)
        amplitude = _typical(gather(amplitudes))
        found = linalg.anywhere(amplitude > 0)
        if found:
            self.amplitude.copy_(amplitude)
        return found

    def _check_unit(self, variances: Tensor) -> None:
        if not variances.numel():
            return
        stored = linalg.smallest(self.amplitude)
        least, most = (end.item() for end in linalg.peek(variances).detach().aminmax())
        if (stored / _OTHER_UNIT) ** 2 <= least and most <= (stored * _OTHER_UNIT) ** 2:
            return
        ratios = _trial_amplitudes(variances.detach()) / self.amplitude.to(variances)
        off = ratios.log().abs() > math.log(_OTHER_UNIT)
        if linalg.anywhere(off) and linalg.anywhere(off.sum() > len(off) / 2):
            ratio = linalg.peek(ratios).nanmedian()
            raise ValueError(
                f"x seems to be in another unit than the training data: its amplitude is "
                f"{ratio:.2g} times the stored scale of {stored:.2g}. Convert x to the training "
                "unit, or measure the new one with scale.fit(x)."
            )

    def extra_repr(self) -> str:
        return f"scale={self.scale!r}"


def _variances(x: Tensor) -> Tensor:
    return in_chunks(lambda chunk: center(chunk).square().mean(-1), x)


def _trial_amplitudes(variances: Tensor) -> Tensor:
    """The median standard deviation of each trial's live channels; NaN for a flat trial."""
    variances = torch.atleast_2d(variances).flatten(1)
    flat = variances <= _FLAT * variances.amax(-1, keepdim=True).clamp(min=0)
    return variances.masked_fill(flat, math.nan).nanmedian(-1).values.sqrt()


def _typical(amplitudes: Tensor) -> Tensor:
    return amplitudes.nanmedian(0).values if len(amplitudes) else amplitudes.new_full((), math.nan)
