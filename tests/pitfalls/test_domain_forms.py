"""Domains as users have them: streamed, alone in a call, on threads, and named by dates."""

import datetime
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from riemspd import estimators
from riemspd.estimators import MDM, Covariances, FilterBank, Recenter
from tests.decoders_support import DECODERS, adapt, changed, each_decoder, fit, noise, routed

X, y = noise(60)
MATRICES = Covariances().fit_transform(X)


@pytest.mark.parametrize("name", ["SPDNet", "TSMNet"])
@pytest.mark.parametrize("size", [1, 7, 100])
def test_a_network_remembers_the_last_trials_of_a_long_call(name, size):
    stream = changed(noise(100, seed=1)[0], slice(70, None), 2)
    network = adapt(fit(name, X, y, "Ann"), stream, "Ben", size, memory=10)
    assert 1e10 / float(network.whiteners_["Ben"][3, 3]) ** 2 == pytest.approx(3.87, abs=0.2)


@each_decoder
def test_a_lone_trial_is_decoded_as_if_not_adapting(name):
    decoder, later = clone(DECODERS[name]), noise(20, seed=1)[0]
    steps = getattr(decoder, "steps", [None, (None, decoder)])
    steps[1][1].set_params(transductive=True)
    decoder.fit(X, y)
    found = np.concatenate([decoder.predict_proba(trial[None]) for trial in later])
    expected = routed(decoder.predict_proba, later, domains="training")
    np.testing.assert_allclose(found, expected, atol=1e-4)
    with pytest.raises(ValueError, match="another unit"):
        decoder.predict(1e6 * later[:1])


@each_decoder
def test_threads_adapt_to_two_people_at_once(name):
    decoder, people = fit(name, X, y, "Ann"), {"Ben": 2, "Cy": 3, "Di": 0.5, "Ed": 7}
    later, labels = noise(12, seed=1)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda who: adapt(decoder, people[who] * later, who, 4), people))
    finally:
        sys.setswitchinterval(interval)
    for who, gain in people.items():
        assert routed(decoder.score, gain * later[:2], labels[:2], domains=who) == 1


@pytest.mark.parametrize(
    "day",
    [
        np.full(2, "2024-03-01", "M8[ns]"),
        np.full(2, "2024-03-01", "M8[s]"),
        [datetime.datetime(2024, 3, 1)] * 2,
        [datetime.date(2024, 3, 1)] * 2,
        pd.Series(pd.to_datetime(["2024-03-01"] * 2)),
        [pd.Timestamp("2024-03-01")] * 2,
    ],
)
def test_a_day_is_one_domain_in_any_form(day):
    step = Recenter().fit(MATRICES, domains=np.full(60, "2024-03-01", "M8[D]"))
    assert step.adapt(MATRICES[:2], domains=day).domains_ == [datetime.date(2024, 3, 1)]


def test_a_duration_is_one_domain_in_any_unit_and_a_missing_time_is_none():
    step = Recenter().fit(MATRICES, domains=np.full(60, 2, "m8[h]"))
    hours = np.full(2, 2, "m8[h]").astype("m8[ns]")
    assert step.adapt(MATRICES[:2], domains=hours).domains_ == [datetime.timedelta(hours=2)]
    with pytest.raises(ValueError, match="Give every trial a domain"):
        step.adapt(MATRICES[:2], domains=np.full(2, "NaT", "M8[ns]"))


def test_a_pipeline_with_a_memory_passes_the_target_trials_on_twice(tmp_path):
    target, labels = noise(20, seed=1)
    steps = FilterBank(100, (5, 45)), Covariances(), MDM()
    with sklearn.config_context(enable_metadata_routing=True):
        for memory, gain in [(None, 3), (tmp_path, 3), (tmp_path, 3), (tmp_path, 0.5)]:
            pipeline = make_pipeline(*map(clone, steps), memory=memory and str(memory))
            pipeline.fit(X, y, X_target_unlabeled=gain * target)
            assert pipeline.score(gain * target, labels) == 1


def test_a_failed_adaptation_of_a_pipeline_changes_no_step():
    pipeline = make_pipeline(Recenter(), estimators.CSP(2, log=False), MDM())
    routed(pipeline.fit, MATRICES, y, domains="Ann")
    pipeline[1].filters_ = np.zeros_like(pipeline[1].filters_)
    with pytest.raises(ValueError):
        adapt(pipeline, MATRICES, "Ben")
    assert pipeline[0].domains_ == pipeline[2].domains_ == ["Ann"]
