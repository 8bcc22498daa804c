"""Labels and targets: how the ridges see them, and how the stack's outputs become answers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from riemspd.estimators.domains import MIN_TRIALS
from riemspd.estimators.targets import read_labels, read_targets, read_weights


class Link(NamedTuple):
    """An affine map from the stack's outputs to logits or predictions."""

    matrix: NDArray
    offset: NDArray

    def __call__(self, outputs: NDArray) -> NDArray:
        return outputs @ self.matrix + self.offset


class Problem:
    """What is to be predicted. But for ``given`` and ``kept``, all is of the trials with weight."""

    metric: str
    chance: float
    given: NDArray
    targets: NDArray  # centred, (trials, outputs)
    strata: NDArray  # what every inner fold should have a share of

    def __init__(self, sample_weight: Any, n_trials: int) -> None:
        weights = read_weights(sample_weight, n_trials).numpy()
        self.kept = weights > 0
        if self.kept.sum() < MIN_TRIALS:
            raise ValueError(
                f"Cannot choose views from {self.kept.sum()} sample(s): the inner folds need at "
                f"least {MIN_TRIALS} trials with a positive weight, and one class is not enough."
            )
        self.weights = weights[self.kept] / weights[self.kept].mean()

    def calibrate(self, outputs: NDArray) -> tuple[Link, NDArray, NDArray]:
        """The link for held-out ``outputs``, and terms and weights whose mean is the score."""
        raise NotImplementedError


class Classification(Problem):
    """Classes, as the corners of a regular simplex."""

    metric = "Balanced accuracy"

    def __init__(self, y: Any, sample_weight: Any, n_trials: int) -> None:
        self.classes, indices = read_labels(y, n_trials)
        super().__init__(sample_weight, n_trials)
        self.given = self.classes[indices.numpy()]
        self.strata = indices.numpy()[self.kept]
        if (n_present := len(np.unique(self.strata))) < 2:
            raise ValueError("Only one class has any sample_weight. Give weight to at least two.")
        self.chance, self._coding = 1 / n_present, helmert(len(self.classes))
        corners = self._coding.T[self.strata]
        self.targets = corners - np.average(corners, 0, self.weights)

    def calibrate(self, outputs: NDArray) -> tuple[Link, NDArray, NDArray]:
        y, weights = self.strata, self.weights
        slope, biases = _logistic(outputs @ self._coding, y, weights)
        link = Link(slope * self._coding, biases)
        logits = link(outputs)
        hits = (logits - np.log(np.average(softmax(logits, 1), 0, weights))).argmax(1) == y
        return link, hits.astype(float), weights / np.bincount(y, weights)[y]


def _logistic(scores: NDArray, y: NDArray, weights: NDArray) -> tuple[float, NDArray]:
    """One positive slope and a bias for each class, by penalised maximum likelihood.

    The biases may differ only about as much as the classes' sizes do: with 16 trials against 14,
    a weak decoder would otherwise always answer the larger class.
    """
    n_trials, n_classes = scores.shape
    counts = np.bincount(y, weights, n_classes) + 0.5
    spread = np.log(counts).var() + 0.01
    # As in Platt's method, softened labels keep separable classes from getting certainty.
    wanted = (n_trials * np.eye(n_classes)[y] + 2 * counts / counts.sum()) / (n_trials + 2)

    def loss(parameters: NDArray) -> tuple[float, NDArray]:
        slope, biases = parameters[0], parameters[1:]
        logs = log_softmax(slope * scores + biases, 1)
        errors = weights[:, None] * (np.exp(logs) - wanted)
        value = -weights @ (wanted * logs).sum(1) + (biases @ biases / spread - np.log(slope)) / 2
        gradient = [(errors * scores).sum() - 0.5 / slope], errors.sum(0) + biases / spread
        return value, np.concatenate(gradient)

    bounds = [(1e-4, 100), *[(None, None)] * n_classes]
    start = np.concatenate([[1.0], np.zeros(n_classes)])
    best = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-13}).x
    return best[0], best[1:]


class Regression(Problem):
    """One or several targets, each standardised."""

    metric, chance = "R²", 0.0

    def __init__(self, y: Any, sample_weight: Any, n_trials: int) -> None:
        self.given = read_targets(y, n_trials).numpy()
        super().__init__(sample_weight, n_trials)
        values = self.given[self.kept].reshape(len(self.weights), -1)
        self._mean = np.average(values, 0, self.weights)
        varies = np.ptp(values, axis=0) > 0
        self._spread = np.average((values - self._mean) ** 2, 0, self.weights) ** 0.5 * varies
        self.targets = (values - self._mean) / np.where(varies, self._spread, np.inf)
        # Few strata: each boundary between them parts neighbouring trials.
        self.strata = np.digitize(values[:, 0], np.quantile(values[:, 0], [1 / 3, 2 / 3]))

    def calibrate(self, outputs: NDArray) -> tuple[Link, NDArray, NDArray]:
        products, squares = self.weights @ (outputs * self.targets), self.weights @ outputs**2
        slopes = products.clip(min=0) / squares.clip(min=1e-12)
        explained = 1 - (self.targets - slopes * outputs) ** 2
        unexplained = 1 - np.average(explained, 0, self.weights)
        # The total variance is an estimate too, and this term carries its error.
        terms = (explained + unexplained * (self.targets**2 - 1)).mean(1)
        return Link(np.diag(slopes * self._spread), self._mean), terms, self.weights
