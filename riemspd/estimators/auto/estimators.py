"""AutoClassifier and AutoRegressor."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted, check_random_state
from torch import Tensor

from riemspd.estimators.auto.decoder import candidates, fit_views
from riemspd.estimators.auto.features import Recipe, Regularization, SharedFeatures, choose_recipes
from riemspd.estimators.auto.passband import Passband
from riemspd.estimators.auto.problems import Classification, Problem, Regression
from riemspd.estimators.auto.report import Report, mean_and_error, view_scores
from riemspd.estimators.auto.sources import source_patterns
from riemspd.estimators.cleaning import among, clean, clean_training
from riemspd.estimators.domains import (
    DomainClassifier,
    DomainEstimator,
    DomainRegressor,
    Groups,
    read_domains,
)
from riemspd.estimators.folds import Folds
from riemspd.estimators.inputs import TrialReader, open_trials
from riemspd.estimators.layout import Layout
from riemspd.estimators.screen import Screen
from riemspd.estimators.whitening import Whitening
from riemspd.stats.domains import DomainStatistics
from riemspd.stats.spaces import Arithmetic

_EVERY_TRIAL = "all"  # the one domain of an estimator that was given none


class _Auto(DomainEstimator):
    __metadata_request__fit = {"groups": True}

    layout_: Layout
    passband_: Passband
    screen_: Screen  # of the channels within the band
    channel_statistics_: DomainStatistics | None  # the same for each domain, if there are any
    recipes_: dict[str, Recipe]
    regularization_: Regularization
    whitenings_: dict[str, Whitening]

    def __init__(
        self,
        sfreq: float | None = None,
        band: tuple[float | None, float | None] | None = None,
        verbose: bool = True,
        random_state: Any = None,
        *,
        transductive: bool = False,
        time_axis: int | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        self.sfreq = sfreq
        self.band = band
        self.verbose = verbose
        self.random_state = random_state
        self.transductive = transductive
        self.time_axis = time_axis
        self.device = device

    @torch.no_grad()
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        domains: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        subjects: Any = None,
        X_target_unlabeled: Any = None,
    ) -> Self:
        """Try every view on inner folds, and combine those that carry ``y``.

        Args:
            X: signals ``(trials, channels, samples)`` in any unit, or ``mne.Epochs``.
            y: each trial's label or target.
            domains: each trial's subject or session. Every domain is recentred by itself.
            groups: trials that the inner folds keep together, such as runs; by default, domains.
            sample_weight: how much each trial counts. Those of weight 0 are left out.
            subjects, X_target_unlabeled: what MOABB's evaluations pass on.
        """
        trials = self._open_signals(X, None, y)
        layout, n_given = _with_rate(trials.layout, self.sfreq), len(trials)
        edges = _edges(self.band, X, layout.sfreq)
        problem = self._problem(y, sample_weight, n_given)
        named = self._training_groups(
            n_given, problem.given, sample_weight, domains, subjects, X_target_unlabeled
        )
        groups = subjects if groups is None and domains is None else groups
        together = named if groups is None else _read_groups(groups, n_given)
        kept = torch.from_numpy(problem.kept)
        if not kept.all():
            trials = trials.subset(kept.nonzero()[:, 0])
            named, together = among(named, kept), among(together, kept)
        blocks = [rows.numpy() for rows in together.values()]
        _check_two_groups(problem.targets, blocks)
        folds = Folds.make(problem.y, blocks)

        passband = Passband.fit(trials, *edges, torch.device(self.device))
        screen, channels = clean_training(
            passband.channels(trials), named, triggers=passband.unused
        )
        statistics = (
            DomainStatistics.fit(Arithmetic(), channels.covariances, named) if named else None
        )
        x = passband.components(channels)
        recipes = choose_recipes(x, passband.start)
        shared = SharedFeatures(x, _or_all(named, len(x)), recipes, Regularization(), {})
        seed = int(check_random_state(self.random_state).randint(2**31))
        views = candidates(shared, _namer(passband, layout), torch.Generator().manual_seed(seed))
        targets, weights = x.new_tensor(problem.targets), x.new_tensor(problem.weights)
        readouts, stack = fit_views(views, shared, targets, weights, folds, self.verbose)

        link, terms, term_weights = problem.evaluate(stack.nested)
        estimate = mean_and_error(terms, term_weights, blocks)
        scores = view_scores(list(views), stack)
        patterns = source_patterns(shared, x.new_tensor(stack.nested), scores)

        self.layout_, self.n_features_in_ = layout, layout.shape[0]
        self.passband_, self.recipes_, self.whitenings_ = (
            passband,
            shared.recipes,
            shared.whitenings,
        )
        self.screen_, self.channel_statistics_ = screen, statistics
        self.readouts_, self.link_, self.regularization_ = readouts, link, shared.regularization
        self.patterns_ = patterns.double() @ passband.spatial.cpu().double().pinverse().T
        self.report_ = Report(problem.metric, *estimate, problem.chance, folds.by_groups, scores)
        self._note(problem)
        self._keep_domains(named, X, X_target_unlabeled)
        if self.verbose:
            print(self.report_)
        return self

    def _problem(self, y: Any, sample_weight: Any, n_trials: int) -> Problem:
        raise NotImplementedError

    def _note(self, problem: Any) -> None:
        """Keep what the answers need to look like ``y``."""
        raise NotImplementedError

    def _open_signals(self, X: Any, fitted: Layout | None, y: Any = None) -> TrialReader:
        band = None if self.band is None else _limits(self.band)
        trials = open_trials(X, fitted, time_axis=self.time_axis, timed=True, band=band, y=y)
        if trials.matrices or len(trials.layout.shape) > 1:
            raise ValueError(
                f"{type(self).__name__} makes its own bands and covariances, so it takes signals "
                "shaped (trials, channels, samples). Leave the steps before it out."
            )
        return trials

    def _open(self, X: Any) -> TrialReader:
        return self._open_signals(X, self.layout_)

    def _adapt(self, trials: TrialReader, groups: Groups, memory: int | None) -> None:
        channels, statistics = (
            self._cleaned(trials, groups, adapting=True),
            self.channel_statistics_,
        )
        whitenings = self._run(channels, groups, True, memory)[1].whitenings
        if statistics is not None:
            self.channel_statistics_ = statistics.adapted(channels.covariances, groups, memory)
        self.whitenings_ = whitenings

    def _cleaned(self, trials: TrialReader, groups: Groups, adapting: bool = False) -> TrialReader:
        """The channels' coefficients in the band, with the missing ones filled in."""
        statistics = self.channel_statistics_
        stored = (
            dict.fromkeys(self.domains_) if statistics is None else statistics.known_means(groups)
        )
        return clean(self.screen_, self.passband_.channels(trials), groups, stored, adapting)

    def _patterns(self) -> Tensor:
        return self.patterns_

    def _answers(self, X: Any, domains: Any) -> NDArray:
        """Logits or predictions, ``(trials, outputs)``."""
        check_is_fitted(self)
        trials = self._open(X)
        groups = self._groups(len(trials), domains)
        if not len(trials):
            return np.empty((0, len(self.link_.offset)))
        channels = self._cleaned(trials, groups)
        return self.link_(self._run(channels, _or_all(groups, len(trials)), False, None)[0])

    @torch.no_grad()
    def _run(
        self, channels: TrialReader, groups: Groups, adapting: bool, memory: int | None
    ) -> tuple[NDArray, SharedFeatures]:
        """The stack's outputs, and the features with the domains' means that they needed."""
        x = self.passband_.components(channels)
        shared = SharedFeatures(
            x, groups, self.recipes_, self.regularization_, self.whitenings_, adapting, memory
        )
        nothing = x.new_zeros(len(x), len(self.link_.matrix))  # no view may have any weight
        outputs = sum((readout(shared) for readout in self.readouts_), nothing)
        return outputs.numpy(force=True), shared


