"""Covariances of filtered signals, with the filtering done in the frequency domain.

These are the differentiable cores of the convolutional front ends. As in ``conv1d``, a kernel is
not flipped and nothing is padded: T samples and K taps give T - K + 1 outputs.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from riemspd import checks, linalg
from riemspd.signal.covariances import average
from riemspd.signal.series import in_chunks

_FEW_SAMPLES = 4096  # in a whole batch: transforming the kernel would cost more than it saves
_FEW_TAPS = 14
_HOP = 16
_MOST_CANCELLATION = 30  # subtracted energy over remaining energy


def convolve_and_reduce(x: Tensor, kernel: Tensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    """``reduce(conv1d(x, kernel))``, a few trials at a time.

    Args:
        x: signals, ``(trials, C, T)``.
        kernel: ``(outputs, C, K)``.
        reduce: maps ``(trials, outputs, T - K + 1)`` to something small, trial by trial.
    """
    n_out, n_chans, taps = kernel.shape
    # Only on the CPU: a GPU's convolutions round float32 to ten bits by default.
    if not len(x) or (x.is_cpu and (taps <= _FEW_TAPS or len(x) * x.shape[-1] < _FEW_SAMPLES)):
        return in_chunks(lambda chunk: reduce(_convolve(chunk, kernel)), x, n_out / n_chans)

    # Overlap-save: in short blocks, convolution is one small matrix product a frequency.
    size = max(1 << (4 * taps - 1).bit_length(), 32)
    hop, length = size - taps + 1, x.shape[-1] - taps + 1
    n_blocks = -(-length // hop)
    response = torch.fft.rfft(kernel, size).conj_physical().permute(2, 1, 0).contiguous()

    def run(chunk: Tensor) -> Tensor:
        blocks = F.pad(chunk, (0, n_blocks * hop - length)).unfold(-1, size, hop)
        spectra = torch.fft.rfft(blocks).permute(3, 0, 2, 1).contiguous().flatten(1, 2)
        mixed = (spectra @ response).unflatten(1, (-1, n_blocks)).permute(1, 3, 2, 0)
        return reduce(torch.fft.irfft(mixed, size)[..., :hop].flatten(2)[..., :length])

    return in_chunks(run, x, growth=n_out / n_chans)


def _convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """``conv1d``, with the channels adjacent in memory, which is the layout it is fastest in."""
    return F.conv2d(x.mT.contiguous()[:, None].permute(0, 3, 1, 2), kernel[:, :, None])[:, :, 0]


def band_covariances(x: Tensor, filters: Tensor) -> Tensor:
    """The ``real_covariance`` of signals under each complex filter, ``(trials, bands, C, C)``.

    Args:
        x: real signals, ``(trials, C, T)``.
        filters: real and imaginary parts, ``(bands, 2, K)``.
    """
    n_times, taps = x.shape[-1], filters.shape[-1]
    # Only where values can be looked at, since the shortcut must be tested for cancellation.
    if len(x) == 0 or taps == 1 or n_times < 3 * taps or not checks.can_look(x):
        scatter = _scatter(x, filters)
    else:
        # Parseval's identity also counts the K - 1 outputs that straddle the two ends.
        ends = torch.cat([x[..., 1 - taps :], x[..., : taps - 1]], -1)
        wrapped = _scatter(ends, filters)
        scatter = _circular_scatter(x, filters) - wrapped
        # A steep drift is a jump between the ends, whose rounding can drown what is left.
        lost = linalg.mean_eigenvalue(wrapped) / _MOST_CANCELLATION
        if checks.maybe(lost > linalg.mean_eigenvalue(scatter)):
            scatter = _scatter(x, filters)
    return average(scatter, n_times - taps + 1)


def _scatter(x: Tensor, filters: Tensor) -> Tensor:
    """Σₜ Re(zₜzₜᴴ) over the outputs z of each filter."""
    taps = filters.shape[-1]
    length = x.shape[-1] - taps + 1
    # A banded matrix gives several outputs a block, so that the blocks overlap less.
    size = taps + _HOP - 1
    banded = F.pad(filters, (_HOP - 1, _HOP - 1)).unfold(-1, size, 1).flip(-2)

    def run(chunk: Tensor) -> Tensor:
        blocks = F.pad(chunk, (0, -length % _HOP)).unfold(-1, size, _HOP)
        outputs = torch.einsum("tcbs,fphs->tfcpbh", blocks, banded)
        return linalg.gram(outputs.flatten(-2)[..., :length].flatten(-2))

    return in_chunks(run, x, growth=2 * len(filters))


def _circular_scatter(x: Tensor, filters: Tensor) -> Tensor:
    """:func:`_scatter` of periodic signals: their cross-spectra weighted by each filter's power."""
    n_times = x.shape[-1]
    power = torch.view_as_real(torch.fft.rfft(filters, n_times)).square().sum((1, 3))
    bins = torch.arange(power.shape[-1], device=x.device)
    mirrored = 2 * bins % n_times != 0
    weights = (power * (1 + mirrored) / n_times).repeat_interleave(2, -1)[:, None]

    def run(chunk: Tensor) -> Tensor:
        spectra = torch.view_as_real(torch.fft.rfft(chunk)).flatten(-2)
        weighted = (spectra[:, None] * weights).flatten(1, 2)
        return (weighted @ spectra.mT).unflatten(1, (len(filters), -1))

    return in_chunks(run, x, growth=len(filters))
