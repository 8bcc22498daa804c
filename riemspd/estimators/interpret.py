"""Spatial patterns: where on the sensors the sources lie that an estimator decodes."""

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.signal import shrink

_SHRINKAGE = 1e-3  # lets average-referenced covariances through
_SAME_SOURCE = 0.7  # the cosine, after whitening, above which two patterns repeat each other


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
    x = covariances.cpu().to(torch.promote_types(covariances.dtype, torch.float64))
    x = x.reshape(len(x), -1, *x.shape[-2:])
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
    return torch.stack([mixing[band] @ u for band, u in kept])