class AutoClassifier(DomainClassifier, _Auto):
    """Decodes trials without being told what kind of signal carries the label.

    Some twenty views of the trials, such as the tangent vectors of bands, spectral lines and the
    evoked response, each get ridge regressions. Their held-out outputs are summed with
    non-negative weights, and that sum is calibrated on nested folds.

    Args:
        sfreq: the sampling rate in Hz. ``mne.Epochs`` bring their own, and an array needs it only
            with ``band``.
        band: ``(low, high)`` in Hz, outside which nothing is used; either may be None. By default,
            the band to which ``mne.Epochs`` were filtered, or else whatever the trials contain.
        verbose: whether ``fit`` shows its progress and prints ``report_``.
        random_state: picks the trials that stand for the rest, where there are over 1,500.
        transductive: treat a call without ``domains`` as one new domain.
        time_axis: which axis of X holds the samples, if not the last.
        device: where to fit and predict.

    Attributes:
        report_: the inner estimate (``score``, ``error``, ``chance``, ``above_chance``), and
            ``views``, with the ``share`` and the ``correlation`` of each. Print it, or draw it
            with :func:`riemspd.plot.views`.

    >>> rng = np.random.default_rng(0)
    >>> X, y = rng.standard_normal((60, 3, 100)), np.arange(60) % 2
    >>> X[y == 1, 0] *= 2
    >>> model = AutoClassifier(verbose=False).fit(X[:40], y[:40])
    >>> model.score(X[40:], y[40:]), model.report_.above_chance
    (1.0, True)
    """

    def predict_proba(self, X: Any, *, domains: Any = None) -> NDArray:
        """Calibrated probabilities, ``(trials, classes)``."""
        return softmax(self._answers(X, domains), 1)

    def _problem(self, y: Any, sample_weight: Any, n_trials: int) -> Problem:
        return Classification(y, sample_weight, n_trials)

    def _note(self, problem: Classification) -> None:
        self.classes_ = problem.classes


