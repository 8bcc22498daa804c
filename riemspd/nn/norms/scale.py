"""The layer that makes a model independent of its input's unit."""

import math
from numbers import Real
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.types import Device

from riemspd import _torch, checks, linalg
from riemspd.nn.inputs import cast_like, check_sizes
from riemspd.nn.module import ManifoldModule
from riemspd.nn.norms.distributed import gather, pooling_group
from riemspd.signal.series import as_signals, center, channel_variances, check_finite
from riemspd.stats import scale as statistics

_REMEDY = "Convert x to the training unit, or measure the new one with scale.fit(x)."


class Scale(ManifoldModule):
    """Divide signals by one typical amplitude, so that differences between trials are kept.

    The amplitude is the median over trials of the median standard deviation of the channels that
    are not flat; offsets and artefacts in a few trials or channels do not move it. It is measured
    by :meth:`fit` or on the first training batch, over all distributed ranks, and stored in the
    buffer ``amplitude`` (0 until then). Before that, evaluation uses the batch at hand and stores
    nothing. Trials in another unit are an error.

    Args:
        scale: ``"auto"``, or a fixed amplitude, against which nothing is checked.
        n_chans: the number of channels. With it, a channel over four times larger or smaller than
            the amplitude, such as a trigger, is also divided by its entry of the buffer ``gains``.
            A channel that has been flat throughout training, or held only rounding noise, has the
            entry 0 and stays flat.

    >>> scale = Scale().fit(torch.tensor([[[2e-6, -2e-6]]]))
    >>> scale(torch.tensor([[[6e-6, -6e-6]]]))
    tensor([[[ 3., -3.]]])
    """

    amplitude: Tensor
    gains: Tensor | None

    def __init__(
        self,
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        n_chans: int | None = None,
    ) -> None:
        super().__init__()
        if scale != "auto" and not (isinstance(scale, Real) and 0 < scale < math.inf):
            raise ValueError(f'scale must be "auto" or a positive number, got {scale!r}.')
        check_sizes(n_chans=1 if n_chans is None else n_chans)
        self.scale, self.n_chans = scale, n_chans
        amplitude = torch.empty((), device=device, dtype=dtype and dtype.to_real())
        self.register_buffer("amplitude", amplitude)
        self.register_buffer("gains", None if n_chans is None else amplitude.new_empty(n_chans))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Forget the measured amplitude."""
        self.amplitude.fill_(0 if self.scale == "auto" else self.scale)
        if self.gains is not None:
            self.gains.fill_(self.scale != "auto")

    @property
    def fitted(self) -> bool:
        """Whether an amplitude is stored. On a GPU, asking waits for the device."""
        return not self.amplitude.is_meta and bool(checks.unwrapped(self.amplitude).all())

    def fit(self, x: linalg.TensorLike) -> Self:
        """Measure and store the amplitude of signals ``(trials, ..., C, T)``, if not fixed."""
        variances = channel_variances(as_signals(x).detach())
        # A model may stack delayed copies of its channels before it scales them.
        copies = max((self.n_chans or 1) // variances.shape[-1], 1)
        return self.fit_variances(variances.tile(copies))

    def fit_covariances(self, x: linalg.TensorLike) -> Self:
        """As :meth:`fit`, from covariances ``(trials, ..., C, C)``."""
        return self.fit_variances(linalg.diagonal(linalg.as_tensor(x)).real)

    @checks.checked
    @torch.no_grad()
    def fit_variances(self, variances: Tensor) -> Self:
        """As :meth:`fit`, from each channel's variance ``(trials, ..., C)``."""
        variances = self._checked(variances)
        if self.scale == "auto":
            amplitude, gains = _measure(gather(variances.to(self.amplitude.device)))
            checks.refuse(
                amplitude == 0, "x is empty or flat, so it has no amplitude. Pass training data."
            )
            self._check_unit(variances, amplitude.to(variances), gains.to(variances))
            self._store(amplitude, gains)
        return self

    def forward(self, x: Tensor) -> Tensor:
        """Signals ``(trials, ..., C, T)`` over the amplitude, in their own precision."""
        x = as_signals(x)
        return x / self._divisors(channel_variances(x))[..., None]

    def centered(self, x: Tensor) -> Tensor:
        """As ``forward``, with each channel's mean removed, and in the layer's own precision."""
        x = center(as_signals(x))
        variances = torch.linalg.vector_norm(x, dim=-1).square() / x.shape[-1]
        divisors = self._divisors(variances)[..., None]
        return cast_like(x / divisors if x.requires_grad else x.div_(divisors), self.amplitude)

    def covariances(self, x: Tensor) -> Tensor:
        """Covariances ``(trials, ..., C, C)`` over the squared amplitude.

        This equals scaling the signals first, and saves a pass over them.
        """
        x = linalg.as_tensor(x)
        factors = torch.atleast_1d(self._divisors(linalg.diagonal(x).real)).reciprocal()
        return x * factors.outer(factors)

    def unit(self, variances: Tensor) -> Tensor:
        """The amplitude, or each channel's with ``n_chans``, for variances ``(trials, ..., C)``."""
        return self._divisors(variances, muting=False)

    def _divisors(self, variances: Tensor, muting: bool = True) -> Tensor:
        """:meth:`unit`; with ``muting``, infinite for a channel that is to stay flat."""
        if checks.can_look(variances) and self.n_chans in (None, variances.shape[-1]):
            stored = self.amplitude * (1 if self.gains is None else self.gains)
            stored = stored if stored.dtype == variances.dtype else stored.real.to(variances)
            if statistics.all_near(variances, stored):
                return stored
        amplitude, gains = self._statistics(variances)
        if gains is None:
            return amplitude
        return amplitude * gains.masked_fill(gains == 0, math.inf if muting else 1)

    def _checked(self, variances: Tensor) -> Tensor:
        if self.n_chans not in (None, variances.shape[-1]):
            raise ValueError(f"Expected x with {self.n_chans} channels, got {variances.shape[-1]}.")
        check_finite(variances)
        return torch.atleast_2d(variances)

    @checks.checked
    def _statistics(self, variances: Tensor) -> tuple[Tensor, Tensor | None]:
        """The amplitude and the gains to use: the stored ones, or else those of this batch."""
        variances = self._checked(variances)
        amplitude = self.amplitude.real.to(variances, copy=True)
        gains = None if self.gains is None else self.gains.real.to(variances)
        if self.scale != "auto":
            return amplitude, gains
        learning = self.training and not _torch.transformed()
        missing = (amplitude if gains is None else gains) == 0
        # Ranks may not guess: the others would wait, or be waited for.
        pooled = learning and pooling_group() is not None and not missing.is_meta
        if missing.any() if pooled else checks.maybe(missing):
            fitted = amplitude > 0
            seen = gather(variances.detach()) if learning else variances
            amplitude, measured = _measure(seen, amplitude)
            if gains is not None:
                gains = torch.where(missing & (learning | ~fitted), measured, gains)
            if learning:
                self._store(amplitude, gains)
            amplitude = amplitude.masked_fill(amplitude == 0, 1)
        self._check_unit(variances, amplitude, gains)
        return amplitude, gains

    def _check_unit(self, variances: Tensor, amplitude: Tensor, gains: Tensor | None) -> None:
        if gains is not None and self.gains is not None:
            variances = variances.detach() / gains.masked_fill(gains == 0, math.inf).square()
        statistics.check_unit(variances, amplitude.detach(), remedy=_REMEDY)

    def _store(self, amplitude: Tensor, gains: Tensor | None) -> None:
        checks.write(self.amplitude, amplitude)
        if gains is not None and self.gains is not None:
            checks.write(self.gains, gains)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        amplitude = state.get(prefix + "amplitude")
        if self.gains is not None and isinstance(amplitude, Tensor) and not amplitude.ndim:
            # Release 0.1 had no gains.
            state.setdefault(
                prefix + "gains", (amplitude != 0).to(amplitude).repeat(len(self.gains))
            )
        super()._load_from_state_dict(state, prefix, *args)


def _measure(variances: Tensor, stored: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The amplitude, unless a positive one is stored, and the gains; 0 where all is flat."""
    amplitude = statistics.amplitude(variances).nan_to_num(0)
    if stored is not None:
        amplitude = torch.where(stored > 0, stored, amplitude)
    ratios = statistics.channel_amplitudes(variances) / amplitude.masked_fill(amplitude == 0, 1)
    return amplitude, statistics.gains(ratios)
