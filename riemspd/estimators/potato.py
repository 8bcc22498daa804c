"""The detection of artefacts."""

import math
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd.estimators.cleaning import already_warned, filled, fit_screen
from riemspd.estimators.coordinates import Coordinates, Scale
from riemspd.estimators.domains import Groups
from riemspd.estimators.inputs import TrialReader, in_double, open_trials
from riemspd.estimators.points import PointEstimator, squared_distances
from riemspd.estimators.screen import Screen, incomplete
from riemspd.estimators.steps import Step
from riemspd.manifolds import Manifold, MetricLike
from riemspd.nn.inputs import check_range
from riemspd.stats.domains import thinned
from riemspd.stats.moments import MIN_TRIALS

_SAMPLE = 96  # trials that give a first centre to a tenth of their spread
_CLEAN = 0.6  # the share of the trials that is taken to be clean, just under two thirds
_MARGIN = 1.0  # z-scores beyond the threshold: the ordinary tail must not count as a group apart
_NEAREST = 0.1  # the share of the trials nearest the centre, whose logarithms would add spread


class Potato(Step, PointEstimator):
    """Detect artefacts as trials far from the mean of the clean ones (Barachant et al. 2013).

    A trial's z-score is that of the logarithm of its distance to the mean. ``fit`` drops the trials
    above the threshold and measures again, until none is left to drop. Many artefacts would hide
    each other by inflating the spread, so it first drops any group, of up to 40% of the trials,
    that stands apart from the rest. A trial with a dead channel has an infinite z-score. X is
    ``(trials, [bands,] C, C)``.

    Args:
        metric: a metric of :class:`riemspd.SPD`, or any manifold.
        threshold: the z-score from which a trial is an artefact.
        scale, device: as for :class:`TangentSpace`.

    Attributes:
        covmean_: the mean of the clean training trials.
        mean_, std_: the mean and standard deviation of their log distances.
        scale_, screen_: as for :class:`TangentSpace`.

    >>> Potato().fit([[[1.0]], [[2.0]], [[3.0]], [[5.0]]]).predict([[[4.0]], [[1e9]]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        metric: MetricLike = "AIRM",
        *,
        threshold: float = 3.0,
        scale: Scale = "auto",
        device: Any = None,
    ) -> None:
        self.metric = metric
        self.threshold = threshold
        self.scale = scale
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clean trials, their mean and their spread. ``y`` is ignored."""
        check_range("threshold", self.threshold, low=1)
        self._fit(open_trials(X, expect="points"), None, None, {})
        return self

    def score_samples(self, X: Any) -> NDArray:
        """Minus the z-scores, ``(trials,)``: as in scikit-learn, lower is more abnormal."""

        def z_scores(x: Tensor) -> Tensor:
            center = self.coordinates_.imported(self.covmean_[None, None], x)
            return (_log_distances(self.coordinates_.manifold, center, x) - self.mean_) / self.std_

        trials = self._open(X)
        findings = self.screen_ and self.screen_.inspect(trials.variances(), {}, {})
        with already_warned():
            scores = -self._apply(z_scores, trials, {})
        if findings:
            scores[incomplete(findings.missing)] = -np.inf
        return scores

    def transform(self, X: Any) -> NDArray:
        """The z-scores, ``(trials,)``."""
        return -self.score_samples(X)

    def predict(self, X: Any) -> NDArray:
        """True for each clean trial, so that ``X[potato.predict(X)]`` drops the artefacts."""
        return -self.score_samples(X) < self.threshold

    def fit_predict(self, X: Any, y: Any = None) -> NDArray:
        """``fit``, then ``predict``."""
        return self.fit(X).predict(X)

    def _clean_training(
        self, trials: TrialReader, groups: Groups, counted: Tensor, manifold: Manifold
    ) -> tuple[Screen, TrialReader]:
        # A trial of another size is what it is to find, so no unit is refused.
        screen, (missing, _) = fit_screen(trials, groups, one_unit=False)
        if missing.any():
            complete = np.flatnonzero(~incomplete(missing))
            if len(complete) < MIN_TRIALS:
                raise ValueError(
                    f"Only {len(complete)} trial(s) have no dead channel. Drop the channels that "
                    "are often dead."
                )
            trials = trials.subset(torch.from_numpy(complete))
        return screen, filled(screen, trials, None, groups, {})

    def _learn(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> dict[str, Any]:
        x = x[_core(coordinates.manifold, x, self.threshold + _MARGIN).to(x.device)]
        while True:
            center = coordinates.manifold.mean(x)
            logs = in_double(_log_distances(coordinates.manifold, center[None, None], x))
            apart = logs[logs > -math.inf]
            std, mean = map(float, torch.std_mean(apart, correction=0)) if len(apart) else (0, 0)
            if not std > 0:
                raise ValueError(
                    f"The {len(x)} sample(s) are all as far from their mean, so they have no "
                    "spread. Fit on more trials, or raise the threshold."
                )
            clean = (logs - mean) / std < self.threshold
            if clean.all():
                learned = {"covmean_": coordinates.export(center), "mean_": mean, "std_": std}
                return learned | {"n_features_out_": 1}
            x = x[clean.to(x.device)]


def _log_distances(manifold: Manifold, center: Tensor, x: Tensor) -> Tensor:
    return squared_distances(manifold, center, x)[:, 0].log() / 2


def _core(manifold: Manifold, x: Tensor, threshold: float) -> Tensor:
    """The indices of the trials, without the largest group that stands apart from the nearer ones.

    As in Rosner's (1983) test for many outliers, each trial is compared only with those that are
    nearer to a robust centre, so those beyond it cannot hide it.
    """
    some = x[torch.from_numpy(thinned(len(x), _SAMPLE)).to(x.device)]
    rough = _log_distances(manifold, manifold.mean(some, n_iter=2)[None, None], some)
    center = manifold.mean(some[rough.argsort()[: math.ceil(_CLEAN * len(some))]], n_iter=2)
    logs, order = in_double(_log_distances(manifold, center[None, None], x)).sort()
    logs = logs.clamp(min=logs[int(_NEAREST * len(logs))])
    counts = torch.arange(1, len(x), device=logs.device)
    means = logs.cumsum(0)[:-1] / counts
    spreads = (logs.square().cumsum(0)[:-1] / counts - means.square()).sqrt()
    # The spread of few trials is uncertain, so the limit widens as Student's t does.
    apart = logs[1:] - means > threshold * spreads * (1 + threshold**2 / counts)
    first = (apart & (counts >= max(_CLEAN * len(x), 2 * MIN_TRIALS)) & (spreads > 0)).nonzero()
    return order[: int(first[0]) + 1 if len(first) else None].sort().values
