"""Subjects and sessions: their labels, their routing, and adaptation to new ones."""

import datetime
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from riemspd.estimators.cleaning import among
from riemspd.estimators.inputs import TrialReader
from riemspd.estimators.targets import as_array, per_trial, read_weights
from riemspd.stats.moments import MIN_TRIALS, check_memory

#: The indices of each domain's trials, by its label. Empty without domains. The label None is the
#: domain of calls that name none.
Groups = dict[Hashable, Tensor]

_CONFOUNDED = 0.9  # a share of y's variance between domains that leaves next to nothing to decode
_TRAINING = "training"  # the label of training trials that were given none

# One for each estimator that is adapting, kept here since a lock cannot be copied or pickled.
_locks: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def ignoring_default_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Labels, indices and answers belong on the host, wherever torch would put a new tensor."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.empty(0).is_cpu:  # a tenth of the time of get_default_device
            return function(*args, **kwargs)
        with torch.device("cpu"):
            return function(*args, **kwargs)

    return wrapper


class TrialEstimator(BaseEstimator):
    """An estimator whose input has three or more dimensions."""

    def __init_subclass__(cls, **options: Any) -> None:
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method) and not name.startswith("_"):
                setattr(cls, name, ignoring_default_device(method))
        super().__init_subclass__(**options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags


class DomainEstimator(TrialEstimator):
    """An estimator that takes ``domains``, and asks scikit-learn's metadata routing for them.

    A subclass has the argument ``transductive`` and defines ``_open`` and ``_adapt``. Its ``fit``
    starts with ``_training_groups`` and ends with ``_keep_domains``; later calls use ``_groups``.
    """

    __metadata_request__fit = {"domains": True, "subjects": True, "X_target_unlabeled": True}

    transductive: bool
    domains_: list[Hashable]

    def adapt(self, X: Any, *, domains: Any = None, memory: int | None = None) -> Self:
        """Add unlabelled trials, even a single one, to the stored statistics of their domains.

        Args:
            X: the trials.
            domains: a label for each trial. Without it, they belong to the domain of later calls
                that name none.
            memory: about how many of a domain's latest trials count. By default, all do.
        """
        check_is_fitted(self)
        check_memory(memory)
        self._check_adaptive()
        trials = self._open(X)
        groups = read_domains(domains, len(trials), self.domains_)
        if len(trials):
            with self._all_or_nothing():
                self._adapt(trials, groups, memory)
                self.domains_ = self.domains_ + [d for d in groups if d not in self.domains_]
        return self

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A block that no other thread adapts in, and whose failure restores the attributes."""
        with _locks.get(self) or _locks.setdefault(self, threading.RLock()):
            before = vars(self).copy()
            try:
                yield
            except BaseException:
                self.__dict__.update(before)
                raise

    def _open(self, X: Any) -> TrialReader:
        """X, read as the training trials were."""
        raise NotImplementedError

    def _adapt(self, trials: TrialReader, groups: Groups, memory: int | None) -> None:
        """Replace the attributes that hold these domains' statistics."""
        raise NotImplementedError

    def _training_groups(
        self, n_trials: int, y: Any, weights: Any, domains: Any, subjects: Any, target: Any
    ) -> Groups:
        """The training domains. MOABB's ``subjects`` count only where new ones can be adapted."""
        adaptive = self.transductive or target is not None
        if domains is None and not adaptive:
            return {}
        domains = subjects if domains is None else domains
        if domains is None:
            return {_TRAINING: torch.arange(n_trials)}
        groups = read_domains(domains, n_trials)
        _check_enough(groups, (), "Drop it, or join it to another.")
        if y is not None and len(y := as_array(y)) == n_trials:
            kept = read_weights(weights, n_trials) > 0
            _check_effect(among(groups, kept), y[kept.numpy()])
        return groups

    def _keep_domains(self, groups: Groups, X: Any, target: Any) -> None:
        """End ``fit``: note the training domains, and adapt to MOABB's ``X_target_unlabeled``."""
        self.domains_ = list(groups)
        if target is not None:
            with_target(X, target, self.adapt)

    def _groups(self, n_trials: int, domains: Any) -> Groups:
        """The domains of a call after ``fit``."""
        if domains is not None:
            self._check_adaptive()
            groups = read_domains(domains, n_trials, self.domains_)
            _check_enough(
                groups, self.domains_, "Pass its trials in one call, or store them with adapt."
            )
            return groups
        if not self.domains_:
            return {}
        if not (self.transductive or None in self.domains_):
            raise ValueError(
                "The estimator was fitted with domains, so it needs them here too. Pass domains=, "
                "one label for each trial, or set transductive=True. In a Pipeline or a "
                "cross-validation, first call sklearn.set_config(enable_metadata_routing=True), "
                "and score with riemspd.estimators.scorer."
            )
        return read_domains(None, n_trials)

    def _check_adaptive(self) -> None:
        if not self.domains_:
            raise ValueError(
                "The estimator was fitted without domains, so it cannot adapt to them. Pass "
                "domains= to fit as well, even if all its trials share one label, or set "
                "transductive=True."
            )


class DomainClassifier(ClassifierMixin, DomainEstimator):
    """Predictions and scores from a subclass's ``predict_proba``."""

    __metadata_request__predict = {"domains": True}
    __metadata_request__predict_proba = {"domains": True}
    __metadata_request__score = {"domains": True}

    def predict(self, X: Any, *, domains: Any = None) -> Any:
        """The most probable class of each trial."""
        best = self.predict_proba(X, domains=domains).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, *, sample_weight: Any = None, domains: Any = None) -> float:
        """The accuracy of :meth:`predict`."""
        return accuracy_score(y, self.predict(X, domains=domains), sample_weight=sample_weight)


