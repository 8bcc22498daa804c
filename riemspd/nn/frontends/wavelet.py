"""Covariances under learned wavelets."""

import math

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import checks, linalg
from riemspd.nn.inputs import cast_like
from riemspd.nn.module import ManifoldModule
from riemspd.signal.convolution import band_covariances
from riemspd.signal.series import as_trials, center


class WaveletCov(ManifoldModule):
    """A real covariance under each Gabor wavelet: ``(trials, C, T)`` to ``(trials, F, C, C)``.

    Each wavelet is exp(2πi·ct - 4 ln 2·t²/h²), scaled to unit norm, with a learned centre c in Hz
    and a learned full width at half maximum h in seconds, at first two cycles. The result is the
    ``real_covariance`` of the centred signals convolved with it, without padding. It is computed
    from cross-spectra, so the filtered signals are never formed.

    Args:
        sfreq: the sampling rate in Hz.
        n_freqs: the number of wavelets, F.
        kernel_width_s: their length in seconds.
        oct_min: the lowest centre starts at 2^``oct_min`` Hz.
        oct_max: the highest starts at 2^``oct_max`` Hz.

    >>> WaveletCov(sfreq=100, n_freqs=5)(torch.randn(2, 3, 200)).shape
    torch.Size([2, 5, 3, 3])
    """

    def __init__(
        self,
        sfreq: float,
        n_freqs: int = 10,
        kernel_width_s: float = 0.5,
        oct_min: float = 0,
        oct_max: float = 3,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.sfreq, self.octaves = sfreq, (oct_min, oct_max)
        self.min_samples = round(kernel_width_s * sfreq)
        if self.min_samples < 3 or n_freqs < 1:
            raise ValueError(
                "Expected at least one wavelet of at least 3 samples, got "
                f"{n_freqs} of kernel_width_s * sfreq = {self.min_samples}."
            )
        if not 2**oct_min <= 2**oct_max <= sfreq / 2:
            raise ValueError(
                f"Expected oct_min <= oct_max <= log2(sfreq / 2) = {math.log2(sfreq / 2):.2f}, got "
                f"{oct_min} and {oct_max}. They are in octaves above 1 Hz."
            )
        self.log2_center = nn.Parameter(torch.empty(n_freqs, device=device, dtype=dtype))
        self.log2_width = nn.Parameter(torch.empty(n_freqs, device=device, dtype=dtype))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.log2_center.copy_(torch.linspace(*self.octaves, len(self.log2_center)))
        self.log2_width.copy_(1 - self.log2_center)

    def wavelets(self) -> Tensor:
        """Real and imaginary parts of the wavelets, ``(F, 2, samples)``."""
        centers, widths = self.log2_center.exp2()[:, None], self.log2_width.exp2()[:, None]
        samples = torch.arange(self.min_samples, device=centers.device, dtype=centers.dtype)
        t = (samples - (self.min_samples - 1) / 2) / self.sfreq
        # Normalised in the logarithm, where a narrow envelope cannot underflow to 0 / 0.
        envelope = ((-8 * math.log(2) * (t / widths).square()).log_softmax(-1) / 2).exp()
        phase = 2 * math.pi * centers * t
        return torch.stack([envelope * phase.cos(), envelope * phase.sin()], 1)

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        x = cast_like(center(as_trials(x, None, self.min_samples)), self.log2_center)
        return band_covariances(x, self.wavelets())
