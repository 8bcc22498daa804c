"""Correlation matrices and cross-spectra, neither of which a channel's gain distorts."""

import math
from numbers import Real
from typing import Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from riemspd import checks, linalg
from riemspd.signal.covariances import average, covariance
from riemspd.signal.filters import as_bands, is_bare_pair
from riemspd.signal.series import (
    as_signals,
    center,
    check_finite,
    in_chunks,
    refuse_flat,
    takes_unequal_lengths,
)
from riemspd.signal.shrinkage import ledoit_wolf_amount, oas_amount, standardize

_RAMP = 1 / 8  # the share of a trial over which the taper rises, and again falls
# The largest eigenvalue of a correlation matrix over its smallest, at most. Ten times as much is
# the limit of float32, and the maps of ``Correlation`` need some room below that.
_MAX_CONDITION = 1e5


@takes_unequal_lengths
@checks.checked
@linalg.full_precision
def correlation(
    x: linalg.TensorLike, shrinkage: Literal["minimal", "lwf", "oas"] | float = "minimal"
) -> Tensor:
    """(1 - a)R + aI, with R Pearson's correlations: ``(..., C, T)`` to ``(..., C, C)``.

    The diagonal is exactly 1, and a flat channel is uncorrelated with the others.

    Args:
        x: the signals, or a list of series ``(C, T)`` of any lengths. nilearn's are ``(T, C)``, so
            pass ``[series.T for series in subjects]``.
        shrinkage: the share a. ``"minimal"`` is 0 unless R is singular or nearly so, and then just
            enough for a condition number of 1e5. ``"lwf"`` and ``"oas"`` choose it for each series,
            as :func:`ledoit_wolf` and :func:`oas` would for channels of unit variance. They lower
            the noise of short series, but also their correlations.

    >>> correlation([[1, 3], [400, 0]], shrinkage=0.25).tolist()
    [[1.0, -0.75], [-0.75, 1.0]]
    >>> correlation([torch.randn(3, 50), torch.randn(3, 80)]).shape
    torch.Size([2, 3, 3])
    """
    if shrinkage not in ("minimal", "lwf", "oas") and not _is_share(shrinkage):
        raise ValueError(
            f'shrinkage must be "minimal", "lwf", "oas" or from 0 to 1, got {shrinkage!r}.'
        )
    x = as_signals(x, min_samples=2)
    s = covariance(x)
    variances = linalg.diagonal(s)
    refuse_flat(variances.amax(-1))
    live = variances > 0
    amplitudes = torch.where(live, variances, 1).sqrt() * live
    r = standardize(s, amplitudes)
    amount: Tensor | float
    if shrinkage == "minimal":
        amount = _minimal_amount(r)
    elif shrinkage == "lwf":
        amount = ledoit_wolf_amount(r, x, amplitudes)
    else:
        amount = oas_amount(r, x.shape[-1]) if shrinkage == "oas" else float(shrinkage)
    return torch.where(linalg.identity_like(r) == 1, 1, r * (1 - amount))


@takes_unequal_lengths
@checks.checked
@linalg.full_precision
def cross_spectrum(
    x: linalg.TensorLike, sfreq: float, bands: ArrayLike, shrinkage: float = 0.01
) -> Tensor:
    """Σ X(f)X(f)ᴴ over each band: ``(..., C, T)`` to complex ``(..., len(bands), C, C)``.

    X is the Fourier transform of the centred signals, with a Tukey taper over an eighth of the
    trial at each end. The result is Hermitian and in squared signal units: its real part estimates
    the covariance of the band-passed signals, and the angle of entry (i, j) is the phase by which
    channel i leads channel j.

    Args:
        x: real signals, or a list of trials of any lengths.
        sfreq: their sampling rate in Hz.
        bands: ``(low, high)`` pairs in Hz. One bare pair adds no axis.
        shrinkage: the share taken off each entry beside the diagonal, which changes no power and
            no phase. Without it, a band of B Hz in D seconds has a rank of about B·D.

    >>> phase = 2 * torch.pi * 10 * torch.arange(200) / 100
    >>> x = torch.stack([phase.cos(), (phase - 0.5).cos()])
    >>> cross_spectrum(x, 100, [(8, 12)])[0, 0, 1].angle()
    tensor(0.5000)
    """
    if not _is_share(shrinkage):
        raise ValueError(f"shrinkage must be from 0 to 1, got {shrinkage!r}.")
    x = as_signals(x, min_samples=2)
    check_finite(x.detach().sum(-1))
    n_times = x.shape[-1]
    taper = _taper(x)
    bins = [
        _bins(low * n_times / sfreq, high * n_times / sfreq, x)
        for low, high in as_bands(bands, sfreq, closed=True)
    ]

    def run(chunk: Tensor) -> Tensor:
        tapered = center(chunk) * taper
        spectra = torch.fft.rfft(tapered) if chunk.numel() else tapered + 0j  # rfft needs a trial
        parts = (spectra[..., within] * roots for within, roots in bins)
        return torch.stack([linalg.gram(part) for part in parts], -3)

    # Twice, for the negative frequencies.
    s = average(in_chunks(run, x, growth=2), n_times * taper.square().sum() / 2)
    s = s * (1 - shrinkage + shrinkage * linalg.identity_like(s))
    return s.squeeze(-3) if is_bare_pair(bands) else s


def _minimal_amount(r: Tensor) -> Tensor:
    """The least share a, ``(..., 1, 1)``, that bounds the condition number of (1 - a)R + aI."""
    values = linalg.eigvalsh(r)[..., None, :]
    smallest, largest = values[..., :1], values[..., -1:]
    # Shrinking by a = d / (1 + d) is adding d to every eigenvalue, and rescaling.
    added = ((largest - _MAX_CONDITION * smallest) / (_MAX_CONDITION - 1)).clamp(min=0)
    return added / (1 + added)


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) <= 1


def _taper(x: Tensor) -> Tensor:
    """A Tukey window, which keeps a drift from leaking into every band and wastes few samples."""
    n_times = x.shape[-1]
    position = (torch.arange(n_times, device=x.device, dtype=x.dtype) + 0.5) / n_times
    ramp = (torch.minimum(position, 1 - position) / _RAMP).clamp(max=1)
    return (ramp * (math.pi / 2)).sin().square()


def _bins(low: float, high: float, x: Tensor) -> tuple[slice, Tensor]:
    """The frequency bins that overlap a band, and the root of the share of each that is inside."""
    start, stop = math.floor(low + 0.5), min(math.ceil(high + 0.5), x.shape[-1] // 2 + 1)
    centres = torch.arange(start, stop, device=x.device, dtype=x.dtype)
    shares = (centres + 0.5).clamp(max=high) - (centres - 0.5).clamp(min=low)
    return slice(start, stop), shares.clamp(min=0).sqrt()
