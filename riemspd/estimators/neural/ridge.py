"""A linear layer in closed form: ridge regression, tuned on trials that it did not see."""

from typing import NamedTuple

import torch
from torch import Tensor

_PENALTIES = torch.logspace(-4, 2, 13).tolist()  # times the features' mean nonzero eigenvalue
_GAINS = torch.logspace(-2, 1.5, 36).tolist()  # the spreads of the logits that are tried
_RANK = 1e-6  # eigenvalues below this share of the largest are rounding


class Readout(NamedTuple):
    """A linear layer, and how well its held-out outputs correlate with the targets."""

    weight: Tensor
    bias: Tensor
    correlation: float


def fit_readout(
    features: Tensor, targets: Tensor, n_outputs: int, weights: Tensor, folds: Tensor | None
) -> Readout:
    """Ridge regression on class indices or numbers, scaled to give calibrated outputs.

    Args:
        features: ``(trials, features)`` on the CPU.
        targets: class indices ``(trials,)``, or numbers ``(trials, n_outputs)``.
        n_outputs: the number of classes or targets.
        weights: a positive weight for each trial.
        folds: trials with the same integer are left out together; by default each is alone.
    """
    classes = not targets.is_floating_point()
    y = torch.eye(n_outputs)[targets].double() if classes else targets.double()
    shares = weights.double() / weights.sum()
    roots, mean = shares.sqrt()[:, None], shares @ y
    spread = torch.linalg.vector_norm(roots * (y - mean), dim=0)
    unit = torch.ones_like(mean) if classes else spread.where(spread > 0, 1)
    wanted = roots * (y - mean) / unit
    center = shares.to(features) @ features
    x = (features - center).mul_(roots.to(features))

    values, vectors = _spectrum(x)
    correlation, penalty, held_out = max(
        (_left_out(values, vectors, wanted, roots, factor, folds) for factor in _PENALTIES),
        key=lambda result: result[0],
    )
    loadings = vectors.T @ wanted
    dual = vectors @ (loadings / (values + penalty)[:, None])
    if classes:
        mean = mean.clamp(min=1e-30).log()
        gain = _logit_gain(held_out / roots, y, shares, mean)
    else:
        gain = ((held_out * wanted).sum(0) / held_out.square().sum(0)).nan_to_num().clamp(min=0)
        gain = gain * _shortfall(values, loadings, penalty, shares, folds)
    weight = (dual * gain * unit).T.to(x) @ x
    return Readout(weight, mean - weight.double() @ center.double(), correlation)


def _shortfall(
    values: Tensor, loadings: Tensor, penalty: float, shares: Tensor, folds: Tensor | None
) -> Tensor:
    """The size of the outputs of a fit that lacks a fold, over that of the whole fit's.

    The same penalty shrinks fewer trials more: of two groups, up to twice as much.
    """
    left_out = (shares if folds is None else folds.bincount(shares)).square().sum()
    part, whole = (
        torch.linalg.vector_norm(loadings * (values / (values + ridge))[:, None], dim=0)
        for ridge in (penalty / (1 - left_out), penalty)
    )
    return (part / whole).nan_to_num(1)


def _spectrum(x: Tensor) -> tuple[Tensor, Tensor]:
    """The nonzero eigenvalues of xxᵀ and their vectors, from the smaller of xxᵀ and xᵀx."""
    wide = x.shape[1] >= len(x)
    values, vectors = torch.linalg.eigh((x @ x.T if wide else x.T @ x).double())
    kept = values > _RANK * values[-1].clamp(min=0)
    values, vectors = values[kept], vectors[:, kept]
    return values, vectors if wide else x.double() @ (vectors / values.sqrt())


def _left_out(
    values: Tensor, vectors: Tensor, y: Tensor, roots: Tensor, factor: float, folds: Tensor | None
) -> tuple[float, float, Tensor]:
    """The correlation, the penalty, and each fold's outputs from a fit to the other folds.

    With H the hat matrix, the residuals of a fold F that is left out are (I − H_FF)⁻¹(y − Hy)_F.
    The outputs leave out the other folds' mean, which would count against every fold.
    """
    penalty = factor * values.mean().nan_to_num(1).item()
    basis = torch.cat([vectors * (values / (values + penalty)).sqrt(), roots], 1)
    residuals = y - basis @ (basis.T @ y)
    if folds is None:
        outputs = y - residuals / (1 - basis.square().sum(1, keepdim=True))
        outputs += y * roots.square() / (1 - roots.square())
    else:
        outputs = torch.empty_like(y)
        for fold in folds.unique():
            rows = folds == fold
            part, root = basis[rows], roots[rows]
            missed = torch.linalg.solve(torch.eye(len(part)) - part @ part.T, residuals[rows])
            others = -(root * y[rows]).sum(0) / (1 - root.square().sum())
            outputs[rows] = y[rows] - missed - root * others
    outputs = outputs.nan_to_num(0, 0, 0)
    correlation = (outputs * y).sum() / (outputs.norm() * y.norm())
    return correlation.nan_to_num(-1).item(), penalty, outputs


def _logit_gain(scores: Tensor, y: Tensor, shares: Tensor, log_prior: Tensor) -> Tensor:
    """The factor that gives held-out scores the least cross-entropy.

    The labels are smoothed by one trial, as Platt's are, or separable classes would have no best.
    """
    gains = scores.new_tensor(_GAINS) / scores.std().nan_to_num().clamp(min=1e-12)
    smoothed = y.lerp(log_prior.exp(), y.shape[1] / (len(y) + y.shape[1]))
    logits = gains[:, None, None] * scores + log_prior
    return gains[((smoothed * logits.log_softmax(-1)).sum(-1) @ shares).argmax()]
