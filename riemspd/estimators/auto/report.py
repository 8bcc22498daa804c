"""The report of an automatic estimator: its cross-validated score, and each view's part."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riemspd.estimators.auto.stack import Stack

_MARGIN = 2  # standard errors by which a score must exceed chance, as in a test at about 5%
_NEGLIGIBLE = 1e-12  # the views' shares add up to 1, or to less than this if none has any output


class ViewScore(NamedTuple):
    """How much a view counted, from 0 to 1, and its own held-out correlation with the label."""

    share: float
    correlation: float


class Report(NamedTuple):
    """The inner estimate of the score, and the views, those that counted most first."""

    metric: str
    score: float
    error: float
    chance: float
    by_groups: bool
    views: dict[str, ViewScore]

    @property
    def above_chance(self) -> bool:
        """Whether the score is over two standard errors above chance."""
        return self.score > self.chance + _MARGIN * self.error

    @property
    def verdict(self) -> str:
        """The estimate in one line."""
        return (
            f"{self.metric} {self.score:.2f} ± {self.error:.2f} on held-out "
            f"{'groups' if self.by_groups else 'trials'}: "
            f"{'above' if self.above_chance else 'not above'} chance ({self.chance:.2f})"
        )

    def __str__(self) -> str:
        width = max(map(len, self.views))
        rows = [
            f"{name:{width}}  {share:5.0%}  {correlation:5.2f}"
            for name, (share, correlation) in self.views.items()
        ]
        return "\n".join([self.verdict, f"{'view':{width}}  share  alone", *rows])


def view_scores(names: list[str], stack: Stack) -> dict[str, ViewScore]:
    """Each view's total share and best correlation, over its regressions of each penalty."""
    shares = stack.shares.reshape(len(names), -1).sum(1).clip(min=0)
    alone = stack.correlations.reshape(len(names), -1).max(1)
    scores = map(ViewScore, (shares / max(shares.sum(), _NEGLIGIBLE)).tolist(), alone.tolist())
    return dict(sorted(zip(names, scores, strict=True), key=lambda item: item[1], reverse=True))


def mean_and_error(terms: NDArray, weights: NDArray, groups: list[NDArray]) -> tuple[float, float]:
    """The weighted mean of the trials' scores, and its standard error over trials or groups.

    The variance over trials is doubled, because cross-validated scores are not independent: of any
    two trials in different folds, each helps to predict the other.
    """
    mean = np.average(terms, weights=weights)
    deviations = (terms - mean) * weights / weights.sum()
    between = sum(deviations[rows].sum() ** 2 for rows in groups)
    between *= len(groups) / max(len(groups) - 1, 1)
    # The second term keeps the error above zero when a few trials are all right.
    within = deviations @ deviations + len(terms) ** -2
    return float(mean), float(max(2 * within, between) ** 0.5)
