"""Covariances that see event-related potentials."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from riemspd import linalg, signal
from riemspd.estimators.cleaning import clean, clean_training
from riemspd.estimators.domains import TrialEstimator
from riemspd.estimators.inputs import TrialReader, in_double, open_trials
from riemspd.estimators.layout import Layout
from riemspd.estimators.screen import Screen
from riemspd.estimators.signals import Estimator, estimate
from riemspd.estimators.steps import RelayStep, StackStep, on_device
from riemspd.estimators.targets import read_labels
from riemspd.nn.inputs import check_sizes
from riemspd.signal.series import center

_RANK = 1e-9  # a direction with less of the correlations' largest eigenvalue is rounding noise


class XdawnCovariances(StackStep, RelayStep, TrialEstimator):
    """Covariances of each trial beside the classes' average responses (Barachant 2014).

    A trial's own covariance ignores when its waves occur. Here xDAWN (Rivet et al. 2009) finds, for
    each class, the sources whose average response has most of their power. Those averages are
    stacked on the trial's sources, so the covariance holds how well the two match.
    ``(trials, C, T)`` becomes ``(trials, 2F, 2F)`` for F filters in all, and has no unit.

    Args:
        n_filters: the filters for each class, at most the rank of the signals.
        classes: the labels whose responses to use; by default, all.
        estimator: as for :class:`Covariances`. The default is a fixed share, since OAS takes the
            samples of slow waves for independent ones, and so shrinks too little.
        time_axis, device: as for :class:`Covariances`.

    Attributes:
        classes_: the labels used.
        filters_: ``(F, C)``, class by class; a row times the signals is a source of variance 1.
        patterns_: ``(F, C)``; a row is how that source reaches the sensors.
        evokeds_: ``(F, T)``, each source's average response to its class.
        screen_: as for :class:`TangentSpace`.

    >>> XdawnCovariances(2).fit_transform(np.random.randn(10, 8, 50), [0, 1] * 5).shape
    (10, 8, 8)
    """

    layout_: Layout
    screen_: Screen

    def __init__(
        self,
        n_filters: int = 4,
        *,
        classes: Sequence[Any] | None = None,
        estimator: Estimator = 0.15,
        time_axis: int | None = None,
        device: Any = None,
    ) -> None:
        self.n_filters = n_filters
        self.classes = classes
        self.estimator = estimator
        self.time_axis = time_axis
        self.device = device

    def fit(self, X: Any, y: Any, *, X_target_unlabeled: Any = None) -> Self:
        """Find the filters and the responses. ``X_target_unlabeled`` is for later steps."""
        check_sizes(n_filters=self.n_filters)
        trials = open_trials(X, time_axis=self.time_axis, expect="signals", timed=True, y=y)
        if len(trials.layout.shape) != 1:
            raise ValueError(
                "Expected X without bands. FilterBank(stack=True) makes them channels."
            )
        classes, labels = read_labels(y, len(trials))
        used = classes.tolist() if self.classes is None else list(self.classes)
        if not used or not set(used) <= set(classes.tolist()):
            raise ValueError(f"classes must be some of {classes.tolist()}, got {self.classes!r}.")
        screen, cleaned = clean_training(trials, {})
        total, evokeds = self._moments(cleaned, labels, len(classes))
        evokeds = evokeds[[classes.tolist().index(label) for label in used]]
        whiten = _whitener(total)
        vectors = linalg.eigh(signal.covariance(whiten.T @ evokeds))[1].flip(-1)
        filters = (whiten @ vectors[..., : self.n_filters]).mT
        responses = filters @ evokeds
        # Each source's sign is free: let the peak of its response be positive.
        peaks = responses.take_along_dim(responses.abs().argmax(-1, keepdim=True), -1)
        signs = torch.where(peaks < 0, -1, 1)
        self.filters_ = (signs * filters).flatten(0, 1).numpy()
        self.evokeds_ = (signs * responses).flatten(0, 1).numpy()
        self.patterns_ = self.filters_ @ total.numpy()
        self.classes_, self.layout_, self.screen_ = np.array(used), trials.layout, screen
        self.n_features_in_, self.n_features_out_ = len(total), 2 * len(self.filters_)
        return self

    def transform(self, X: Any) -> NDArray:
        """The covariances of the average responses, in the first F rows, and of the sources."""
        check_is_fitted(self)
        trials = open_trials(
            X, self.layout_, time_axis=self.time_axis, expect="signals", timed=True
        )
        filters, evokeds = torch.from_numpy(self.filters_), torch.from_numpy(self.evokeds_)

        def covariances(x: Tensor) -> Tensor:
            _check_length(x, evokeds.shape[-1])
            x = linalg.widest(on_device(x, self.device))
            sources = linalg.matmul(on_device(filters, x.device), x)
            stacked = torch.cat([on_device(evokeds, x.device).expand_as(sources), sources], 1)
            return in_double(estimate(self.estimator, stacked, None))

        return clean(self.screen_, trials.loaded(), {}, {}).map(covariances).numpy()

    def _moments(
        self, trials: TrialReader, labels: Tensor, n_classes: int
    ) -> tuple[Tensor, Tensor]:
        """The mean covariance and each class's average trial, both without the trials' offsets."""
        scatter: Any = 0
        sums: Any = 0
        for rows, chunk in trials.chunks():
            _check_length(chunk, trials.n_samples)
            x = linalg.widest(on_device(chunk, self.device))
            members = torch.nn.functional.one_hot(labels[rows], n_classes).T.to(x.dtype)
            scatter = scatter + in_double(signal.covariance(x).sum(0))
            sums = sums + in_double(linalg.matmul(members.to(x.device), x.flatten(1)))
        sums = center(sums.view(n_classes, -1, trials.n_samples))
        return scatter / len(trials), sums / labels.bincount()[:, None, None]

    def _patterns(self) -> Tensor:
        """Later steps mix responses with sources, so the patterns are these, strongest first."""
        return torch.tensor(self.patterns_[np.argsort(-self.evokeds_.var(-1))])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _whitener(covariance: Tensor) -> Tensor:
    """The columns W with WᵀCW = I that span the signals, whatever each channel's gain."""
    variances = linalg.diagonal(covariance)
    gains = torch.where(variances > 0, variances.rsqrt(), 0)
    values, vectors = linalg.eigh(linalg.sym(covariance * gains.outer(gains)))
    kept = values > _RANK * values[-1]
    return gains[:, None] * vectors[:, kept] * values[kept].rsqrt()


def _check_length(x: Tensor, n_samples: int) -> None:
    if x.shape[-1] != n_samples:
        raise ValueError(
            f"X has trials of {x.shape[-1]} samples, but the responses have {n_samples}. Cut all "
            "trials to the same times around the event."
        )
