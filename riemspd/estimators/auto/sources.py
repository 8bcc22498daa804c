"""The spatial patterns of what the views decode."""

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.auto.decoder import PHASE_LOCKED, SPECTRAL
from riemspd.estimators.auto.features import WHOLE, SharedFeatures, fourier
from riemspd.estimators.auto.focused import Lines
from riemspd.estimators.auto.report import ViewScore
from riemspd.estimators.interpret import covarying_patterns


def source_patterns(
    shared: SharedFeatures, outputs: Tensor, scores: dict[str, ViewScore]
) -> Tensor:
    """The sources that covary with the ``outputs``, strongest first (Haufe et al. 2014).

    What covaries is their waveform, their power at a few frequencies or their power in bands,
    whichever kind of view has the largest share.
    """
    levels, outputs = outputs.new_empty(len(outputs)), outputs.clone()
    for label, rows in shared.groups.items():  # each domain may have its own unit
        mean = shared.whitenings[WHOLE].statistics[label].mean
        levels[rows] = linalg.diagonal(mean).median().rsqrt()
        outputs[rows] -= outputs[rows].mean(0)
    locked, spectral = (sum(scores[n].share for n in names) for names in (PHASE_LOCKED, SPECTRAL))
    bands = 1 - locked - spectral
    if locked > max(spectral, bands):
        responses = torch.tensordot(outputs.T * levels, shared.coefficients, 1)
        return linalg.eigh(linalg.gram(responses).sum(0))[1].T.flip(0).cpu()

    some = torch.linspace(0, len(outputs) - 1, min(len(outputs), 512)).long()
    x = shared.coefficients[some] * levels[some, None, None]
    spans = sorted({recipe.span for recipe in shared.recipes.values() if recipe.span})
    covariances = torch.stack(
        [shared.regularization.covariance(x[..., slice(*span)]) for span in spans], 1
    )
    if spectral > bands:
        frequencies = Lines.fit_with_filters(shared, outputs).frequencies[:4] + shared.start
        lines = torch.view_as_real(fourier(x)[..., frequencies]).transpose(1, 2)
        covariances = covariances.mean((0, 1)) + linalg.gram(lines)  # a line alone has rank 2
    return covarying_patterns(covariances, outputs[some])
