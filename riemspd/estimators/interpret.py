"""Spatial patterns: where on the sensors the sources lie that an estimator decodes."""

import functools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.inputs import in_double
from riemspd.estimators.pipelines import steps_of
from riemspd.signal import shrink

_SHRINKAGE = 1e-3  # lets average-referenced covariances through
_SAME_SOURCE = 0.7  # the cosine, after whitening, above which two patterns repeat each other
_OUTPUTS = ("decision_function", "predict_proba", "predict", "transform")


def patterns(fitted: Any) -> NDArray:
    """How the sources that a fitted estimator decodes reach the sensors (Haufe et al. 2014).

    Unlike a decoder's weights, which also cancel noise, patterns can be read as topographies.

    Args:
        fitted: ``CSP``, ``SPoC``, ``XdawnCovariances``, ``MDM``, a network, an automatic estimator,
            or a pipeline that has one of them or ``TangentSpace`` before its decoder.

    Returns:
        ``(patterns, channels)``, the most informative first. Each has length 1, and its largest
        entry is positive.

    >>> from riemspd.estimators import MDM
    >>> X = torch.tensor([[1.0, 1.0], [1.0, 9.0]]).diag_embed()
    >>> patterns(MDM().fit(X, ["rest", "move"]))[0].round(2).tolist()
    [0.0, 1.0]
    """
    steps = steps_of(fitted)
    place, found = _of_last_step(steps)
    found = in_double(found)
    for step in reversed(steps[:place]):
        if not hasattr(step, "_patterns_before"):
            raise TypeError(
                f"patterns cannot undo {step!r}. Pass the pipeline from the step after it, such as "
                "pipeline[1:], for patterns in the channels that it gives."
            )
        found = step._patterns_before(found)
    found = _joined(found)
    found = found / found.take_along_dim(found.abs().argmax(-1, keepdim=True), -1)
    return (found / torch.linalg.vector_norm(found, dim=-1, keepdim=True)).numpy()


def covarying_patterns(covariances: Tensor, outputs: Tensor) -> Tensor:
    """The sources whose log power covaries most with a decoder's outputs, strongest first.

    With M the mean covariance, these are M^½u for the eigenvectors u of the covariance over trials
    between log(M^-½ C M^-½) and each output (Haufe et al. 2014; Kobler et al. 2021).

    Args:
        covariances: ``(trials, [bands,] C, C)``, which may be singular.
        outputs: ``(trials,)`` or ``(trials, outputs)``, such as logits or predictions.

    Returns:
        At most C patterns, ``(patterns, C)``, in the unit of the signals.
    """
    return _joined(patterns_by_band(covariances, outputs))


def patterns_by_band(covariances: Tensor, outputs: Tensor) -> Tensor:
    """:func:`covarying_patterns` as ``(patterns, [bands,] C)``, zero outside each one's band."""
    x = in_double(covariances).reshape(len(covariances), -1, *covariances.shape[-2:])
    amplitudes = linalg.diagonal(x).real.mean(0).sqrt()[..., None]
    gains = torch.where(amplitudes > 0, 1 / amplitudes, 0)
    x = shrink(x * gains * gains.mT, _SHRINKAGE)
    mean = x.mean(0)
    logs = linalg.logm(linalg.congruence(linalg.invsqrtm(mean), x))
    scores = outputs.cpu().double().reshape(len(x), -1)
    scores = torch.nn.functional.normalize(scores - scores.mean(0), dim=0, eps=1e-300)
    values, vectors = linalg.eigh(torch.einsum("tk,tbij->kbij", scores.to(logs), logs))
    mixing, kept = amplitudes * linalg.sqrtm(mean), list[tuple[int, Tensor]]()
    ranking = torch.unravel_index(values.abs().flatten().argsort(descending=True), values.shape)
    for output, band, column in torch.stack(ranking, 1).tolist():
        u = vectors[output, band, :, column]
        if not any(b == band and torch.vdot(u, v).abs() > _SAME_SOURCE for b, v in kept):
            kept.append((band, u))
        if len(kept) == x.shape[-1]:
            break
    found = mixing.new_zeros(len(kept), *mixing.shape[:-1])
    for row, (band, u) in enumerate(kept):
        found[row, band] = mixing[band] @ u
    return found.view(-1, *covariances.shape[1:-1])


def _joined(found: Tensor) -> Tensor:
    return found if found.ndim == 2 else found.sum(1)


def _of_last_step(steps: list[Any]) -> tuple[int, Tensor]:
    """The place of the step at which the patterns are known, and those in its input's channels."""
    # Where a step has patterns but cannot map those of later steps back, the search ends with it.
    ends = (
        i for i, s in enumerate(steps) if hasattr(s, "_patterns") > hasattr(s, "_patterns_before")
    )
    for place in range(next(ends, len(steps) - 1), -1, -1):
        step, later = steps[place], steps[place + 1 :]
        if hasattr(step, "_patterns"):
            check_is_fitted(step)
            return place, step._patterns()
        if hasattr(step, "_patterns_decoded") and later:
            check_is_fitted(step)
            return place, step._patterns_decoded(functools.partial(_outputs, later))
    raise TypeError(
        "patterns needs a spatial filter, a classifier or regressor of riemspd, or a pipeline with "
        f"TangentSpace before its decoder, but got {steps}."
    )


def _outputs(steps: list[Any], features: NDArray) -> NDArray:
    """The most nearly linear output of these steps."""
    *transformers, decoder = steps
    for step in transformers:
        features = step.transform(features)
    name = next(name for name in _OUTPUTS if hasattr(decoder, name))
    return np.asarray(getattr(decoder, name)(features), dtype=np.float64)
