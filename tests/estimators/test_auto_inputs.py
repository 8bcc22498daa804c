"""AutoClassifier and AutoRegressor on data as users have it, with domains, and stored."""

import numpy as np
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.linear_model import Ridge as PlainRidge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

import riemspd
from riemspd.estimators import AutoClassifier, AutoRegressor, Covariances, scorer
from riemspd.estimators.auto.folds import Folds
from riemspd.estimators.auto.ridge import PENALTIES, Ridge
from tests.estimators_support import as_epochs, problem

AUTO = AutoClassifier(100, verbose=False, random_state=0)
X, y, DOMAINS = problem(n_trials=40, n_chans=7, n_domains=3)
NOISE = np.random.default_rng(1).standard_normal((40, 1, 64))
OLD, NEW = slice(80), slice(80, None)


@pytest.fixture(scope="module")
def plain():
    return clone(AUTO).fit(X[:30], y[:30])


@pytest.fixture
def across():
    return clone(AUTO).fit(X[OLD], y[OLD], domains=DOMAINS[OLD])


def with_channel(channel):
    return lambda x: np.concatenate([x, channel], 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: (1e-9 * x).astype(np.float32),
        lambda x: torch.tensor(x * np.logspace(0, 12, 7)[:, None] + 1),
        with_channel(np.full((40, 1, 64), 7.0)),
        with_channel((np.arange(64) == 5) * (y[:40] == "left")[:, None, None] * 255.0),
        as_epochs,
    ],
    ids=["tesla", "gains and offset", "flat channel", "trigger", "Epochs"],
)
def test_the_same_result(plain, change):
    data = change(X[:40])
    found = clone(AUTO).fit(data[:30], y[:30]).predict_proba(data[30:])
    assert np.allclose(found, plain.predict_proba(X[30:40]), atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x - x.mean(1, keepdims=True),
        with_channel(1e4 * NOISE),
        with_channel(NOISE * (np.arange(40) % 7 == 0)[:, None, None]),
        lambda x: x * (np.arange(40) != 3)[:, None, None],
        lambda x: x * np.where(np.arange(40) == 3, 100, 1)[:, None, None],
        lambda x: x[:, :1],
        lambda x: np.random.default_rng(0).standard_normal((70, 7)) @ x,
    ],
    ids=["average", "stray", "rarely live", "flat trial", "loud trial", "1 channel", "70 channels"],
)
def test_as_good_a_result(change):
    data = change(X[:40])
    fitted = clone(AUTO).set_params(time_axis=-1).fit(data[:30], y[:30])
    assert fitted.score(data[30:], y[30:40]) == 1


def test_a_trial_does_not_depend_on_its_batch(plain):
    alone = np.concatenate([plain.predict_proba(trial[None]) for trial in X[30:33]])
    assert np.allclose(alone, plain.predict_proba(X[30:40])[:3], atol=1e-10)
    assert plain.predict_proba(X[:0]).shape == (0, 2)


def test_weights(plain):
    dropped = clone(AUTO).fit(X[:40], y[:40], sample_weight=np.arange(40) < 30)
    assert np.allclose(dropped.predict_proba(X[30:40]), plain.predict_proba(X[30:40]))
    wrong = np.arange(40) % 8 < 5
    labels = np.where(wrong, np.roll(y[:40], 1), y[:40])
    weighted = clone(AUTO).fit(X[:40], labels, sample_weight=np.where(wrong, 0.01, 1))
    assert weighted.score(problem(n_chans=7, seed=1)[0], y[:24]) == 1


def test_a_new_domain_has_its_own_unit_and_gains(across):
    expected = across.predict_proba(X[NEW], domains=DOMAINS[NEW])
    assert across.score(X[NEW], y[NEW], domains=DOMAINS[NEW]) == 1
    assert np.allclose(across.predict_proba(1e6 * X[NEW], domains=DOMAINS[NEW]), expected)
    loud = X[NEW] * np.where(np.arange(7) == 4, 1e3, 1)[:, None]
    assert across.score(loud, y[NEW], domains=DOMAINS[NEW]) == 1
    assert np.allclose(across.set_params(transductive=True).predict_proba(X[NEW]), expected)
    across.adapt(X[NEW], domains=DOMAINS[NEW])
    assert np.allclose(across.predict_proba(X[80:81], domains=["s2"]), expected[:1])


