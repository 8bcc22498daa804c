"""The signals' spectrum, and the band that it occupies.

Frequency k of a trial of T samples has k / 2T cycles a sample, as in a cosine transform.
"""

import torch
from torch import Tensor

#: The fewest frequencies that make a band.
MIN_COEFFICIENTS = 4

_STOPBAND = 1e-3  # of the power that a tenth of the frequencies exceed


def periodogram(x: Tensor) -> Tensor:
    """Each channel's mean power ``(C, T)``, from centred trials ``(trials, C, T)``."""
    n = x.shape[-1]
    window = torch.hann_window(n + 2, periodic=False, dtype=x.dtype, device=x.device)[1:-1]
    spectra = (torch.fft.rfft(part * window, 2 * n)[..., :n] for part in x.split(16))
    return sum(s.abs().square().sum(0) for s in spectra) / (len(x) * window.square().sum())


def occupied_band(power: Tensor, start: int, stop: int) -> tuple[int, int]:
    """The range of a :func:`periodogram`, without its ends that an earlier filter has emptied.

    >>> occupied_band(torch.tensor([[0.0, 0, 1, 1, 2, 1, 0]]), 1, 7)
    (2, 6)
    """
    power = power[:, start:stop]
    typical = (power / power.mean(-1, keepdim=True)).nanmedian(0).values
    places = (typical >= _STOPBAND * typical.quantile(0.9)).nonzero()[:, 0].tolist()
    if len(places) < MIN_COEFFICIENTS:
        return start, stop
    return start + places[0], start + places[-1] + 1
