"""Band-pass filters for signals that arrive a chunk at a time."""

import warnings

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from riemspd import linalg
from riemspd.signal.filters import band_filters, is_bare_pair
from riemspd.signal.series import as_signals, check_finite

_MAX_CHANNELS = 512  # more than EEG caps (256) and MEG helmets (306) have


class CausalFilter:
    """Band-passes that keep their state between calls: ``(..., C, t)`` to ``(..., bands, C, t)``.

    The filters are those of :func:`filter_bank`, run forwards only, so no sample depends on a later
    one. Chunks of any length give what the whole recording would. The signals are taken to have
    rested at their first sample, so an offset causes no ringing.

    Args:
        sfreq: the sampling rate in Hz.
        bands: ``(low, high)`` pairs in Hz. One bare pair adds no axis.
        time_axis: which of a chunk's last two axes holds the samples. With -2, for the
            ``(samples, channels)`` that many amplifiers send, the result is ``(..., bands, t, C)``.
            By default it is the last. A first chunk that then has several samples but more
            channels may be transposed, so it gives a warning, and with over 512 channels an error.

    >>> x, stream = torch.randn(3, 200), CausalFilter(100, (8, 30))
    >>> chunks = [stream(chunk) for chunk in x.split(32, -1)]
    >>> torch.equal(torch.cat(chunks, -1), stream.reset()(x))
    True
    >>> CausalFilter(100, [(8, 12), (12, 30)], time_axis=-2)(torch.randn(32, 3)).shape
    torch.Size([2, 32, 3])
    """

    time_axis: int | None = None  # for filters that were stored without one

    def __init__(self, sfreq: float, bands: ArrayLike, *, time_axis: int | None = None) -> None:
        self.sfreq, self.bands, self.time_axis = sfreq, bands, time_axis
        self._filters = band_filters(sfreq, bands)
        self.reset()

    def reset(self) -> "CausalFilter":
        """Forget the past, as before a new recording."""
        self._offset: NDArray | None = None
        self._states: list[NDArray] = []
        return self

    def __call__(self, x: linalg.TensorLike) -> Tensor:
        """Filter the next samples. A chunk that is refused leaves the state as it was."""
        x = linalg.as_tensor(x)
        transposed = self._is_transposed(x)
        x = as_signals(x.mT if transposed else x, min_samples=0)
        self._check_channels(x)
        check_finite(x.sum(-1))
        samples = x.numpy(force=True)
        result = np.empty((*x.shape[:-2], len(self._filters), *x.shape[-2:]), samples.dtype)
        if x.numel():
            self._filter(samples.astype(np.float64), result)
        filtered = torch.from_numpy(result).to(x.device)
        filtered = filtered.mT if transposed else filtered
        return filtered.squeeze(-3) if is_bare_pair(self.bands) else filtered

    def _is_transposed(self, x: Tensor) -> bool:
        """Whether the samples come before the channels."""
        if x.ndim < 2 or self.time_axis in (None, -1, x.ndim - 1):
            return False
        if self.time_axis not in (-2, x.ndim - 2):
            raise ValueError(
                f"time_axis must be one of the last two axes of x, {tuple(x.shape)}, got "
                f"{self.time_axis!r}. For chunks shaped (samples, channels) it is -2."
            )
        return True

    def _check_channels(self, x: Tensor) -> None:
        """Hold a chunk to the earlier ones, and question a first one that may be transposed."""
        n_chans, n_samples = x.shape[-2:]
        if self._offset is not None:
            if x.shape[:-1] != self._offset.shape[:-1]:
                raise ValueError(
                    f"The earlier chunks had channels shaped {self._offset.shape[:-1]}, but x has "
                    f"{tuple(x.shape[:-1])}. For a new recording, call reset(). If the samples are "
                    "on another axis, pass time_axis: -2 for (samples, channels)."
                )
        elif self.time_axis is None and n_chans > n_samples:
            message = (
                f"x is read as {n_chans} channels of {n_samples} sample(s). Pass time_axis=-2 if "
                "chunks are (samples, channels), or time_axis=-1 if this is right."
            )
            if n_chans > _MAX_CHANNELS:
                raise ValueError(message)
            # Short chunks of many channels are ordinary, so the shape alone cannot refuse them.
            if n_samples > 1:
                warnings.warn(message, stacklevel=3)

    def _filter(self, samples: NDArray, result: NDArray) -> None:
        from scipy.signal import sosfilt  # slow to import

        if self._offset is None:
            self._offset = samples[..., :1].copy()
            self._states = [np.zeros((len(sos), *samples.shape[:-1], 2)) for sos in self._filters]
        samples -= self._offset
        for band, (sos, state) in enumerate(zip(self._filters, self._states, strict=True)):
            result[..., band, :, :], self._states[band] = sosfilt(sos, samples, zi=state)
