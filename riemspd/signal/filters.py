"""A bank of zero-phase band-pass filters."""

from concurrent.futures import ThreadPoolExecutor
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from riemspd import _torch, checks, linalg
from riemspd.signal.series import as_signals, check_finite

_ORDER = 4  # of each Butterworth filter, the usual one for EEG
_PADDING = 3 * (2 * _ORDER + 1)  # samples that SciPy reflects at each end
_SAMPLES_A_TASK = 2**18  # that one thread filters at a time: 2 MB in float64


def is_bare_pair(bands: Any) -> bool:
    """Whether ``bands`` is one ``(low, high)``, which adds no axis of bands to a result."""
    if isinstance(bands, list | tuple):
        return all(isinstance(edge, Real) or getattr(edge, "ndim", 1) == 0 for edge in bands)
    return getattr(bands, "ndim", None) == 1


def as_bands(bands: Any, sfreq: float, closed: bool = False) -> list[tuple[float, float]]:
    """``(low, high)`` pairs between 0 and half the sampling rate, or up to both if ``closed``."""
    pairs = [bands] if is_bare_pair(bands) else bands
    try:
        edges = [(float(low), float(high)) for low, high in pairs]
    except (TypeError, ValueError):
        edges = []
    if not edges:
        raise ValueError(f"bands must list (low, high) pairs, such as [(8, 30)], got {bands!r}.")
    for index, (low, high) in enumerate(edges):
        if not (0 <= low < high <= sfreq / 2 if closed else 0 < low < high < sfreq / 2):
            raise ValueError(
                f"bands[{index}] is ({low:g}, {high:g}), but needs 0 < low < high < sfreq / 2 = "
                f"{sfreq / 2:g} Hz. Change the band, or check sfreq."
            )
    return edges


def band_filters(sfreq: float, bands: ArrayLike) -> list[NDArray]:
    """The second-order sections of a Butterworth band-pass for each band."""
    from scipy.signal import butter  # slow to import

    edges = as_bands(bands, sfreq)
    return [butter(_ORDER, band, "bandpass", fs=sfreq, output="sos") for band in edges]


def filter_bank(x: linalg.TensorLike, sfreq: float, bands: ArrayLike) -> Tensor:
    """Band-pass signals in each band: ``(..., C, T)`` to ``(..., len(bands), C, T)``.

    Each filter is a fourth-order Butterworth, run forwards and backwards by SciPy in float64, so
    it shifts no phase. It is not differentiable. Filter first and crop afterwards: a band of
    width B Hz rings for about 1/B seconds at each end.

    Args:
        x: the signals.
        sfreq: their sampling rate in Hz.
        bands: ``(low, high)`` pairs in Hz. One bare pair adds no axis.

    >>> filter_bank(torch.randn(5, 3, 200), 100, [(8, 12), (12, 30)]).shape
    torch.Size([5, 2, 3, 200])
    >>> filter_bank(torch.randn(5, 3, 200), 100, (8, 30)).shape
    torch.Size([5, 3, 200])
    """
    x = as_signals(x, min_samples=_PADDING + 1)
    if x.requires_grad and torch.is_grad_enabled():
        raise ValueError("filter_bank is not differentiable: pass x.detach().")
    filtered = _filtered(x, sfreq=float(sfreq), bands=as_bands(bands, sfreq))[0]
    return filtered.squeeze(-3) if is_bare_pair(bands) else filtered


@linalg.opaque
def _filtered(x: Tensor, *, sfreq: float, bands: Any) -> tuple[Tensor]:
    from scipy.signal import sosfiltfilt  # slow to import

    *leading, n_chans, n_times = x.shape
    if _torch.traced(x):
        return (x.new_empty(*leading, len(bands), n_chans, n_times),)
    filters = band_filters(sfreq, bands)
    with checks.immediately():
        check_finite(x.sum(-1))
    trials = x.numpy(force=True).reshape(-1, n_chans, n_times)
    result = np.empty((len(trials), len(filters), n_chans, n_times), trials.dtype)
    step = max(_SAMPLES_A_TASK // (n_chans * n_times), 1)

    def run(start: int) -> None:
        chunk = trials[start : start + step].astype(np.float64)
        chunk -= chunk[..., :1]  # no band passes an offset, and a flat channel stays exactly flat
        for band, sos in enumerate(filters):
            result[start : start + step, band] = sosfiltfilt(sos, chunk)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(run, range(0, len(trials), step)))
    return (torch.from_numpy(result.reshape(*leading, *result.shape[1:])).to(x.device),)
