"""Fitting every view, and keeping those that the stack has a use for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from riemspd.estimators.auto import focused
from riemspd.estimators.auto.features import (
    SPECTRUM,
    STEADY,
    TAPERS,
    WHOLE,
    SharedFeatures,
    bands_of,
)
from riemspd.estimators.auto.stack import PENALTIES, Stack, stack
from riemspd.estimators.auto.views import ChannelPowers, Gaussian, Tangent, View, Waveform
from riemspd.estimators.folds import Folds, Held
from riemspd.estimators.ridge import Ridge

#: The names of the views that see the mean response, and of those that see single frequencies.
PHASE_LOCKED = ("waveform", "evoked response", "evoked covariance")
SPECTRAL = ("spectrum", "spectral lines", "sources of spectral lines")

#: A view, or how to fit one to the shared features and the contrasts of the targets.
_Candidate = View | Callable[[SharedFeatures, Tensor], View]


class Readout(NamedTuple):
    """One view's part of the output."""

    view: View
    coefficients: Tensor
    offset: Tensor

    def __call__(self, shared: SharedFeatures) -> Tensor:
        return self.view.features(shared) @ self.coefficients + self.offset


def candidates(
    shared: SharedFeatures, describe: Callable[[int, int], str], generator: torch.Generator
) -> dict[str, _Candidate]:
    """The views by name. ``describe`` gives the frequencies of a span of coefficients."""
    spans = bands_of(shared.recipes)
    whole, bands = Tangent((WHOLE,)), Tangent(tuple(spans))
    found: dict[str, _Candidate] = {
        "covariance": whole,
        "covariance without envelope": Tangent((STEADY,)),
        "nonlinear covariance": Gaussian.fit(whole, shared, 1, generator),
        "channel powers": ChannelPowers(bands.recipes),
    }
    if len(spans) > 1:
        found |= {describe(*span): Tangent((name,)) for name, span in spans.items()}
        found |= {"all bands": bands, "nonlinear bands": Gaussian.fit(bands, shared, 2, generator)}
    found |= {f"{taper} in the trial": Tangent((taper,)) for taper in TAPERS}
    found["all times"] = Tangent(TAPERS)
    found |= {name: Tangent((name,)) for name in ("short delays", "long delays")}
    if shared.coefficients.shape[1] > focused.N_SOURCES:
        found["strongest sources"] = focused.Sources.fit
    spectral = Tangent((SPECTRUM,)), focused.Lines.fit, focused.Lines.fit_with_filters
    phase_locked = Waveform(), focused.Evoked.fit, focused.Prototypes.fit
    return found | dict(zip(SPECTRAL + PHASE_LOCKED, spectral + phase_locked, strict=True))


def fit_views(
    views: dict[str, _Candidate],
    shared: SharedFeatures,
    targets: Tensor,
    weights: Tensor,
    folds: Folds,
    verbose: bool,
) -> tuple[list[Readout], Stack]:
    """The readouts whose sum is the output, and the stack, with a column a view and penalty."""
    fitted, outputs = [], []
    for name, candidate in (bar := tqdm(views.items(), unit="view", disable=not verbose)):
        bar.set_postfix_str(name)
        readout, held_out = _cross_fit(candidate, shared, targets, weights, folds)
        fitted.append(readout)
        outputs.append(held_out)
    joined = {held: np.concatenate([own.pop(held) for own in outputs], 1) for held in [*outputs[0]]}
    result = stack(joined, targets.numpy(force=True), weights.numpy(force=True), folds)
    mixtures = torch.from_numpy(result.weights).to(targets).view(-1, len(PENALTIES))
    readouts = [
        Readout(view, torch.tensordot(mixture, coefficients, 1), mixture @ offsets)
        for (view, coefficients, offsets), mixture in zip(fitted, mixtures, strict=True)
        if mixture.any()
    ]
    return readouts, result


def _cross_fit(
    candidate: _Candidate, shared: SharedFeatures, targets: Tensor, weights: Tensor, folds: Folds
) -> tuple[Readout, dict[Held, np.ndarray]]:
    """A view's readouts for each penalty, and its outputs for every held-out set of trials."""

    def prepare(held: Held) -> tuple[View, Ridge]:
        view = candidate
        if not isinstance(view, View):
            used = weights * ~folds.mask(held).to(weights.device)
            mean = used @ targets / used.sum().clamp(min=1e-12)
            view = view(shared, used[:, None] * (targets - mean))
        return view, Ridge(view.features(shared), targets, weights, folds, view.basis())

    nothing, *others = folds.held_out()
    view, ridge = prepare(nothing)
    outputs = {}
    for held in others:
        own = ridge if view is candidate else prepare(held)[1]
        outputs[held] = own.outputs(held, PENALTIES).float().numpy(force=True)
    coefficients = ridge.coefficients(PENALTIES)
    return Readout(view, coefficients, -ridge.mean @ coefficients), outputs