def test_adapting_trial_by_trial_follows_a_drift(across):
    drifted = X[NEW] * np.where(np.arange(7) == 1, 5, 1)[:, None]
    across.adapt(X[NEW])
    assert across.score(drifted, y[NEW]) < 0.8
    for trial in drifted[:20]:
        across.adapt(trial[None], memory=8)
    assert across.score(drifted[20:], y[100:]) == 1


def test_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"groups": DOMAINS, "domains": DOMAINS}
        options = {"cv": LeaveOneGroupOut(), "scoring": scorer("roc_auc"), "params": params}
        assert cross_val_score(AUTO, X, y, **options).min() == 1


@pytest.mark.parametrize("estimator", [AUTO, AutoRegressor(verbose=False)])
def test_save_and_load(estimator, tmp_path):
    labels = np.random.default_rng(0).integers(3, size=80)  # noise, so that most views are kept
    model = clone(estimator).fit(X[OLD], labels, domains=DOMAINS[OLD])
    riemspd.save(model, tmp_path / "model")
    loaded = riemspd.load(tmp_path / "model")
    assert loaded.report_ == model.report_
    method = "predict_proba" if estimator is AUTO else "predict"
    first, second = (getattr(m.adapt(X[NEW]), method)(X[NEW]) for m in (model, loaded))
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        ({"sfreq": None, "band": (8, 30)}, X, "Pass sfreq="),
        ({"band": (30, 8)}, X, "low < high"),
        ({"band": (10, 11)}, X, "longer trials or a wider band"),
        ({"sfreq": 250}, as_epochs(X), "Leave sfreq out"),
        ({}, Covariances().fit_transform(X), "takes signals"),
        ({}, np.stack([X, X], 1), "makes its own bands"),
        ({}, 0 * X, "Every channel of X is flat"),
        ({}, X[:3], "at least 4 trials"),
        ({}, np.concatenate([X[:20], 1e6 * X[20:40]]), "another unit"),
    ],
)
def test_errors_in_fit(arguments, data, message):
    with pytest.raises(ValueError, match=message):
        clone(AUTO).set_params(**arguments).fit(data, y[: len(data)])


def test_two_groups_that_each_hold_one_class():
    with pytest.raises(ValueError, match="finer groups"):
        clone(AUTO).fit(X[:30], y[:30], groups=y[:30])


def test_a_constant_target():
    fitted = AutoRegressor(verbose=False).fit(X[:12], np.full(12, 3.0))
    assert np.allclose(fitted.predict(X[12:14]), 3)


def test_errors_later(plain):
    for data, message in [(X[..., :50], "Cut all trials alike"), (1e6 * X, "another unit")]:
        with pytest.raises(ValueError, match=message):
            plain.predict(data)
    with pytest.raises(ValueError, match=r"groups shaped \(30,\)"):
        plain.fit(X[:30], y[:30], groups=[0, 1])


@pytest.mark.parametrize("n_features", [5, 50])
def test_held_out_outputs_are_scikit_learn_s(n_features):
    rng = np.random.default_rng(0)
    x, targets, weights = rng.random((30, n_features)), rng.random((30, 2)), rng.random(30)
    weights, folds = weights / weights.mean(), Folds.make(np.zeros(30, int), [])
    ridge = Ridge(torch.tensor(x), None, torch.tensor(targets), torch.tensor(weights), folds)
    held = folds.held_out()[-1]
    rows, x = folds.mask(held).numpy(), x - np.average(x, 0, weights)
    unit = np.average(x**2, 0, weights).sum() * weights[~rows].sum() / 30
    for penalty, found in zip(PENALTIES, ridge.outputs(held).unbind(1), strict=True):
        plain = PlainRidge(penalty * unit).fit(x[~rows], targets[~rows], weights[~rows])
        assert np.allclose(found, x[rows] @ plain.coef_.T)
