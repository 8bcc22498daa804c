"""A network's linear layer in closed form: a ridge regression, tuned by cross-validation."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd.estimators.calibration import ClassCoding, Coding, NumberCoding, correlate
from riemspd.estimators.folds import Folds
from riemspd.estimators.ridge import Ridge

# Over the features' total variance. On the inner folds of the benchmark's tasks, a finer grid
# gained nothing. Much weaker penalties would be lost in the rounding of float32.
_PENALTIES = tuple(0.01 * 5**step for step in range(7))
_NEGLIGIBLE = 1e-6  # the targets are of size 1, so smaller outputs are the rounding of float32


class LinearFit(NamedTuple):
    """A ridge regression, scaled so that its held-out outputs have unit variance."""

    coefficients: Tensor  # (features, k), for the features minus their mean
    mean: Tensor
    coding: Coding
    held_out: NDArray  # (trials, k), each from the fit that left the trial out

    def layer(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of a linear layer that gives calibrated logits or predictions."""
        matrix, offset = map(torch.from_numpy, self.coding.calibrate(self.held_out))
        # The bias is computed from the rounded weight, so that it cancels the mean exactly.
        weight = (self.coefficients @ matrix).T.to(self.mean)
        return weight, offset - weight.double() @ self.mean.double()


def code_targets(y: NDArray, weights: NDArray, n_outputs: int) -> Coding:
    """Integer classes ``(trials,)``, or continuous targets ``(trials, n_outputs)``, as numbers."""
    weights = weights / weights.mean()
    return ClassCoding(y, weights, n_outputs) if y.ndim == 1 else NumberCoding(y, weights)


def least_squares(features: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The weight ``(k, features)`` that gives targets from features minus a mean, and that mean.

    The weakest penalty shares the weight equally among features that say the same.
    """
    folds = Folds.make(np.zeros(len(features), int), [])
    ridge = Ridge(features.double(), targets, targets.new_ones(len(features)), folds)
    return ridge.coefficients(_PENALTIES[:1])[0].T, ridge.mean


def fit_linear(
    features: Tensor, coding: Coding, folds: Folds, without: Iterable[Tensor] | None
) -> LinearFit:
    """The ridge regression whose held-out outputs correlate best with the targets.

    Args:
        features: ``(trials, features)`` on the CPU.
        coding: the targets, and a positive weight for each trial.
        folds: the trials that are held out together.
        without: if the features were chosen by the targets, those chosen without each fold.
    """
    targets, weights = coding.targets, coding.weights

    def regression(x: Tensor) -> Ridge:
        return Ridge(x, x.new_tensor(targets), x.new_tensor(weights), folds)

    ridge = regression(features)
    outputs = np.empty((len(targets), len(_PENALTIES), targets.shape[1]))
    fits = itertools.repeat(ridge) if without is None else map(regression, without)
    for fold, fit in zip(folds.folds, fits, strict=False):
        outputs[folds.mask(fold).numpy()] = fit.outputs(fold, _PENALTIES).numpy()
    outputs[abs(outputs) < _NEGLIGIBLE] = 0
    _, correlations, sizes = correlate(outputs, targets, weights)
    best = correlations.argmax()
    # If each fold has a class to itself, the held-out outputs vanish and give no scale.
    size = sizes[best] if np.isfinite(sizes[best]) else 1.0
    coefficients = ridge.coefficients([_PENALTIES[best]])[0].double() / size
    return LinearFit(coefficients, ridge.mean, coding, outputs[:, best] / size)
