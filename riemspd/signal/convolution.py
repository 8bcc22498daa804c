"""Covariances of filtered signals, with the filtering done in the frequency domain.

These are the differentiable cores of the convolutional front ends. As in ``conv1d``, a kernel is
not flipped and nothing is padded: T samples and K taps give T - K + 1 outputs.
"""

from collections.abc import Callable, Sequence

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
    n_out, n_chans, _ = kernel.shape
    return in_chunks(lambda chunk: reduce(convolve(chunk, kernel)), x, growth=n_out / n_chans)


def convolve(x: Tensor, kernel: Tensor) -> Tensor:
    """``conv1d`` in full precision, by the faster of the direct and the Fourier method."""
    trials, _, n_times = x.shape
    # Only on the CPU: a GPU's convolutions round float32 to ten bits by default.
    eager = not torch.compiler.is_compiling()  # a graph should suit any number of trials
    few = kernel.shape[-1] <= _FEW_TAPS or (eager and trials * n_times < _FEW_SAMPLES)
    if not trials or (few and x.is_cpu):
        return _FourierConvolution().reference(x, kernel)
    return _FourierConvolution()(x, kernel)


class _FourierConvolution(linalg.Operation):
    """Overlap-save: in short blocks, convolution is one small matrix product a frequency."""

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        x, kernel = inputs
        taps = kernel.shape[-1]
        length = x.shape[-1] - taps + 1
        size, hop = _block_size(taps)
        spectra = _spectra(F.pad(x, (0, -length % hop)).unfold(-1, size, hop))
        response = torch.fft.rfft(kernel, size).conj_physical().permute(2, 1, 0).contiguous()
        mixed = linalg.matmul(spectra, response).unflatten(1, (x.shape[0], -1))
        blocks = torch.fft.irfft(mixed.permute(1, 3, 2, 0).contiguous(), size)
        return blocks[..., :hop].flatten(2)[..., :length], (torch.view_as_real(spectra),)

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> linalg.Gradients:
        _, kernel, spectra = saved
        taps, length = kernel.shape[-1], grad.shape[-1]
        to_x = to_kernel = None
        if needs[0]:
            padded = F.pad(grad, (taps - 1, taps - 1))
            to_x = self.forward(False, padded, kernel.flip(-1).transpose(0, 1))[0]
        if needs[1]:
            size, hop = _block_size(taps)
            blocks = F.pad(F.pad(grad, (0, -length % hop)).unflatten(-1, (-1, hop)), (0, taps - 1))
            conjugates = _spectra(blocks).conj_physical_()
            cross = linalg.matmul(conjugates.mT, torch.view_as_complex(spectra))
            to_kernel = torch.fft.irfft(cross.permute(1, 2, 0), size)[..., :taps]
        return to_x, to_kernel

    def reference(self, *inputs: Tensor) -> Tensor:
        x, kernel = inputs
        # With the channels adjacent in memory, which is the layout that torch is fastest in.
        image = x.mT.contiguous()[:, None].permute(0, 3, 1, 2)
        return F.conv2d(image, kernel[:, :, None])[:, :, 0]


def _block_size(taps: int) -> tuple[int, int]:
    """The samples in a block, and the outputs that it gives."""
    size = max(1 << (4 * taps - 1).bit_length(), 32)
    return size, size - taps + 1


def _spectra(blocks: Tensor) -> Tensor:
    """``(trials, channels, blocks, samples)`` to ``(frequencies, trials·blocks, channels)``."""
    return torch.fft.rfft(blocks).permute(3, 0, 2, 1).contiguous().flatten(1, 2)


def band_covariances(x: Tensor, filters: Tensor) -> Tensor:
    """The ``real_covariance`` of signals under each complex filter, ``(trials, bands, C, C)``.

    Args:
        x: real signals, ``(trials, C, T)``.
        filters: real and imaginary parts, ``(bands, 2, K)``.
    """
    n_times, taps = x.shape[-1], filters.shape[-1]
    # Only where values can be looked at, since the shortcut must be tested for cancellation.
    if not checks.can_look(x) or len(x) == 0 or taps == 1 or n_times < 3 * taps:
        scatter = _scatter(x, filters)
    else:
        # Parseval's identity also counts the K - 1 outputs that straddle the two ends.
        ends = torch.cat([x[..., 1 - taps :], x[..., : taps - 1]], -1)
        wrapped = _scatter(ends, filters)
        scatter = linalg.sym(_circular_scatter(x, filters)) - wrapped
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
        return linalg.matmul(weighted, spectra.mT).unflatten(1, (len(filters), -1))

    return in_chunks(run, x, growth=len(filters))
