"""Non-negative weights for the views' held-out outputs, and a nested test of their sum."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from riemspd.estimators.calibration import correlate
from riemspd.estimators.folds import Folds, Held

#: Each view's ridge penalties, over its features' total variance: weak, medium and strong. None is
#: chosen, since the stack weighs all three.
PENALTIES = (0.03, 1.0, 30.0)

# These two were tuned on the inner folds of the benchmark's tasks, whose scores they hardly move.
_PRIOR = 60  # how many observations the pull towards small, even weights counts for
_PREFERENCE = 4  # a column with half the best correlation gets 2⁴ times the best one's penalty

_MIN_NOISE = 1e-4  # the unexplained variance assumed of a perfect column, so a penalty remains
_JITTER = 1e-8  # keeps the Cholesky factorisation from failing on columns that are equal
_MAX_STEPS = 10_000  # of the solver, far more than some sixty columns need
_MIN_WEIGHT = 0.01  # as a share of the largest; smaller weights would only slow predictions
_MIN_VARIANCE = 1e-18  # avoids 0 / 0 when no view has any output


class Stack(NamedTuple):
    """A weighted sum of held-out outputs. A column is the output of one view at one penalty."""

    weights: NDArray  # of each column, for a sum whose held-out outputs have unit variance
    shares: NDArray  # each column's covariance with that sum; they add up to 1
    correlations: NDArray  # of each column alone with the targets
    nested: NDArray  # that sum for each trial, from views and weights fitted without its fold


def stack(outputs: dict[Held, NDArray], targets: NDArray, weights: NDArray, folds: Folds) -> Stack:
    """Combine the ``outputs`` that each fit gave for the trials that it held out.

    Held-out outputs cannot also judge the weights chosen on them, even by a second
    cross-validation: those of one fold were fitted to the labels of the others. So each fold is
    judged by weights from fits that left it out as well.
    """

    def gathered(parts: list[Held], besides: Held) -> NDArray:
        columns = np.zeros((len(targets), *outputs[folds.folds[0]].shape[1:]))
        for part in parts:
            rows, held = folds.mask(part).numpy(), folds.mask(part | besides).numpy()
            columns[rows] = outputs[part | besides][rows[held]]
        return columns

    columns = gathered(folds.folds, frozenset())
    products, correlations, sizes = correlate(columns, targets, weights)
    nested = np.zeros_like(targets)
    for fold in folds.folds:
        rows = folds.mask(fold).numpy()
        inner = correlate(gathered(folds.within(fold), fold), targets, weights * ~rows)
        mixture = _mixture(inner[0], inner[1], _observations(targets, weights * ~rows))
        nested[rows] = np.einsum("tck,c->tk", columns[rows], _unit(mixture, products) / sizes)
    mixture = _unit(_mixture(products, correlations, _observations(targets, weights)), products)
    return Stack(mixture / sizes, mixture * (products @ mixture), correlations, nested)


def _observations(targets: NDArray, weights: NDArray) -> float:
    """The effective number of observations: Kish's sample size, times the outputs."""
    return targets.shape[1] * weights.sum() ** 2 / (weights @ weights)


def _mixture(products: NDArray, correlations: NDArray, count: float) -> NDArray:
    """Non-negative least squares, with a ridge that is lighter on columns that do well alone.

    With few trials this averages the promising columns, and with many it fits them freely. If
    none correlates with the targets, all count alike.
    """
    merit = correlations.clip(min=0) + count**-0.5  # the correlation plus its standard error
    noise = max(1 - correlations.max() ** 2, _MIN_NOISE)
    penalties = _PRIOR * noise / count * (merit.max() / merit) ** _PREFERENCE
    root = cholesky(products + np.diag(penalties + _JITTER))
    mixture = nnls(root, solve_triangular(root, correlations, trans="T"), maxiter=_MAX_STEPS)[0]
    if not mixture.any():
        return np.ones_like(mixture)
    return mixture * (mixture > _MIN_WEIGHT * mixture.max())


def _unit(mixture: NDArray, products: NDArray) -> NDArray:
    """The weights, scaled so that the sum has unit variance."""
    return mixture / max(mixture @ products @ mixture, _MIN_VARIANCE) ** 0.5
