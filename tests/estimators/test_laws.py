"""The laws of the estimators, each over every estimator to which it applies."""

import copy
import inspect
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, clone, is_regressor
from skorch.callbacks import Callback

import riemspd
from riemspd import estimators, signal
from tests.decoders_support import QUICK, SMALL_TSMNET, changed, noise
from tests.estimators_support import as_epochs

pytestmark = pytest.mark.filterwarnings("ignore::riemspd.estimators.BadDataWarning")

N_CHANS = 4
X, Y = noise(40, n_chans=N_CHANS, n_samples=128)
DOMAINS = np.repeat(["Ann", "Bob"], 20)


class Subject(NamedTuple):
    """An estimator, and how its answers relate to the unit and the gains of its input."""

    estimator: Any
    matrices: bool = False
    power: int = 0  # of the unit, in its answers
    ignores_gains: bool = False

    def prepare(self, x):
        return signal.covariance(x).numpy() if self.matrices else x

    def fit(self, x=X, domains=None, wrap=lambda x: x, **options):
        y = Y + np.linspace(0, 0.3, len(Y)) if self.regresses else Y
        options |= {} if domains is None else {"domains": domains}
        return clone(self.estimator).fit(wrap(self.prepare(x)), y, **options)

    @property
    def regresses(self):
        return is_regressor(self.estimator) or isinstance(self.estimator, estimators.SPoC)


SUBJECTS = {
    "FilterBank": Subject(estimators.FilterBank(100, [(5, 20), (20, 45)]), power=1),
    "Covariances": Subject(estimators.Covariances(), power=2),
    "XdawnCovariances": Subject(estimators.XdawnCovariances(1), ignores_gains=True),
    "TangentSpace": Subject(estimators.TangentSpace("LCM"), True),
    "Recenter": Subject(estimators.Recenter(rescale=True), True),
    "MDM": Subject(estimators.MDM(), True, ignores_gains=True),
    "MDM under BW": Subject(estimators.MDM("BW"), True),
    "CSP": Subject(estimators.CSP(2), True, ignores_gains=True),
    "SPoC": Subject(estimators.SPoC(2), True, ignores_gains=True),
    "KMeans": Subject(estimators.KMeans(n_init=1, random_state=0), True, ignores_gains=True),
    "Potato": Subject(estimators.Potato(), True, ignores_gains=True),
    "SPDClassifier": Subject(
        estimators.SPDClassifier("TSMNet", max_epochs=1, lr=1e-4, **SMALL_TSMNET, **QUICK)
    ),
    "SPDRegressor": Subject(estimators.SPDRegressor("SPDNet", max_epochs=1, lr=1e-4, **QUICK)),
    "AutoClassifier": Subject(estimators.AutoClassifier(100, **QUICK), ignores_gains=True),
    "AutoRegressor": Subject(estimators.AutoRegressor(100, **QUICK), ignores_gains=True),
}
ADAPTIVE = [name for name, subject in SUBJECTS.items() if hasattr(subject.estimator, "adapt")]
CASES = [(name, False) for name in SUBJECTS] + [(name, True) for name in ADAPTIVE]

