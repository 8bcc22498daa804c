"""What the estimators of matrices share: screening, scaling and recentring their input."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from riemspd import checks
from riemspd.estimators.cleaning import clean, clean_training
from riemspd.estimators.coordinates import Coordinates, Scale, check_scale, divisors
from riemspd.estimators.domains import DomainEstimator, Groups, TrialEstimator, accompanied
from riemspd.estimators.inputs import TrialReader, open_trials
from riemspd.estimators.layout import Layout
from riemspd.estimators.screen import Screen
from riemspd.estimators.steps import Step, on_device
from riemspd.estimators.targets import read_weights
from riemspd.manifolds import Correlation, Manifold, MetricLike, as_manifold
from riemspd.signal.series import check_finite
from riemspd.stats.domains import DomainStatistics
from riemspd.stats.spaces import Frechet


class PointEstimator(TrialEstimator):
    """An estimator of points on a manifold, ``(trials, [bands,] n, p)``.

    A subclass defines ``_learn``, and uses ``_apply`` after ``fit``.
    """

    metric: MetricLike | None
    device: Any
    scale: Scale = "auto"
    _rescale = False

    layout_: Layout
    screen_: Screen | None  # None where the points' rows are not channels
    coordinates_: Coordinates

    @property
    def scale_(self) -> NDArray:
        """What each channel is divided by, ``([bands,] C)``."""
        return self.coordinates_.scale

    def _learn(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> dict[str, Any]:
        """The fitted attributes, from the training points in these coordinates."""
        raise NotImplementedError

    def _fit(self, trials: TrialReader, y: Any, sample_weight: Any, groups: Groups) -> Tensor:
        """Set the fitted attributes, all or none, and return the points as ``_learn`` got them."""
        manifold = as_manifold("AIRM" if self.metric is None else self.metric)
        counted, layout = read_weights(sample_weight, len(trials)) > 0, trials.layout
        check_scale(self.scale)
        if groups and not manifold.can_translate:
            raise ValueError(f"Points of the {manifold} cannot be recentred. Leave domains out.")
        screen, scale, given = None, np.ones(layout.shape), trials
        with _naming_faults(manifold, lambda: trials):
            manifold.dimension((layout.shape[-1], trials.n_samples))  # refuses signals
            if manifold.has_unit or isinstance(manifold, Correlation):
                screen, trials = self._clean_training(trials, groups, counted, manifold)
                scale = divisors(manifold, screen.amplitudes, self.scale)
            x = on_device(_on_manifold(manifold, given, trials).take(), self.device)
            coordinates = Coordinates(manifold, x.shape[-1], x.is_complex(), scale)
            weights = read_weights(sample_weight, len(x)).to(x.dtype.to_real()).to(x.device)
            x = coordinates.scaled(x)
            if groups:
                space = Frechet(dispersion=self._rescale, manifold=manifold)
                shares = None if sample_weight is None else weights
                coordinates.statistics = DomainStatistics.fit(space, x, groups, shares)
                x = coordinates.recentered(x, groups)
            learned = self._learn(coordinates, x, y, weights)
        for name, value in learned.items():
            setattr(self, name, value)
        self.layout_, self.screen_, self.coordinates_ = layout, screen, coordinates
        self.n_features_in_ = layout.shape[0]
        return x

    def _clean_training(
        self, trials: TrialReader, groups: Groups, counted: Tensor, manifold: Manifold
    ) -> tuple[Screen, TrialReader]:
        one_unit = manifold.has_unit and (self.scale == "auto" or bool(groups))
        return clean_training(trials, groups, counted, one_unit=one_unit)

    def _open(self, X: Any) -> TrialReader:
        if "coordinates_" not in vars(self):  # check_is_fitted takes as long as a small prediction
            check_is_fitted(self)
        return open_trials(X, self.layout_, expect="points")

    def _cleaned(self, trials: TrialReader, groups: Groups, adapting: bool = False) -> TrialReader:
        coordinates = self.coordinates_
        if self.screen_ is None or trials.n_samples != coordinates.n_columns:
            return trials
        cleaned = clean(self.screen_, trials, groups, coordinates.stored_means(groups), adapting)
        return _on_manifold(coordinates.manifold, trials, cleaned)

    def _apply(
        self, function: Callable[[Tensor], Tensor], trials: TrialReader, groups: Groups
    ) -> NDArray:
        """``function`` of the trials in the estimator's coordinates."""
        coordinates = self.coordinates_
        with _naming_faults(coordinates.manifold, lambda: trials):
            trials = self._cleaned(trials, groups)
            if coordinates.statistics is None:
                return trials.map(
                    lambda x: function(coordinates.scaled(on_device(x, self.device)))
                ).numpy()
            x = coordinates.scaled(on_device(trials.take(), self.device))
            return function(coordinates.recentered(x, groups)).numpy(force=True)


def _on_manifold(manifold: Manifold, given: TrialReader, cleaned: TrialReader) -> TrialReader:
    """Filling in a correlation matrix gives a covariance, whose diagonal must be 1 again."""
    if manifold.has_unit or cleaned is given:
        return cleaned
    return cleaned.then(lambda x, index: manifold.projx(x))


def _naming_faults(manifold: Manifold, trials: Callable[[], TrialReader]) -> checks.explaining:
    """A block whose failures name a bad point by its index in X, not in its class or domain."""

    def blame(error: Exception) -> Exception:
        x = trials().take()
        try:
            check_finite(x.sum(-1))
            if "another unit" not in str(error):
                manifold.check(x, "X")
        except ValueError as cause:
            if manifold.has_unit and x.isfinite().all():
                cause.add_note(
                    "Put Covariances() before this step: it takes signals, and its shrinkage "
                    "suits average-referenced ones."
                )
            return cause
        return error

    return checks.explaining(blame)


class RecenteringEstimator(Step, PointEstimator, DomainEstimator):
    """A transformer of points that moves each domain's mean to the identity first.

    A subclass also defines ``_features``.
    """

    __metadata_request__transform = {"domains": True}

    def _features(self, x: Tensor) -> Tensor:
        """The output for points in the estimator's coordinates."""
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
        return self._apply(self._features, trials, groups)

    def _fit_domains(
        self, X: Any, y: Any, sample_weight: Any, domains: Any, subjects: Any, target: Any
    ) -> Tensor:
        trials = open_trials(X, expect="points")
        groups = self._training_groups(len(trials), y, sample_weight, domains, subjects, target)
        x = self._fit(trials, y, sample_weight, groups)
        self._keep_domains(groups, X, target)
        return x

    def _adapt(self, trials: TrialReader, groups: Groups, memory: int | None) -> None:
        coordinates = self.coordinates_
        with _naming_faults(coordinates.manifold, lambda: trials):
            trials = self._cleaned(trials, groups, adapting=True)
            x = coordinates.scaled(on_device(trials.take(), self.device))
            self.coordinates_ = coordinates.adapted(x, groups, memory)

    def _restored(self, x: Tensor, domains: Any) -> NDArray:
        """Points back in their domains, or else in the unnamed or a typical one."""
        named = domains is not None or None in self.domains_
        return self.coordinates_.restored(x, self._groups(len(x), domains) if named else {}).numpy()


def squared_distances(manifold: Manifold, centers: Tensor, x: Tensor) -> Tensor:
    """From each trial to the ``centers`` ``(K, 1, ...)``, summed over bands: ``(trials, K)``."""
    squares = manifold.dist2(centers, x)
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
