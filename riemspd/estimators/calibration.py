"""From labels or numbers to the targets of a regression, and from its outputs back to answers.

A ridge regression shrinks its outputs, and knows nothing of probabilities. Its outputs for held-out
trials show by how much they must be scaled.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert
from scipy.optimize import minimize
from scipy.special import log_softmax

_EXTRA_COUNT = 0.5  # added to each class's size (Jeffreys's prior), so that none is empty
_BIAS_VARIANCE = 0.01  # between classes of equal size, a bias moves the odds by about 10%
_SMOOTHING = 2  # imagined trials that soften the labels, as many as in Platt's method
_SLOPES = (1e-4, 100)  # bounds for the optimiser, beyond any useful slope for scores of size 1
_TOLERANCE = 1e-13  # the optimiser's; its default would let rounding show in the probabilities
_NEGLIGIBLE_SQUARES = 1e-12  # a sum of squared outputs that is only rounding
_NEGLIGIBLE_SIZE = 1e-9  # the root mean square of the outputs of constant features is below this


def correlate(
    outputs: NDArray, targets: NDArray, weights: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Compare several regressions by their held-out ``outputs``, ``(trials, regressions, k)``.

    Returns:
        Their correlations with each other and with the ``targets``, taken about zero, and their
        root mean squares. That of a regression without output is infinite, so dividing gives 0.
    """
    roots = np.sqrt(weights / (weights.sum() * targets.shape[1]))[:, None]
    table = (outputs * roots[..., None]).swapaxes(0, 1).reshape(outputs.shape[1], -1)
    wanted = (roots * targets).ravel()
    sizes = np.linalg.norm(table, axis=1)
    sizes[sizes < _NEGLIGIBLE_SIZE] = np.inf
    table /= sizes[:, None]
    return table @ table.T, table @ wanted / max(np.linalg.norm(wanted), _NEGLIGIBLE_SIZE), sizes


class Coding:
    """How ``y`` is presented to a regression.

    Attributes:
        y: integer classes ``(trials,)``, or continuous targets ``(trials, outputs)``.
        weights: each trial's, with a mean of 1.
        targets: what the regression fits, ``(trials, k)``. They are centred and have no unit.
    """

    y: NDArray
    weights: NDArray
    targets: NDArray

    def calibrate(self, outputs: NDArray) -> tuple[NDArray, NDArray]:
        """A and b such that ``outputs @ A + b`` are logits or predictions in the unit of ``y``.

        ``outputs`` are held-out estimates of ``targets``, scaled to a variance of about 1.
        """
        raise NotImplementedError


class ClassCoding(Coding):
    """Classes as the corners of a regular simplex, which takes one column fewer than one-hot.

    ``slope_prior`` is the weight of a penalty -log(slope) in the calibration. It keeps a weak
    decoder from always answering the larger class, but makes it more confident.
    """

    def __init__(
        self, y: NDArray, weights: NDArray, n_classes: int, slope_prior: float = 0.0
    ) -> None:
        self.y, self.weights, self.slope_prior = y, weights, slope_prior
        self._corners = helmert(n_classes).T
        self.targets = self._corners[y] - np.average(self._corners[y], 0, weights)

    def calibrate(self, outputs: NDArray) -> tuple[NDArray, NDArray]:
        slope, biases = _logistic(outputs @ self._corners.T, self.y, self.weights, self.slope_prior)
        return slope * self._corners.T, biases


def _logistic(scores: NDArray, y: NDArray, weights: NDArray, prior: float) -> tuple[float, NDArray]:
    """One positive slope and a bias for each class, by penalised maximum likelihood.

    The biases may differ only about as much as the classes' sizes do: with 16 trials against 14,
    a weak decoder would otherwise always answer the larger class.
    """
    n_trials, n_classes = scores.shape
    counts = np.bincount(y, weights, n_classes) + _EXTRA_COUNT
    spread = np.log(counts).var() + _BIAS_VARIANCE
    # With hard labels, separable classes would get probabilities of 0 and 1.
    wanted = n_trials * np.eye(n_classes)[y] + _SMOOTHING * counts / counts.sum()
    wanted /= n_trials + _SMOOTHING

    def loss(parameters: NDArray) -> tuple[float, NDArray]:
        slope, biases = parameters[0], parameters[1:]
        logs = log_softmax(slope * scores + biases, 1)
        errors = weights[:, None] * (np.exp(logs) - wanted)
        penalty = biases @ biases / spread / 2 - prior * np.log(slope)
        value = -weights @ (wanted * logs).sum(1) + penalty
        gradient = [(errors * scores).sum() - prior / slope], errors.sum(0) + biases / spread
        return value, np.concatenate(gradient)

    bounds = [_SLOPES, *[(None, None)] * n_classes]
    start = np.concatenate([[1.0], np.zeros(n_classes)])
    best = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": _TOLERANCE}).x
    return best[0], best[1:]


class NumberCoding(Coding):
    """Continuous targets, each standardised. A constant one becomes zero."""

    def __init__(self, y: NDArray, weights: NDArray) -> None:
        self.y, self.weights, self._mean = y, weights, np.average(y, 0, weights)
        varies = np.ptp(y, axis=0) > 0
        self._spread = np.average((y - self._mean) ** 2, 0, weights) ** 0.5 * varies
        self.targets = (y - self._mean) / np.where(varies, self._spread, np.inf)

    def slopes(self, outputs: NDArray) -> NDArray:
        """The least-squares factor from each output to its target, or 0 if that is negative."""
        products, squares = self.weights @ (outputs * self.targets), self.weights @ outputs**2
        return products.clip(min=0) / squares.clip(min=_NEGLIGIBLE_SQUARES)

    def calibrate(self, outputs: NDArray) -> tuple[NDArray, NDArray]:
        return np.diag(self.slopes(outputs) * self._spread), self._mean