every = pytest.mark.parametrize(("name", "with_domains"), CASES)
every_adaptive = pytest.mark.parametrize("name", ADAPTIVE)
refitting = settings(max_examples=max(settings().max_examples // 3, 1))
seeds = st.integers(1, 2**16)
ARTEFACTS = {
    "dead channel": ((1,), 0),
    "railed channel": ((2,), 1e-14),
    "loud channel": ((0,), 30),
    "saturated channel": ((3,), 1e6),
    "flat": ((), 0),
    "loud": ((), 500),
    "quiet": ((), 1e-3),
}
artefacts = st.sampled_from(list(ARTEFACTS))


@cache
def fitted(name, with_domains):
    return SUBJECTS[name].fit(domains=DOMAINS if with_domains else None)


def later(count, seed):
    return noise(count, seed, N_CHANS, X.shape[-1])[0]


def spoilt(x, trial, kind):
    channel, factor = ARTEFACTS[kind]
    return changed(x, (trial, *channel), factor)


def answer(name, estimator, x, domain=None, wrap=lambda x: x):
    """The most finely graded output."""
    method = "predict" if is_regressor(estimator) else "transform"
    method = "predict_proba" if hasattr(estimator, "predict_proba") else method
    options = {"domains": [domain] * len(x)} if domain else {}
    return np.asarray(getattr(estimator, method)(wrap(SUBJECTS[name].prepare(x)), **options))


def adapted(name, x, sizes=(), memory=None, estimator=None):
    """A copy that has adapted to the domain "Cy", in calls of these sizes and then of the rest."""
    estimator = estimator or copy.deepcopy(fitted(name, True))
    for part in np.split(SUBJECTS[name].prepare(x), np.cumsum(sizes, dtype=int)):
        estimator.adapt(part, domains=["Cy"] * len(part), memory=memory)
    return estimator


def assert_same(found, expected, tolerance=1e-4):
    """To single precision, in which the networks compute."""
    size = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * size)


def assert_about_the_same(found, expected):
    """They differ by a small part of what the answers vary by from trial to trial."""
    assert np.linalg.norm(found - expected) < 0.2 * np.linalg.norm(expected - expected.mean(0))


def test_every_estimator_is_here():
    public = [getattr(estimators, name) for name in estimators.__all__]
    kinds = {kind for kind in public if inspect.isclass(kind) and issubclass(kind, BaseEstimator)}
    assert kinds == {type(subject.estimator) for subject in SUBJECTS.values()}


@every
@refitting
@given(exponent=st.floats(-8, 11), seed=seeds)
def test_the_unit_changes_no_answer(name, with_domains, exponent, seed):
    subject, unit, x = SUBJECTS[name], 10**exponent, later(6, seed)
    refitted, domain = (
        subject.fit(unit * X, DOMAINS if with_domains else None),
        with_domains * "Ann",
    )
    found = answer(name, refitted, unit * x, domain) / unit**subject.power
    assert_same(found, answer(name, fitted(name, with_domains), x, domain), 1e-3)


@pytest.mark.parametrize("name", [name for name in SUBJECTS if SUBJECTS[name].ignores_gains])
@refitting
@given(exponents=st.lists(st.floats(-4, 4), min_size=N_CHANS, max_size=N_CHANS), seed=seeds)
def test_under_airm_no_gain_changes_an_answer(name, exponents, seed):
    gains, x = 10 ** np.array(exponents)[:, None], later(6, seed)
    found = answer(name, SUBJECTS[name].fit(gains * X), gains * x)
    assert_same(found, answer(name, fitted(name, False), x))


def memory_map(x):
    mapped = np.memmap(tempfile.TemporaryFile(), x.dtype, "w+", shape=x.shape)  # noqa: SIM115
    mapped[:] = x
    return mapped


@pytest.mark.parametrize("name", SUBJECTS)
@pytest.mark.parametrize("wrap", [list, torch.tensor, memory_map, as_epochs])
def test_the_container_changes_no_answer(name, wrap):
    subject, x = SUBJECTS[name], spoilt(later(6, 1), 2, "dead channel")
    if subject.matrices and wrap is as_epochs:
        pytest.skip("Epochs hold signals")
    expected = answer(name, fitted(name, False), x)
    assert_same(answer(name, subject.fit(wrap=wrap), x, wrap=wrap), expected)


@every
@given(seed=seeds, kind=artefacts, chosen=st.lists(st.integers(0, 9), min_size=1, unique=True))
def test_an_answer_does_not_depend_on_the_other_trials(name, with_domains, seed, kind, chosen):
    estimator, x, domain = fitted(name, with_domains), later(10, seed), with_domains * "Bob"
    x = x if kind in ("loud", "quiet", "saturated channel") else spoilt(x, 3, kind)
    expected = answer(name, estimator, x, domain)
    found = expected.copy()
    found[chosen] = answer(name, estimator, x[chosen], domain)
    assert_same(found, expected)


@every
@given(seed=seeds, kind=artefacts, trial=st.integers(0, 9))
def test_a_bad_trial_changes_no_other_answer(name, with_domains, seed, kind, trial):
    estimator, x, domain = fitted(name, with_domains), later(10, seed), with_domains * "Bob"
    found, expected = (answer(name, estimator, z, domain) for z in (spoilt(x, trial, kind), x))
    assert_same(np.delete(found, trial, 0), np.delete(expected, trial, 0))
    assert not np.isnan(found).any()


@every_adaptive
@given(seed=seeds, kind=artefacts, trial=st.integers(0, 39))
def test_a_bad_trial_of_a_new_domain_hardly_changes_the_others(name, seed, kind, trial):
    x = 3 * later(40, seed)
    found = answer(name, fitted(name, True), spoilt(x, trial, kind), "Cy")
    expected = answer(name, fitted(name, True), np.delete(x, trial, 0), "Cy")
    assert_about_the_same(np.delete(found, trial, 0), expected)


@every_adaptive
@given(
    seed=seeds,
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=10),
    memory=st.sampled_from([None, 10, 25]),
    artefact=st.none() | st.tuples(st.integers(0, 59), artefacts),
    drift=st.floats(0.5, 2),
)
def test_adapting_ends_alike_however_the_trials_are_chunked(
    name, seed, sizes, memory, artefact, drift
):
    x = later(70, seed) * np.geomspace(1, drift, 70)[:, None, None]
    stream = x[:60] if artefact is None else spoilt(x[:60], *artefact)
    found, expected = (adapted(name, stream, calls, memory) for calls in (sizes, ()))
    assert_about_the_same(*(answer(name, e, x[60:], "Cy") for e in (found, expected)))


