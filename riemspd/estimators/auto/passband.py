"""The channels and frequencies that may be used, as coefficients of a cosine transform.

Coefficient k of a trial of T samples has k / 2T cycles a sample. The transform is orthonormal, so
a band's covariance is that of its coefficients, and no band needs a filter of its own.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.cleaning import find_triggers
from riemspd.estimators.inputs import Index, TrialReader
from riemspd.estimators.screen import measure_amplitudes, without_residue
from riemspd.estimators.spectrum import MIN_COEFFICIENTS, occupied_band, periodogram
from riemspd.estimators.steps import on_device
from riemspd.signal import shrink
from riemspd.signal.series import center
from riemspd.stats import scale

_SURVEYED = 256  # trials from which the channels and the spectrum are judged
_MAX_CHANNELS = 64  # more are reduced to their principal components
_NULL = 1e-10  # of the largest eigenvalue: what MaxFilter or ICA has removed
_GUARD = 4  # coefficients: the half width of a Hann window's main lobe
_LEAK = 3e-3  # the variance, over that in the band, which may reach it from outside


def cosine_transform(x: Tensor, stop: int) -> Tensor:
    """The first ``stop`` coefficients of the DCT-II along the last axis, of centred signals."""
    n = x.shape[-1]
    return (torch.fft.rfft(x, 2 * n)[..., :stop] * _phases(x, stop, -n)).real * math.sqrt(2 / n)


def time_course(coefficients: Tensor) -> Tensor:
    """The inverse of :func:`cosine_transform`, at about the lowest rate that loses nothing."""
    stop = coefficients.shape[-1]
    n = next_fast_len(stop)
    shifted = coefficients * _phases(coefficients, stop, n)
    return torch.fft.irfft(shifted, 2 * n)[..., :n] * math.sqrt(2 * n)


def _phases(like: Tensor, count: int, n: int) -> Tensor:
    angles = torch.arange(count, dtype=like.dtype, device=like.device) * (math.pi / (2 * n))
    return torch.polar(torch.ones_like(angles), angles)


class Passband(NamedTuple):
    """Turns trials into the coefficients below ``stop``, which are zero below ``start``."""

    n_samples: int
    start: int
    stop: int
    spatial: Tensor  # (components, channels): drops, equalises and, if they are many, reduces
    leaks: Tensor  # (stop - start, k): the directions that power from outside the band reaches

    @classmethod
    def fit(cls, trials: TrialReader, low: float, high: float, device: torch.device) -> "Passband":
        """Survey the trials. The edges are in cycles a sample; 0 and 0.5 are left to the data."""
        rows = torch.linspace(0, len(trials) - 1, min(len(trials), _SURVEYED)).round().long()
        variances = trials.variances()
        x = center(linalg.widest(on_device(trials.take(rows), device)))
        n = x.shape[-1]
        first = max(math.ceil(2 * n * low - 1e-9), 1)
        last = min(math.floor(2 * n * high + 1e-9), n - 1)
        if last + 1 - first < MIN_COEFFICIENTS:
            raise ValueError(
                f"Trials of {n} samples hold only {max(last + 1 - first, 0)} independent value(s) "
                f"in the band, and at least {MIN_COEFFICIENTS} are needed. Pass longer trials or "
                "a wider band."
            )
        kept = torch.from_numpy(_signal_channels(trials, variances)).to(device)
        start, stop = occupied_band(periodogram(x[:, kept]), first, last + 1)
        start, stop = (first if low > 0 else start), (last + 1 if high < 0.5 else stop)

        inside = cosine_transform(x, stop)[..., start:]
        amplitudes, levels = scale.amplitudes_and_levels(inside[:, kept].square().mean(-1))
        levels = levels.reciprocal().nan_to_num(0)[:, None, None]
        spatial = (
            amplitudes.reciprocal().nan_to_num(posinf=0)[:, None] * torch.eye(len(kept)).to(x)[kept]
        )
        mean = linalg.gram(spatial @ inside * levels).mean(0) / (stop - start)
        power = periodogram(linalg.invsqrtm(shrink(mean, 1e-3)) @ spatial @ x * levels)
        if len(spatial) > _MAX_CHANNELS:
            spatial = principal_components(mean, _MAX_CHANNELS) @ spatial
        leaks = _leaks(power.amax(0), (first, last), start, stop)
        return cls(n, start, stop, spatial, leaks)

    @property
    def unused(self) -> NDArray:
        """Which channels are left out."""
        return ~self.spatial.any(0).numpy(force=True)

    def channels(self, trials: TrialReader) -> TrialReader:
        """Each channel's coefficients from ``start`` on, computed as the trials are read."""

        def transform(x: Tensor, index: Index) -> Tensor:
            if x.shape[-1] != self.n_samples:
                raise ValueError(
                    f"X has trials of {x.shape[-1]} samples, but the first training trial has "
                    f"{self.n_samples}. Cut all trials alike."
                )
            x = on_device(x, self.spatial.device).to(self.spatial.dtype)
            inside = cosine_transform(center(x), self.stop)[..., self.start :]
            return inside - inside @ self.leaks @ self.leaks.T

        return replace(trials.then(transform), spectral=True).loaded()

    def components(self, channels: TrialReader) -> Tensor:
        """``(trials, components, stop)``, of about unit size in the training trials' unit."""
        result = self.spatial.new_zeros(len(channels), len(self.spatial), self.stop)
        for rows, x in channels.chunks():
            result[rows, :, self.start :] = self.spatial @ x
        return result


def principal_components(covariance: Tensor, count: int) -> Tensor:
    """At most ``count`` eigenvectors as rows, the strongest last, and none of the null space."""
    values, vectors = linalg.eigh(covariance)
    return vectors.T[values >= _NULL * values[-1]][-count:]


def _signal_channels(trials: TrialReader, variances: NDArray) -> NDArray:
    """Which channels are neither dead nor, beside others that move, trigger lines."""
    live = measure_amplitudes(without_residue(variances)) > 0
    if not live.any():
        raise ValueError("Every channel of X is flat, so there is nothing to decode.")
    return live & ~find_triggers(trials, variances)


def _leaks(power: Tensor, band: tuple[int, int], start: int, stop: int) -> Tensor:
    """An orthonormal basis of what the ``power`` outside ``band`` adds to the coefficients.

    A sinusoid that the trial cuts off spreads over all coefficients, but whatever its frequency,
    nearly within the same few directions. Trials that were filtered before lose hardly any.
    """
    n = len(power)
    frequencies, weights = [], []
    for edge, side, room in ((band[0], -1, band[0]), (band[1], 1, n - 1 - band[1])):
        near = _GUARD
        while near <= room:
            far = min(math.ceil(1.3 * near), room + 1)
            frequencies.append(edge + side * (near - 0.5))  # between two coefficients
            weights.append(power[edge + side * torch.arange(near, far)].sum())
            near = far
    if not frequencies:
        return power.new_zeros(stop - start, 0)
    times = torch.arange(n).to(power) - (n - 1) / 2
    angles = power.new_tensor(frequencies)[:, None] * times * (math.pi / n)
    probes = torch.stack([angles.cos(), angles.sin()]) * (torch.stack(weights)[:, None] / n).sqrt()
    reached = cosine_transform(probes.flatten(0, 1), stop)[:, start:]
    _, sizes, directions = torch.linalg.svd(reached, full_matrices=False)
    return directions[sizes.square() > _LEAK][: (stop - start) // 2].T.contiguous()
