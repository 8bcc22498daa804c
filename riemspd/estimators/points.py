"""What the estimators of matrices share: reading them into a frame, with or without domains."""

from collections.abc import Callable
from typing import Any, Self

import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from riemspd.estimators.domains import DomainEstimator, Groups, TrialEstimator, accompanied
from riemspd.estimators.frame import Frame, Scale
from riemspd.estimators.inputs import Trials, open_trials
from riemspd.estimators.steps import Step, on_device
from riemspd.estimators.targets import read_weights
from riemspd.manifolds import MetricLike, as_manifold


class PointEstimator(TrialEstimator):
    """An estimator of points on a manifold, ``(trials, [bands,] n, p)``.

    A subclass defines ``_learn``, and uses ``_apply`` after ``fit``.
    """

    metric: MetricLike | None
    device: Any
    scale: Scale = "auto"
    _rescale = False
    _checks_unit = True

    def _learn(self, frame: Frame, x: Tensor, y: Any, weights: Tensor) -> dict[str, Any]:
        """The fitted attributes, from the training points in the frame."""
        raise NotImplementedError

    def _fit(self, trials: Trials, y: Any, sample_weight: Any, groups: Groups) -> Tensor:
        """Set the fitted attributes, all or none, and return the training points in the frame."""
        frame = Frame(as_manifold("AIRM" if self.metric is None else self.metric), trials)
        x = on_device(trials.take(), self.device)
        weights = read_weights(sample_weight, len(x)).to(x.dtype.to_real()).to(x.device)
        with frame.explaining(trials):
            x = frame.measure(x, weights, self.scale, self._checks_unit and not groups)
            if groups:
                x = frame.measure_domains(x, groups, weights, self._rescale)
            learned = self._learn(frame, x, y, weights)
        for name, value in learned.items():
            setattr(self, name, value)
        self.frame_, self.n_features_in_ = frame, trials.layout.shape[0]
        return x

    def _open(self, X: Any) -> Trials:
        if "frame_" not in vars(self):  # check_is_fitted takes as long as a small prediction
            check_is_fitted(self)
        return open_trials(X, self.frame_.layout, expect="points")

    def _apply(self, function: Callable[[Tensor], Tensor], X: Any) -> NDArray:
        """``function`` of X in the frame."""
        trials = self._open(X)
        return self.frame_.apply(function, trials, {}, self.device).numpy()


class RecenteringEstimator(Step, PointEstimator, DomainEstimator):
    """A transformer of points that moves each domain's mean to the identity first.

    A subclass also defines ``_features``.
    """

    __metadata_request__transform = {"domains": True}

    def _features(self, x: Tensor) -> Tensor:
        """The output for points in the frame."""
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        domains: Any = None,
        subjects: Any = None,
        X_target_unlabeled: Any = None,
    ) -> Self:
        """Learn from the points X.

        Args:
            X: ``(trials, [bands,] n, p)``.
            y: the labels or targets.
            sample_weight: how much each trial counts.
            domains: any label, such as a subject or a session, for each trial.
            subjects: MOABB's name for ``domains``. They count if the estimator is ``transductive``
                or there are target trials.
            X_target_unlabeled: trials of the domain to come, for :meth:`adapt`.
        """
        self._fit_domains(X, y, sample_weight, domains, subjects, X_target_unlabeled)
        return self

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        domains: Any = None,
        subjects: Any = None,
        X_target_unlabeled: Any = None,
    ) -> NDArray:
        """``fit``, then ``transform`` with the same domains."""
        if len(open_trials(X, expect="points")) == 1:
            raise ValueError(
                "X holds 1 sample, which would be its own reference. Fit on several matrices, and "
                "then call transform on this one."
            )
        x = self._fit_domains(X, y, sample_weight, domains, subjects, X_target_unlabeled)
        output = self._features(x).numpy(force=True)
        return accompanied(output, X, X_target_unlabeled, self.transform)

    def transform(self, X: Any, *, domains: Any = None) -> NDArray:
        """The output for each trial, whose domain ``domains`` names if ``fit`` was given any."""
        return self._transformed(X, domains)

    def _transformed(self, X: Any, domains: Any) -> NDArray:
        trials = self._open(X)
        groups = self._groups(len(trials), domains)
        return self.frame_.apply(self._features, trials, groups, self.device).numpy()

    def _fit_domains(
        self, X: Any, y: Any, sample_weight: Any, domains: Any, subjects: Any, target: Any
    ) -> Tensor:
        trials = open_trials(X, expect="points")
        groups = self._training_groups(len(trials), y, sample_weight, domains, subjects, target)
        x = self._fit(trials, y, sample_weight, groups)
        self._keep_domains(groups, X, target)
        return x

    def _adapt(self, trials: Trials, groups: Groups, memory: int | None) -> None:
        frame = self.frame_
        with frame.explaining(trials):
            frame.statistics.adapt(frame.read(trials, self.device), groups, memory)

    def _restored(self, x: Tensor, domains: Any) -> NDArray:
        """Points of the frame back in their domains, or else in the unnamed or a typical one."""
        named = domains is not None or None in self.domains_
        return self.frame_.restored(x, self._groups(len(x), domains) if named else {}).numpy()


def squared_distances(frame: Frame, centers: Tensor, x: Tensor) -> Tensor:
    """From each trial to the ``centers`` ``(K, 1, ...)``, summed over bands: ``(trials, K)``."""
    squares = frame.manifold.dist2(centers, x)
    return (squares if squares.ndim == 2 else squares.sum(-1)).T


def class_centers(
    x: Tensor,
    labels: Tensor,
    classes: NDArray,
    weights: Tensor,
    center: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """``center(points, weights)`` of each class, stacked."""
    centers = []
    for index, label in enumerate(classes.tolist()):
        rows = (labels == index).nonzero()[:, 0].to(x.device)
        if not weights[rows].any():
            raise ValueError(
                f"Every sample_weight of class {label!r} is zero. Drop it, or give it weight."
            )
        centers.append(center(x[rows], weights[rows]))
    return torch.stack(centers)
