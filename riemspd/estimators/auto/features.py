"""What several views need: kinds of covariance, each recentred on its domain's mean."""

import itertools
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from riemspd import linalg
from riemspd.estimators.auto.passband import principal_components, time_course
from riemspd.estimators.domains import Groups
from riemspd.estimators.whitening import Whitening
from riemspd.manifolds import SPD
from riemspd.signal.series import in_chunks
from riemspd.stats import scale
from riemspd.stats.spaces import Frechet

WHOLE, STEADY, SPECTRUM = "whole", "steady", "spectrum"
TAPERS = ("early", "middle", "late")

_MEAN_STEPS = 2  # a reference point need not be the exact mean
_MIN_WIDTH = 8  # coefficients in a band
_TINY = 1e-30  # only keeps a flat trial from giving 0 / 0


class Regularization(NamedTuple):
    """The constants that keep the features of short trials steady. An estimator stores its own.

    Attributes:
        shrinkage: the share of each variance that is added to it, so that covariances are definite.
        delay_shrinkage: the same for delayed copies of a band, which are nearly collinear.
        median_share: how much of the median channel's variance counts in each channel's there.
        rounding: so many times the precision of the trace is added too, to outweigh rounding.
        spectrum_floor: added to the power of each frequency, where a whitened channel gives 1, so
            that a chance zero does not dominate the logarithms.
        envelope_width: the odd number of samples over which the envelope is averaged.
        envelope_floor: added to the envelope over its mean, so that silence is not amplified.
    """

    shrinkage: float = 2e-3
    delay_shrinkage: float = 2e-2
    median_share: float = 0.1
    rounding: float = 5e3
    spectrum_floor: float = 0.5
    envelope_width: int = 3
    envelope_floor: float = 1e-6

    def covariance(self, x: Tensor, delayed: bool = False) -> Tensor:
        """XXᵀ / T, shrunk towards its own diagonal so that no channel's gain matters.

        A channel that is flat in a trial gets the variance of the median one.
        """
        covariance = linalg.gram(x) / x.shape[-1]
        variances = linalg.diagonal(covariance)
        usual = scale.trial_amplitudes(variances).square().nan_to_num(1)[:, None]
        rounding = self.rounding * torch.finfo(x.dtype).eps * variances.sum(-1, keepdim=True)
        shrinkage = self.delay_shrinkage if delayed else self.shrinkage
        added = shrinkage * (variances + self.median_share * usual)
        variances += torch.where(variances > 0, added, usual)
        variances += rounding
        return covariance

    def power_spectrum(self, white: Tensor) -> Tensor:
        """The power ``(trials, frequencies)`` summed over whitened channels, and kept off zero."""
        return torch.view_as_real(fourier(white)).square().sum((1, 3)) + self.spectrum_floor

    def without_envelope(self, x: Tensor) -> Tensor:
        """Divide each sample by its Mahalanobis length, as in one step of Tyler's estimator."""
        white, width = linalg.inverse_cholesky(self.covariance(x)) @ x, self.envelope_width
        energy = white.square().mean(1, keepdim=True)
        energy = avg_pool1d(energy, width, 1, width // 2, count_include_pad=False)
        return x * (energy / (energy.mean(-1, keepdim=True) + _TINY) + self.envelope_floor).rsqrt()


class Recipe(NamedTuple):
    """How to get one covariance from a trial."""

    span: tuple[int, int] | None = None  # of coefficients; None uses the time course
    steady: bool = False  # whether the envelope is divided out
    taper: str | None = None  # a steady recipe without one also ignores the trial's overall power
    spatial: Tensor | None = None
    n_delays: int = 1


def choose_recipes(coefficients: Tensor, start: int) -> dict[str, Recipe]:
    """Recipes whose sizes suit the number of channels and of coefficients."""
    _, n_chans, stop = coefficients.shape
    recipes = {WHOLE: Recipe((start, stop)), STEADY: Recipe(steady=True)}
    spans = _bands(start, stop, max(_MIN_WIDTH, n_chans // 4))
    recipes |= {f"band {index}": Recipe(span) for index, span in enumerate(spans)}
    mean = in_chunks(lambda x: linalg.gram(unit_power(x)), coefficients).mean(0)

    def delayed(n_components: int, n_delays: int, steady: bool) -> Recipe:
        spatial = principal_components(mean, n_components) if n_chans > n_components else None
        return Recipe(None, steady, None, spatial, min(n_delays, stop // 2))

    recipes["short delays"] = short = delayed(32, 2, steady=True)
    recipes |= {taper: short._replace(taper=taper) for taper in TAPERS}
    recipes["long delays"] = delayed(10, min(12, 40 // min(n_chans, 10)), steady=False)
    return recipes


def bands_of(recipes: dict[str, Recipe]) -> dict[str, tuple[int, int]]:
    """The spans that divide the whole band, from low to high."""
    return {name: recipe.span for name, recipe in recipes.items() if recipe.span and name != WHOLE}


def _bands(start: int, stop: int, width: int) -> list[tuple[int, int]]:
    """Four to eight bands of equal ratio, about octaves, joined where narrower than ``width``."""
    lowest = min(max(start, width), stop)
    count = min(max(round(math.log2(stop / lowest)), 4), 8)
    edges = [start]
    for edge in np.geomspace(lowest, stop, count + 1)[1:-1].round().astype(int).tolist():
        if edges[-1] + width <= edge <= stop - width:
            edges.append(edge)
    return list(itertools.pairwise([*edges, stop]))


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


class SharedFeatures:
    """Some trials, and whatever the views ask of them, computed once.

    Args:
        coefficients: the trials, as :class:`Passband` gives them.
        groups: their domains.
        recipes: by name.
        regularization: the constants of all recipes and views.
        stored: the domains' means of each recipe's matrices. Empty in ``fit``.
        adapting: whether the stored domains take these trials in. New ones are always measured.
        memory: how many trials they then remember.

    Attributes:
        whitenings: those of the recipes used so far, with the new or adapted domains.
    """

    def __init__(
        self,
        coefficients: Tensor,
        groups: Groups,
        recipes: dict[str, Recipe],
        regularization: Regularization,
        stored: dict[str, Whitening],
        adapting: bool = False,
        memory: int | None = None,
    ) -> None:
        self.coefficients, self.groups, self.recipes = coefficients, groups, recipes
        self.regularization = regularization
        self.whitenings: dict[str, Whitening] = {}
        self._stored, self._adapting, self._memory = stored, adapting, memory
        self._logarithms: dict[str, Tensor] = {}

    def logarithms(self, name: str) -> Tensor:
        """The tangent vectors at each domain's mean of a recipe's matrices, ``(trials, d)``."""
        if name not in self._logarithms:
            matrices = self.matrices(name)
            whiteners = self._whiteners(name, matrices)
            if name == SPECTRUM:
                logarithms = (matrices * whiteners.square()).log().flatten(1)
            else:
                logs = linalg.logm(linalg.congruence(whiteners, matrices, check=False))
                if self.recipes[name].steady and not self.recipes[name].taper:
                    logs = linalg.add_identity(logs, -linalg.mean_eigenvalue(logs))
                logarithms = linalg.vech(logs)
            self._logarithms[name] = logarithms
        return self._logarithms[name]

    def matrices(self, name: str) -> Tensor:
        """A recipe's covariances. For ``SPECTRUM``, each frequency's power as a 1 x 1 matrix."""
        if name == SPECTRUM:
            powers = in_chunks(self.regularization.power_spectrum, self.white, 4)
            return powers[:, self.start :, None, None]
        span, steady, taper, spatial, n_delays = self.recipes[name]
        if span:
            return in_chunks(self.regularization.covariance, self.coefficients[..., slice(*span)])

        def by_recipe(x: Tensor) -> Tensor:
            x = with_delays(x if spatial is None else spatial @ x, n_delays)
            x = x * _taper(taper, x) if taper else x
            return self.regularization.covariance(x, delayed=n_delays > 1)

        return in_chunks(by_recipe, self._steady if steady else self._signals, n_delays)

    @property
    def start(self) -> int:
        """The first coefficient in the band."""
        return next(iter(bands_of(self.recipes).values()))[0]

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
        for name, (start, stop) in bands_of(self.recipes).items():
            white[..., start:stop] = self._whiteners(name) @ self.coefficients[..., start:stop]
        return white

    @property
    def _signals(self) -> Tensor:
        return in_chunks(time_course, self.coefficients, 4)

    @cached_property
    def _steady(self) -> Tensor:
        return in_chunks(self.regularization.without_envelope, self._signals, 2)

    def _whiteners(self, name: str, matrices: Tensor | None = None) -> Tensor:
        """The inverse root of the mean of each trial's domain, or the one that all share."""
        if name not in self.whitenings:
            self.whitenings[name] = self._measured(name, matrices)
        return self.whitenings[name].for_trials(self.groups)

    def _measured(self, name: str, matrices: Tensor | None) -> Whitening:
        stored = self._stored[name] if self._stored else None
        if stored and not self._adapting and self.groups.keys() <= stored.whiteners.keys():
            return stored
        x = self.matrices(name) if matrices is None else matrices
        if stored is None:
            return Whitening.fit(Frechet(manifold=SPD(), n_iter=_MEAN_STEPS), x, self.groups)
        if self._adapting:
            stored = self._under_new_whiteners(stored, x) if name == SPECTRUM else stored
            return stored.adapted(x, self.groups, self._memory)
        return stored.including(x, self.groups)

    def _under_new_whiteners(self, stored: Whitening, spectra: Tensor) -> Whitening:
        """The stored spectra came through the bands' old whiteners, and these through the new."""
        statistics = stored.statistics
        for label, rows in self.groups.items():
            if statistics.has_recent(label):
                alone = {label: torch.arange(len(rows))}
                x = self.coefficients[rows]
                old = SharedFeatures(x, alone, self.recipes, self.regularization, self._stored)
                statistics = statistics.moved(label, old.matrices(SPECTRUM), spectra[rows])
        return replace(stored, statistics=statistics)


def _taper(name: str, x: Tensor) -> Tensor:
    t = (torch.arange(x.shape[-1]).to(x) + 0.5) / x.shape[-1]
    return dict(zip(TAPERS, (1 - t, 4 * t * (1 - t), t), strict=True))[name]
