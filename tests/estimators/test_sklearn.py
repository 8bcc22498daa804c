"""scikit-learn's conventions, and the errors that all the estimators share."""

import numpy as np
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from riemspd import SPD, models
from riemspd.estimators import (
    CSP,
    MDM,
    AutoClassifier,
    AutoRegressor,
    Covariances,
    FilterBank,
    KMeans,
    Potato,
    Recenter,
    SPDClassifier,
    SPDRegressor,
    SPoC,
    TangentSpace,
    XdawnCovariances,
    inputs,
)
from riemspd.estimators.neural.base import NetworkEstimator
from riemspd.estimators.points import PointEstimator
from tests.estimators_support import as_epochs, problem

X, y, DOMAINS = problem(n_domains=3)
COVARIANCES = Covariances().fit_transform(X)
QUICK = {"max_epochs": 20, "verbose": False, "random_state": 0}
NETWORK = SPDClassifier(models.SPDNet, **QUICK)

TABLES_ONLY = {
    "check_n_features_in_after_fitting": "expects the message to count features, not channels",
    "check_estimators_empty_data_messages": "likewise",
}
# The checks compare subsets to 1e-7, which is below float32's rounding.
CHECKED = QUICK | {"max_epochs": 1, "module__dtype": torch.float64}
REPEATS = {
    "check_sample_weight_equivalence_on_dense_data": "repeats alter batches and held-out trials"
}
COMPLEX = {"check_complex_data": "Hermitian matrices are taken, so the message is another"}


