"""Band-pass filters for signals that arrive a chunk at a time."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from riemspd import linalg
from riemspd.signal.filters import band_filters
from riemspd.signal.series import as_signals, check_finite


class CausalFilter:
    """Band-passes that keep their state between calls: ``(..., C, t)`` to ``(..., bands, C, t)``.

    The filters are those of :func:`filter_bank`, run forwards only, so no sample depends on a later
    one. Chunks of any length give what the whole recording would. The signals are taken to have
    rested at their first sample, so an offset causes no ringing.

    Args:
        sfreq: the sampling rate in Hz.
        bands: ``(low, high)`` pairs in Hz. One bare pair adds no axis.

    >>> x, stream = torch.randn(3, 200), CausalFilter(100, (8, 30))
    >>> chunks = [stream(chunk) for chunk in x.split(32, -1)]
    >>> torch.equal(torch.cat(chunks, -1), stream.reset()(x))
    True
    """

    def __init__(self, sfreq: float, bands: ArrayLike) -> None:
        self.sfreq, self.bands = sfreq, bands
        self._filters = band_filters(sfreq, np.atleast_2d(np.asarray(bands)).tolist())
        self.reset()

    def reset(self) -> "CausalFilter":
        """Forget the past, as before a new recording."""
        self._offset: NDArray | None = None
        self._states: list[NDArray] = []
        return self

    def __call__(self, x: linalg.TensorLike) -> Tensor:
        """Filter the next samples. A chunk that is refused leaves the state as it was."""
        x = as_signals(x, min_samples=0)
        if self._offset is not None and x.shape[:-1] != self._offset.shape[:-1]:
            raise ValueError(
                f"Expected x shaped {self._offset.shape[:-1]} before its samples, as the earlier "
                f"chunks were, got {tuple(x.shape)}. For a new recording, call reset()."
            )
        check_finite(x.sum(-1))
        samples = x.numpy(force=True)
        result = np.empty((*x.shape[:-2], len(self._filters), *x.shape[-2:]), samples.dtype)
        if x.numel():
            self._filter(samples.astype(np.float64), result)
        filtered = torch.from_numpy(result).to(x.device)
        return filtered.squeeze(-3) if np.ndim(self.bands) == 1 else filtered

    def _filter(self, samples: NDArray, result: NDArray) -> None:
        from scipy.signal import sosfilt  # slow to import

        if self._offset is None:
            self._offset = samples[..., :1].copy()
            self._states = [np.zeros((len(sos), *samples.shape[:-1], 2)) for sos in self._filters]
        samples -= self._offset
        for band, (sos, state) in enumerate(zip(self._filters, self._states, strict=True)):
            result[..., band, :, :], self._states[band] = sosfilt(sos, samples, zi=state)