class DomainRegressor(RegressorMixin, DomainEstimator):
    """Scores from a subclass's ``predict``."""

    __metadata_request__predict = {"domains": True}
    __metadata_request__score = {"domains": True}

    def score(self, X: Any, y: Any, *, sample_weight: Any = None, domains: Any = None) -> float:
        """The R² of :meth:`predict`."""
        return r2_score(y, self.predict(X, domains=domains), sample_weight=sample_weight)


class _Accompanied(np.ndarray):
    """A step's output in ``fit``, with the unlabelled target trials after the same step.

    A pipeline hands each step ``X_target_unlabeled`` as it was before the first, unfiltered say.
    """

    target: Any = None

    def __reduce__(self) -> tuple:
        """A pipeline with a ``memory`` pickles each step's output, and the target must survive."""
        return _with_target, (np.asarray(self), self.target)


def _with_target(output: NDArray, target: Any) -> NDArray:
    carrier = np.asarray(output).view(_Accompanied)
    carrier.target = target
    return carrier


def accompanied(output: NDArray, X: Any, target: Any, transform: Any) -> NDArray:
    """The ``output`` of ``fit_transform(X)``, which takes the transformed target along."""
    return output if target is None else _with_target(output, with_target(X, target, transform))


def with_target(X: Any, target: Any, function: Any) -> Any:
    """``function`` of the target trials, as the steps that made X have left them."""
    try:
        return function(X.target if isinstance(X, _Accompanied) else target)
    except ValueError as error:
        error.add_note(
            "This is about X_target_unlabeled. After steps from other libraries, build the "
            'Pipeline with transform_input=["X_target_unlabeled"].'
        )
        raise


def read_domains(domains: Any, n_trials: int, known: Collection[Hashable] = ()) -> Groups:
    """Group trials by their labels, none of which may be a ``known`` one in another type."""
    if domains is None:
        return {None: torch.arange(n_trials)} if n_trials else {}
    if isinstance(domains, list) and domains and isinstance(domains[0], tuple):
        domains = np.fromiter(domains, object)
    trials: dict[Hashable, list[int]] = {}
    labels = per_trial(domains, n_trials, "domains")
    for trial, label in enumerate(labels.tolist() if labels.dtype.kind not in "mM" else labels):
        same = label == label  # false for NaN, and neither true nor false for pandas' NA
        if label is None or not (isinstance(same, bool | np.bool_) and same):
            raise ValueError(f"domains[{trial}] is {label}. Give every trial a domain.")
        trials.setdefault(label if type(label) in (int, str) else _plain(label), []).append(trial)
    if new := [label for label in trials if label not in known]:
        spellings = {_spelling(label): label for label in known}
        for label in new:
            if (other := spellings.setdefault(_spelling(label), label)) != label:
                raise ValueError(
                    f"Domain {label!r} would count as another than {other!r}. Give the labels one "
                    "type throughout."
                )
    return {label: torch.from_numpy(np.array(members)) for label, members in trials.items()}


def domain_ids(groups: Groups, labels: Collection[Hashable]) -> Tensor:
    """Each trial's domain as its place among ``labels``."""
    ids = torch.empty(sum(map(len, groups.values())), dtype=torch.int64)
    for place, label in enumerate(labels):
        if label in groups:
            ids[groups[label]] = place
    return ids


def _plain(label: Any) -> Hashable:
    """A time in one form, whatever its resolution or its library. Midnight counts as that day."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    if isinstance(label, np.datetime64 | np.timedelta64):
        label = label.astype(f"{label.dtype.char}8[us]").item()
    if isinstance(label, datetime.timedelta):
        return datetime.timedelta(label.days, label.seconds, label.microseconds)
    if isinstance(label, datetime.datetime):
        if label.tzinfo is not None:
            label = label.astimezone(datetime.UTC)
        day, time = label.date(), label.time()
        return day if time == datetime.time() else datetime.datetime.combine(day, time)
    return label


def _spelling(label: Hashable) -> Hashable:
    if isinstance(label, tuple):
        return tuple(map(_spelling, label))
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return text.removesuffix(".0")


def _check_enough(groups: Groups, known: Collection[Hashable], remedy: str) -> None:
    for label, members in groups.items():
        if len(members) < MIN_TRIALS and label not in known:
            raise ValueError(
                f"Cannot adapt to domain {label!r} from {len(members)} trial(s): at least "
                f"{MIN_TRIALS} are needed. {remedy}"
            )


def _check_effect(groups: Groups, y: NDArray) -> None:
    """Raise if y varies between domains rather than within them."""
    if (y == y[0]).all():
        return
    parts = {label: y[members.numpy()] for label, members in groups.items()}
    constant = [label for label, part in parts.items() if (part == part[0]).all()]
    if 2 * sum(len(groups[label]) for label in constant) > len(y):
        raise ValueError(
            f"{len(constant)} of the {len(groups)} domains, such as {constant[0]!r}, each hold one "
            "class or value of y, so recentring them would remove the effect. Leave domains out, "
            "or let them be sites or devices that hold every class."
        )
    if y.dtype.kind not in "biuf":
        y = np.stack([y == label for label in dict.fromkeys(y.flat)], -1)
    values = y.reshape(len(y), -1).astype(np.float64)
    values = values[:, np.ptp(values, axis=0) > 0]
    within = sum(len(rows) * values[rows.numpy()].var(0) for rows in groups.values())
    if (between := 1 - within / (len(y) * values.var(0))).max(initial=0) > _CONFOUNDED:
        raise ValueError(
            f"{between.max():.0%} of the variance of y lies between the domains, so recentring "
            "them would remove the effect. Leave domains out, or to decode the changes within "
            "each, subtract its mean from y."
        )
