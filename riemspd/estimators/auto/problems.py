"""Classification and regression: reading ``y``, and scoring held-out outputs against it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from riemspd.estimators.calibration import ClassCoding, Coding, NumberCoding
from riemspd.estimators.domains import MIN_TRIALS
from riemspd.estimators.targets import read_labels, read_targets, read_weights

_SLOPE_PRIOR = 0.5  # on noise, this gives a slope of about one standard error instead of 0


class Link(NamedTuple):
    """An affine map from the stack's outputs to logits or predictions."""

    matrix: NDArray
    offset: NDArray

    def __call__(self, outputs: NDArray) -> NDArray:
        return outputs @ self.matrix + self.offset


class Problem(Coding):
    """What an automatic estimator is to predict.

    Trials of weight 0 are left out of ``y``, ``weights`` and ``targets``.

    Attributes:
        metric: the name of the score.
        chance: the score of guessing.
        given: the label or target of every trial that ``fit`` was given.
        kept: which of those trials have a positive weight.
    """

    metric: str
    chance: float
    given: NDArray
    kept: NDArray

    def _kept_weights(self, sample_weight: Any, n_trials: int) -> NDArray:
        """Set ``kept``, and return those trials' weights with a mean of 1."""
        weights = read_weights(sample_weight, n_trials).numpy()
        self.kept = weights > 0
        if self.kept.sum() < MIN_TRIALS:
            raise ValueError(
                f"Cannot choose views from {self.kept.sum()} sample(s): the inner folds need at "
                f"least {MIN_TRIALS} trials with a positive weight, and one class is not enough."
            )
        return weights[self.kept] / weights[self.kept].mean()

    def evaluate(self, outputs: NDArray) -> tuple[Link, NDArray, NDArray]:
        """The calibrated link for held-out ``outputs``, and each trial's score and weight.

        The weighted mean of the trials' scores is the ``metric``.
        """
        raise NotImplementedError


class Classification(ClassCoding, Problem):
    """Labels, scored by balanced accuracy."""

    metric = "Balanced accuracy"

    def __init__(self, y: Any, sample_weight: Any, n_trials: int) -> None:
        self.classes, indices = read_labels(y, n_trials)
        weights = self._kept_weights(sample_weight, n_trials)
        super().__init__(indices.numpy()[self.kept], weights, len(self.classes), _SLOPE_PRIOR)
        if (n_present := len(np.unique(self.y))) < 2:
            raise ValueError("Only one class has any sample_weight. Give weight to at least two.")
        self.given, self.chance = self.classes[indices.numpy()], 1 / n_present

    def evaluate(self, outputs: NDArray) -> tuple[Link, NDArray, NDArray]:
        y, weights, link = self.y, self.weights, Link(*self.calibrate(outputs))
        logits = link(outputs)
        # Balanced accuracy counts the classes alike, so their prior probabilities are divided out.
        hits = (logits - np.log(np.average(softmax(logits, 1), 0, weights))).argmax(1) == y
        return link, hits.astype(float), weights / np.bincount(y, weights)[y]


class Regression(NumberCoding, Problem):
    """One or several continuous targets, scored by their mean R²."""

    metric, chance = "R²", 0.0

    def __init__(self, y: Any, sample_weight: Any, n_trials: int) -> None:
        self.given = read_targets(y, n_trials).numpy()
        weights = self._kept_weights(sample_weight, n_trials)
        super().__init__(self.given[self.kept].reshape(len(weights), -1), weights)

    def evaluate(self, outputs: NDArray) -> tuple[Link, NDArray, NDArray]:
        explained = 1 - (self.targets - self.slopes(outputs) * outputs) ** 2
        unexplained = 1 - np.average(explained, 0, self.weights)
        # The total variance is an estimate too. This term has a mean of 0, and carries its error.
        scores = (explained + unexplained * (self.targets**2 - 1)).mean(1)
        return Link(*self.calibrate(outputs)), scores, self.weights
