"""Non-negative weights for the views' held-out outputs, and what that stack is worth."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from riemspd.estimators.auto.folds import Folds, Held

_PRIOR = 60  # how many observations the pull towards small, even weights counts for


class Stack(NamedTuple):
    """The combination of some columns of outputs, ``(trials, columns, outputs)``."""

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
    products, correlations, sizes = _moments(columns, targets, weights)
    nested = np.zeros_like(targets)
    for fold in folds.folds:
        rows = folds.mask(fold).numpy()
        inner = _moments(gathered(folds.within(fold), fold), targets, weights * ~rows)
        mixture = _mixture(inner[0], inner[1], _observations(targets, weights * ~rows))
        nested[rows] = np.einsum("tck,c->tk", columns[rows], _unit(mixture, products) / sizes)
    mixture = _unit(_mixture(products, correlations, _observations(targets, weights)), products)
    return Stack(mixture / sizes, mixture * (products @ mixture), correlations, nested)


def _moments(columns: NDArray, targets: NDArray, weights: NDArray) -> tuple[NDArray, ...]:
    """The columns' cosines with each other and with the targets, and their root mean squares."""
    roots = np.sqrt(weights / (weights.sum() * targets.shape[1]))[:, None]
    table = (columns * roots[..., None]).swapaxes(0, 1).reshape(columns.shape[1], -1)
    wanted = (roots * targets).ravel()
    sizes = np.linalg.norm(table, axis=1)
    sizes[sizes < 1e-9] = np.inf  # a view without any variance
    table /= sizes[:, None]
    return table @ table.T, table @ wanted / max(np.linalg.norm(wanted), 1e-9), sizes


def _observations(targets: NDArray, weights: NDArray) -> float:
    return targets.shape[1] * weights.sum() ** 2 / (weights @ weights)


def _mixture(products: NDArray, correlations: NDArray, count: float) -> NDArray:
    """Non-negative least squares, with a ridge that is lighter on columns that do well alone.

    With few trials this averages the promising columns, and with many it fits them freely. If
    none correlates with the targets, all count alike.
    """
    promise = correlations.clip(min=0) + count**-0.5
    noise = max(1 - correlations.max() ** 2, 1e-4)
    penalties = _PRIOR * noise / count * (promise.max() / promise) ** 4
    root = cholesky(products + np.diag(penalties + 1e-8))
    mixture = nnls(root, solve_triangular(root, correlations, trans="T"), maxiter=10_000)[0]
    if not mixture.any():
        return np.ones_like(mixture)
    return mixture * (mixture > 0.01 * mixture.max())  # the rest would only slow predictions


def _unit(mixture: NDArray, products: NDArray) -> NDArray:
    return mixture / max(mixture @ products @ mixture, 1e-18) ** 0.5