@every
@refitting
@given(seed=seeds, count=st.sampled_from([3, 20, 40]), kind=artefacts)
def test_a_loaded_estimator_predicts_and_adapts_alike(name, with_domains, seed, count, kind):
    x = later(count + 10, seed)
    estimator = adapted(name, spoilt(x[:count], 0, kind)) if with_domains else fitted(name, False)
    with tempfile.TemporaryDirectory() as folder:
        riemspd.save(estimator, Path(folder, "estimator"))
        twins = estimator, riemspd.load(Path(folder, "estimator"))
    x = spoilt(x[count:], 4, kind)
    for _ in range(1 + with_domains):
        np.testing.assert_array_equal(*(answer(name, e, x, with_domains * "Cy") for e in twins))
        if with_domains:
            twins = [adapted(name, x, memory=20, estimator=e) for e in twins]


@every
@refitting
@given(seed=seeds, fault=st.sampled_from(["NaN", "two units", "a channel less"]))
def test_a_call_that_raises_changes_nothing(name, with_domains, seed, fault):
    subject, x = SUBJECTS[name], later(40, seed)
    estimator = adapted(name, x[:5]) if with_domains else copy.deepcopy(fitted(name, False))
    before, bad = answer(name, estimator, x, with_domains * "Cy"), subject.prepare(x).copy()
    if fault == "two units" and name not in ("FilterBank", "Covariances", "Potato"):
        bad[30:] *= 1e12
    elif fault == "a channel less":
        bad = [*bad[:-1], bad[-1, 1:]]
    else:
        bad[-1, 1, 1] = np.nan
    domains = {"domains": ["Cy"] * 20 + ["Di"] * 20} if with_domains else {}
    state = sorted(vars(estimator)), list(getattr(estimator, "domains_", []))
    with pytest.raises(ValueError):
        getattr(estimator, "fit_transform" if name == "FilterBank" else "fit")(bad, Y, **domains)
    if with_domains:
        with pytest.raises(ValueError):
            estimator.adapt(bad, **domains)
    np.testing.assert_array_equal(answer(name, estimator, x, with_domains * "Cy"), before)
    assert state == (sorted(vars(estimator)), getattr(estimator, "domains_", []))


@every
@refitting
@given(weight=st.floats(1e-3, 1e3), seed=seeds)
def test_an_inert_option_changes_no_answer(name, with_domains, weight, seed):
    subject, x, domain = SUBJECTS[name], later(6, seed), with_domains * "Ann"
    inert = {"verbose": True, "callbacks": [Callback()], "device": "cpu", "time_axis": -1}
    inert = {key: value for key, value in inert.items() if key in subject.estimator.get_params()}
    options = {}
    if "sample_weight" in inspect.signature(subject.estimator.fit).parameters:
        options["sample_weight"] = np.full(len(X), weight)
    subject = subject._replace(estimator=clone(subject.estimator).set_params(**inert))
    refitted = subject.fit(domains=DOMAINS if with_domains else None, **options)
    expected = answer(name, fitted(name, with_domains), x, domain)
    assert_same(answer(name, refitted, x, domain), expected)