class AutoRegressor(DomainRegressor, _Auto):
    """:class:`AutoClassifier` for one or several continuous targets, with the same arguments.

    >>> rng = np.random.default_rng(0)
    >>> X, y = rng.standard_normal((60, 3, 100)), rng.standard_normal(60)
    >>> X[:, 0] *= np.exp(y)[:, None]
    >>> AutoRegressor(verbose=False).fit(X[:40], y[:40]).score(X[40:], y[40:]) > 0.9
    True
    """

    def predict(self, X: Any, *, domains: Any = None) -> NDArray:
        """The predicted targets, shaped as in ``fit``."""
        answers = self._answers(X, domains)
        return answers.reshape(len(answers), *self.target_shape_)

    def _problem(self, y: Any, sample_weight: Any, n_trials: int) -> Problem:
        return Regression(y, sample_weight, n_trials)

    def _note(self, problem: Regression) -> None:
        self.target_shape_ = problem.given.shape[1:]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _with_rate(layout: Layout, sfreq: float | None) -> Layout:
    if sfreq is not None and not (isinstance(sfreq, Real) and 0 < sfreq < np.inf):
        raise ValueError(f"sfreq must be a positive rate in Hz, or None, got {sfreq!r}.")
    if layout.contradicts(sfreq):
        raise ValueError(
            f"sfreq is {sfreq:g}, but X is sampled at {layout.sfreq:g} Hz. Leave sfreq out."
        )
    return layout._replace(sfreq=layout.sfreq or sfreq)


def _edges(band: Any, X: Any, sfreq: float | None) -> tuple[float, float]:
    """The band in cycles a sample."""
    # scikit-learn's splitters turn Epochs into a list of one-trial Epochs.
    info = getattr(X[0] if isinstance(X, list | tuple) else X, "info", None)
    if band is None and isinstance(info, dict):
        band = info["highpass"], info["lowpass"]
    if band is None:
        return 0.0, 0.5
    if sfreq is None:
        raise ValueError("band is in Hz, but an array has no sampling rate. Pass sfreq= as well.")
    low, high = _limits(band)
    if low >= sfreq / 2:
        raise ValueError(f"band must start below sfreq / 2 = {sfreq / 2:g} Hz, got {band!r}.")
    return low / sfreq, min(high / sfreq, 0.5)


def _limits(band: Any) -> tuple[float, float]:
    if np.shape(band) == (2,):
        low, high = band[0] or 0, np.inf if band[1] is None else band[1]
        if 0 <= low < high:
            return low, high
    raise ValueError(f"band must be (low, high) in Hz with 0 <= low < high, got {band!r}.")


def _namer(passband: Passband, layout: Layout) -> Callable[[int, int], str]:
    step = (layout.sfreq or 1) / (2 * passband.n_samples)
    unit = "Hz" if layout.sfreq else "cycles a sample"
    return lambda start, stop: f"{start * step:.3g}–{(stop - 1) * step:.3g} {unit}"


def _read_groups(groups: Any, n_trials: int) -> Groups:
    try:
        return read_domains(groups, n_trials)
    except ValueError as error:
        raise ValueError(str(error).replace("domain", "group").replace("Domain", "Group")) from None


def _check_two_groups(targets: NDArray, blocks: list[NDArray]) -> None:
    varies = [np.ptp(targets[rows], axis=0).any() for rows in blocks]
    if varies == [False, False] and np.ptp(targets, axis=0).any():
        raise ValueError(
            "The two groups each hold one class or value of y, so neither can teach anything "
            "about the other. Pass finer groups, or none."
        )


def _or_all(groups: Groups, n_trials: int) -> Groups:
    return groups or {_EVERY_TRIAL: torch.arange(n_trials)}