class Tabular:
    """scikit-learn skips its checks on estimators of 3-D input, unless they claim to take 2-D."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


class TabularClassifier(Tabular, SPDClassifier): ...


class TabularRegressor(Tabular, SPDRegressor): ...


class TabularAutoClassifier(Tabular, AutoClassifier): ...


class TabularAutoRegressor(Tabular, AutoRegressor): ...


class TabularMDM(Tabular, MDM): ...


class TabularTangentSpace(Tabular, TangentSpace): ...


class TabularCovariances(Tabular, Covariances): ...


class TabularFilterBank(Tabular, FilterBank): ...


class TabularRecenter(Tabular, Recenter): ...


class TabularCSP(Tabular, CSP): ...


class TabularSPoC(Tabular, SPoC): ...


class TabularXdawnCovariances(Tabular, XdawnCovariances): ...


class TabularKMeans(Tabular, KMeans): ...


class TabularPotato(Tabular, Potato): ...


@pytest.fixture
def rows_as_trials(monkeypatch, estimator):
    """Each row of a check's table sets the channels' amplitudes in a trial."""

    plain_open = inputs._open

    def waves(amplitudes):
        turns = np.outer(np.arange(amplitudes.shape[1]) + 1, np.arange(64)) / 64
        return amplitudes * np.sin(2 * np.pi * turns)

    def open_table(X, *options):
        table = np.asarray(X)
        if table.ndim == 2 and table.dtype.kind in "iufcO":
            table = table.astype(complex if table.dtype.kind == "c" else float)[..., None]
            sizes = table + np.hypot(table.real, 1)  # positive, and still NaN or infinite
            sizes = sizes**0.5 if isinstance(estimator, NetworkEstimator) else sizes  # one unit
            matrices = isinstance(estimator, PointEstimator)
            X = sizes * np.eye(sizes.shape[1]) if matrices else waves(sizes)
        return plain_open(X, *options)

    monkeypatch.setattr(inputs, "_open", open_table)


@parametrize_with_checks(
    [
        TabularClassifier("SPDNet", **CHECKED),
        TabularRegressor("SPDNet", **CHECKED),
        TabularMDM(),
        TabularTangentSpace(),
        TabularCovariances(),
        TabularRecenter(),
        TabularCSP(),
        TabularSPoC(),
        TabularXdawnCovariances(),
        TabularKMeans(n_init=2),
        TabularPotato(),
        TabularFilterBank(100, (8, 30)),
    ],
    expected_failed_checks=lambda e: (
        TABLES_ONLY
        | (REPEATS if isinstance(e, NetworkEstimator) else {})
        | (COMPLEX if isinstance(e, PointEstimator) else {})
    ),
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_scikit_learn_checks(estimator, check, rows_as_trials):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(
    [TabularAutoClassifier(verbose=False), TabularAutoRegressor(verbose=False)],
    expected_failed_checks=lambda estimator: TABLES_ONLY | REPEATS,
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_scikit_learn_checks_of_the_automatic_estimators(estimator, check, rows_as_trials):
    check(estimator)


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("steps", [[NETWORK], [MDM()], [TangentSpace(), LogisticRegression()]])
def test_domains_are_routed(steps, routing):
    pipeline = clone(make_pipeline(Covariances(), *steps))
    params = {"groups": DOMAINS, "domains": DOMAINS}
    assert cross_val_score(pipeline, X, y, cv=LeaveOneGroupOut(), params=params).min() > 0.9
    pipeline.fit(X[:24], y[:24], domains=DOMAINS[:24])
    probabilities = pipeline.predict_proba(X, domains=DOMAINS)
    predictions = pipeline.predict(X, domains=DOMAINS)
    assert np.array_equal(pipeline.classes_[probabilities.argmax(1)], predictions)
    assert np.mean(predictions == y) > 0.9


def test_grid_search_reaches_the_model(routing):
    grid = {"module__subspacedim": [2, 3], "model__metric": ["LCM"]}
    search = GridSearchCV(NETWORK, grid, cv=LeaveOneGroupOut())
    search.fit(X, y, groups=DOMAINS, domains=DOMAINS)
    best = search.best_params_["module__subspacedim"]
    assert search.best_estimator_.module_.tangent.out_features == best * (best + 1) // 2
    assert clone(search.best_estimator_).get_params()["model__metric"] == "LCM"


def test_two_jobs_agree_with_one_on_unfiltered_epochs():
    network = SPDClassifier(models.TensorCSPNet, module__n_patches=1, **QUICK)
    pipeline = make_pipeline(FilterBank(bands=[(5, 20), (20, 45)]), network)
    epochs = as_epochs(X[:24])
    one, two = (cross_val_score(pipeline, epochs, y[:24], cv=2, n_jobs=n) for n in (1, 2))
    assert np.array_equal(one, two) and one.mean() > 0.8


@pytest.mark.parametrize(
    ("estimator", "method"),
    [(NETWORK, "predict"), (MDM(), "predict"), (TangentSpace(), "transform")],
)
class TestErrors:
    def test_before_fit(self, estimator, method):
        with pytest.raises(NotFittedError):
            getattr(clone(estimator), method)(COVARIANCES)

    def test_other_channels_or_unit(self, estimator, method):
        apply = getattr(clone(estimator).fit(COVARIANCES, y), method)
        with pytest.raises(ValueError, match=r"3 channel\(s\), but .* fitted on 4"):
            apply(COVARIANCES[:, :3, :3])
        with pytest.raises(ValueError, match="another unit"):
            apply(1e12 * COVARIANCES)
        assert len(apply(COVARIANCES[:0])) == 0

    def test_a_known_domain_in_another_unit(self, estimator, method):
        pairs = [(domain, "day 1") for domain in DOMAINS]
        apply = getattr(clone(estimator).fit(COVARIANCES, y, domains=pairs), method)
        with pytest.raises(ValueError, match="another unit"):
            apply(1e12 * COVARIANCES, domains=pairs)

    def test_nan_trial_changes_nothing(self, estimator, method):
        fitted, broken = clone(estimator).fit(COVARIANCES, y), COVARIANCES.copy()
        broken[30, 1, 1] = np.nan
        expected = getattr(fitted, method)(COVARIANCES)
        for call in (lambda X: fitted.fit(X, y, domains=DOMAINS), getattr(fitted, method)):
            with pytest.raises(ValueError, match="NaN.*trial 30"):
                call(broken)
        assert np.array_equal(getattr(fitted, method)(COVARIANCES), expected)

    def test_domains_are_never_ignored(self, estimator, method):
        with pytest.raises(ValueError, match="fitted without domains"):
            getattr(clone(estimator).fit(COVARIANCES, y), method)(COVARIANCES, domains=DOMAINS)
        apply = getattr(clone(estimator).fit(COVARIANCES, y, domains=DOMAINS), method)
        for domains, message in [
            (None, "enable_metadata_routing"),
            (DOMAINS[:5], r"domains shaped \(3,\)"),
            (["s0", "s0", "new"], "domain 'new' from 1 trial"),
            ([0, np.nan, 0], r"domains\[1\] is nan"),
        ]:
            with pytest.raises(ValueError, match=message):
                apply(COVARIANCES[:3], domains=domains)


@pytest.mark.parametrize("estimator", [NETWORK, MDM()])
def test_single_class(estimator):
    with pytest.raises(ValueError, match="one class, 'left'"):
        clone(estimator).fit(COVARIANCES[::2], y[::2])


@pytest.mark.parametrize(
    "steps",
    [
        [FilterBank(100, [(5, 20), (20, 45)]), Covariances(), CSP(2), LogisticRegression()],
        [Covariances(), Recenter(rescale=True), TangentSpace("LCM"), LogisticRegression()],
        [XdawnCovariances(1), MDM(SPD("PEM", 0.3), transductive=True)],
        [Covariances(), SPoC(log=False), KMeans()],
        [Covariances(), Potato()],
    ],
)
def test_pipelines_survive_skops(steps):
    from skops import io

    pipeline = make_pipeline(*steps).fit(X, y == "left")
    expected, stored = pipeline.predict(X), io.dumps(pipeline)
    foreign = io.get_untrusted_types(data=stored)
    assert [name for name in foreign if not name.startswith("riemspd.")] == []
    restored = io.loads(stored, trusted=foreign)
    assert np.array_equal(restored.predict(X), expected)
    assert np.array_equal(restored[:-1].transform(X), pipeline[:-1].transform(X))
