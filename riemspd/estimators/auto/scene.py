"""Trials seen through several kinds of covariance, each recentred on its domain's mean."""

import itertools
import math
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from riemspd import linalg
from riemspd.estimators.auto.passband import principal_components, time_course
from riemspd.estimators.domains import Groups, domain_ids
from riemspd.manifolds import SPD
from riemspd.signal.series import in_chunks
from riemspd.stats import domains, scale

WHOLE, STEADY, SPECTRUM = "whole", "steady", "spectrum"
TAPERS = ("early", "middle", "late")

_SHRINKAGE = 2e-3
_DELAY_SHRINKAGE = 2e-2  # delayed copies of a band are nearly collinear
_MEAN_STEPS = 2  # a reference point need not be the exact mean
_MIN_WIDTH = 8  # coefficients in a band
_TINY = 1e-30


class Lens(NamedTuple):
    """How to get one covariance from a trial."""

    span: tuple[int, int] | None = None  # of coefficients; None uses the time course
    steady: bool = False  # whether the envelope is divided out
    taper: str | None = None  # a steady lens without one also ignores the trial's overall power
    spatial: Tensor | None = None
    n_delays: int = 1


def choose_lenses(coefficients: Tensor, start: int) -> dict[str, Lens]:
    """Lenses whose sizes suit the number of channels and of coefficients."""
    _, n_chans, stop = coefficients.shape
    lenses = {WHOLE: Lens((start, stop)), STEADY: Lens(steady=True)}
    spans = _bands(start, stop, max(_MIN_WIDTH, n_chans // 4))
    lenses |= {f"band {index}": Lens(span) for index, span in enumerate(spans)}
    mean = in_chunks(lambda x: linalg.gram(unit_power(x)), coefficients).mean(0)

    def delayed(n_components: int, n_delays: int, steady: bool) -> Lens:
        spatial = principal_components(mean, n_components) if n_chans > n_components else None
        return Lens(None, steady, None, spatial, min(n_delays, stop // 2))

    lenses["short delays"] = short = delayed(32, 2, steady=True)
    lenses |= {taper: short._replace(taper=taper) for taper in TAPERS}
    lenses["long delays"] = delayed(10, min(12, 40 // min(n_chans, 10)), steady=False)
    return lenses


def bands_of(lenses: dict[str, Lens]) -> dict[str, tuple[int, int]]:
    """The spans that divide the whole band, from low to high."""
    return {name: lens.span for name, lens in lenses.items() if lens.span and name != WHOLE}


def _bands(start: int, stop: int, width: int) -> list[tuple[int, int]]:
    """Four to eight bands of equal ratio, about octaves, joined where narrower than ``width``."""
    lowest = min(max(start, width), stop)
    count = min(max(round(math.log2(stop / lowest)), 4), 8)
    edges = [start]
    for edge in np.geomspace(lowest, stop, count + 1)[1:-1].round().astype(int).tolist():
        if edges[-1] + width <= edge <= stop - width:
            edges.append(edge)
    return list(itertools.pairwise([*edges, stop]))


def definite_covariance(x: Tensor, shrinkage: float = _SHRINKAGE) -> Tensor:
    """XXᵀ / T, shrunk towards its own diagonal so that no channel's gain matters.

    A channel that is flat in a trial gets the variance of the median one.
    """
    covariance = linalg.gram(x) / x.shape[-1]
    variances = linalg.diagonal(covariance)
    usual = scale.trial_amplitudes(variances).square().nan_to_num(1)[:, None]
    rounding = 5e3 * torch.finfo(x.dtype).eps * variances.sum(-1, keepdim=True)
    variances += torch.where(variances > 0, shrinkage * (variances + usual / 10), usual)
    variances += rounding
    return covariance


def unit_power(x: Tensor) -> Tensor:
    """Each trial over its root mean square, so that loud ones count no more than others."""
    return x * (x.square().mean((-2, -1), keepdim=True) + _TINY).rsqrt()


def with_delays(x: Tensor, count: int) -> Tensor:
    """``count`` copies of the channels, each one sample later than the last."""
    return x.unfold(-1, count, 1).movedim(-1, -3).flatten(-3, -2)


def fourier(coefficients: Tensor) -> Tensor:
    """The complex spectrum at the frequencies of the coefficients, with their power."""
    x = time_course(coefficients)
    return torch.fft.rfft(x, 2 * x.shape[-1])[..., : coefficients.shape[-1]] / x.shape[-1] ** 0.5


def power_spectrum(white: Tensor) -> Tensor:
    """The power ``(trials, frequencies)`` summed over whitened channels, and kept off zero."""
    return torch.view_as_real(fourier(white)).square().sum((1, 3)) + 0.5


class Centres(NamedTuple):
    """The mean of one lens's matrices in each domain. Methods return a new object."""

    measured: dict[Hashable, domains.Moments]
    whiteners: dict[Hashable, Tensor]  # of few trials, they lean on the prior
    prior: domains.Moments

    @classmethod
    def fit(cls, matrices: Tensor, groups: Groups) -> "Centres":
        """Measure the training domains."""
        manifold = SPD()
        measured = {
            label: domains.measure(manifold, matrices[rows], n_iter=_MEAN_STEPS)
            for label, rows in groups.items()
        }
        means, variances, counts = zip(*measured.values(), strict=True)
        mean = manifold.mean(torch.stack(means), n_iter=_MEAN_STEPS)
        whiteners = dict(zip(groups, map(linalg.invsqrtm, means), strict=True))
        prior = domains.Moments(mean, torch.stack(variances).mean(0), sum(counts))
        return cls(measured, whiteners, prior)

    def updated(self, matrices: Tensor, groups: Groups, memory: int | None) -> "Centres":
        """With these trials added to their domains."""
        manifold, measured, whiteners = SPD(), dict(self.measured), dict(self.whiteners)
        for label, rows in groups.items():
            measured[label] = own = domains.accumulate(
                manifold, measured.get(label), matrices[rows], memory, False, _MEAN_STEPS
            )
            whiteners[label] = linalg.invsqrtm(domains.lean(manifold, own, self.prior).mean)
        return Centres(measured, whiteners, self.prior)


class Scene:
    """Some trials, and whatever the views ask of them, computed once.

    Args:
        coefficients: the trials, as :class:`Passband` gives them.
        groups: their domains.
        lenses: by name.
        stored: the centres of each lens so far. Empty in ``fit``.
        absorbed: the domains whose centres are to take these trials in.
        memory: how many trials those centres remember.

    Attributes:
        centres: those of the lenses used so far, with the ``absorbed`` trials.
    """

    def __init__(
        self,
        coefficients: Tensor,
        groups: Groups,
        lenses: dict[str, Lens],
        stored: dict[str, Centres],
        absorbed: Groups,
        memory: int | None = None,
    ) -> None:
        self.coefficients, self.groups, self.lenses = coefficients, groups, lenses
        self.centres: dict[str, Centres] = {}
        self._stored, self._absorbed, self._memory = stored, absorbed, memory
        self._ids = domain_ids(groups, groups).to(coefficients.device)
        self._logarithms: dict[str, Tensor] = {}
        self._check_units()
        self._whiteners(WHOLE)  # its centres hold each domain's unit

    def logarithms(self, name: str) -> Tensor:
        """The tangent vectors at each domain's mean of a lens's matrices, ``(trials, d)``."""
        if name not in self._logarithms:
            matrices = self.matrices(name)
            whiteners = self._whiteners(name, matrices)
            if name == SPECTRUM:
                logarithms = (matrices * whiteners.square()).log().flatten(1)
            else:
                logs = linalg.logm(linalg.congruence(whiteners, matrices, check=False))
                if self.lenses[name].steady and not self.lenses[name].taper:
                    logs = linalg.add_identity(logs, -linalg.mean_eigenvalue(logs))
                logarithms = linalg.vech(logs)
            self._logarithms[name] = logarithms
        return self._logarithms[name]

    def matrices(self, name: str) -> Tensor:
        """A lens's covariances. For ``SPECTRUM``, each frequency's power as a 1 x 1 matrix."""
        if name == SPECTRUM:
            return in_chunks(power_spectrum, self.white, 4)[:, self.start :, None, None]
        span, steady, taper, spatial, n_delays = self.lenses[name]
        if span:
            return in_chunks(definite_covariance, self.coefficients[..., slice(*span)])

        def through_lens(x: Tensor) -> Tensor:
            x = with_delays(x if spatial is None else spatial @ x, n_delays)
            x = x * _taper(taper, x) if taper else x
            return definite_covariance(x, _DELAY_SHRINKAGE if n_delays > 1 else _SHRINKAGE)

        return in_chunks(through_lens, self._steady if steady else self._signals, n_delays)

    @property
    def start(self) -> int:
        """The first coefficient in the band."""
        return next(iter(bands_of(self.lenses).values()))[0]

    @cached_property
    def waveforms(self) -> Tensor:
        """The time courses, whitened in space, each with unit power."""
        return in_chunks(unit_power, self._whiteners(WHOLE) @ self._signals)

    @cached_property
    def steady_waveforms(self) -> Tensor:
        """The same with the envelope divided out."""
        return in_chunks(unit_power, self._whiteners(STEADY) @ self._steady)

    @cached_property
    def white(self) -> Tensor:
        """The coefficients, with each band whitened in space by itself."""
        white = torch.zeros_like(self.coefficients)
        for name, (start, stop) in bands_of(self.lenses).items():
            white[..., start:stop] = self._whiteners(name) @ self.coefficients[..., start:stop]
        return white

    @property
    def _signals(self) -> Tensor:
        return in_chunks(time_course, self.coefficients, 4)

    @cached_property
    def _steady(self) -> Tensor:
        return in_chunks(_without_envelope, self._signals, 2)

    def _whiteners(self, name: str, matrices: Tensor | None = None) -> Tensor:
        """The inverse root of each trial's centre, or the one that all share."""
        if name not in self.centres:
            self.centres[name] = (
                self._absorb(name, matrices) if self._absorbed else self._stored[name]
            )
        whiteners = [self.centres[name].whiteners[label] for label in self.groups]
        return whiteners[0] if len(whiteners) == 1 else torch.stack(whiteners)[self._ids]

    def _absorb(self, name: str, matrices: Tensor | None) -> Centres:
        matrices = self.matrices(name) if matrices is None else matrices
        if not self._stored:
            return Centres.fit(matrices, self._absorbed)
        return self._stored[name].updated(matrices, self._absorbed, self._memory)

    def _check_units(self) -> None:
        """Each domain may have its own unit, but only one."""
        inside = self.coefficients[..., self.start :]
        variances = torch.linalg.vector_norm(inside, dim=-1).square() / inside.shape[-1]
        known = self._stored[WHOLE].measured if self._stored else {}
        for label, rows in self.groups.items():
            usual = linalg.diagonal(known[label].mean) if label in known else variances[rows]
            remedy = "Give all trials one unit, or one for each of their domains."
            scale.check_unit(variances[rows], scale.amplitude(usual), rows, remedy)


def _taper(name: str, x: Tensor) -> Tensor:
    t = (torch.arange(x.shape[-1]).to(x) + 0.5) / x.shape[-1]
    return dict(zip(TAPERS, (1 - t, 4 * t * (1 - t), t), strict=True))[name]


def _without_envelope(x: Tensor) -> Tensor:
    """Divide each sample by its Mahalanobis length, as in one step of Tyler's estimator."""
    white = linalg.inverse_cholesky(definite_covariance(x)) @ x
    energy = avg_pool1d(white.square().mean(1, keepdim=True), 3, 1, 1, count_include_pad=False)
    return x * (energy / (energy.mean(-1, keepdim=True) + _TINY) + 1e-6).rsqrt()
