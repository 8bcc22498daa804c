"""New domains: adapted to, taken from the call, and scored."""

import numpy as np
import pyriemann
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline

from riemspd import SPD
from riemspd.estimators import (
    CSP,
    MDM,
    Covariances,
    FilterBank,
    Recenter,
    TangentSpace,
    adapt,
    scorer,
)
from tests.estimators_support import problem, recorded_imagery

X, y, DOMAINS = problem(n_trials=40, n_domains=3)
COVARIANCES = Covariances().fit_transform(X)
OLD, NEW = slice(0, 80), slice(80, None)
METRICS = ["AIRM", "LEM", "LCM", "PEM", "BW"]


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def fitted(estimator):
    return estimator.fit(COVARIANCES[OLD], y[OLD], domains=DOMAINS[OLD])


@pytest.mark.parametrize("rescale", [False, True])
def test_recenter_reproduces_pyriemann(data_folder, rescale):
    signals, labels = recorded_imagery(data_folder)
    matrices, domains = Covariances().fit_transform(signals), np.arange(60) // 20
    transfer = pyriemann.transfer
    encoded = transfer.encode_domains(matrices, labels, domains.astype(str))[1]
    expected = transfer.TLCenter("0").fit_transform(matrices, encoded)
    if rescale:
        expected = transfer.TLScale("0", centered_data=True).fit_transform(expected, encoded)
    found = Recenter(rescale=rescale).fit_transform(matrices, domains=domains)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("rescale", [False, True])
def test_recenter_centres_each_domain_and_can_be_undone(metric, rescale):
    step, M = Recenter(metric, rescale=rescale), SPD(metric)
    moved = step.fit_transform(COVARIANCES, domains=DOMAINS)
    if rescale and not M.metric.complete:
        with pytest.raises(ValueError, match="no inverse"):
            step.inverse_transform(moved, domains=DOMAINS)
        return
    np.testing.assert_allclose(M.mean(moved[NEW]), np.eye(4), atol=1e-6)
    assert not rescale or M.variance(moved[NEW]) == pytest.approx(1, rel=1e-3)
    back = step.inverse_transform(moved, domains=DOMAINS)
    np.testing.assert_allclose(back, COVARIANCES, atol=1e-8 * COVARIANCES.max())


def test_adapting_stores_what_a_call_would_measure():
    tangent = fitted(TangentSpace())
    expected = tangent.transform(COVARIANCES[NEW], domains=DOMAINS[NEW])
    assert tangent.adapt(COVARIANCES[NEW], domains=DOMAINS[NEW]).domains_ == ["s0", "s1", "s2"]
    np.testing.assert_allclose(tangent.transform(COVARIANCES[-1:], domains=["s2"]), expected[-1:])


@pytest.mark.parametrize("metric", METRICS)
def test_one_trial_at_a_time_ends_near_all_at_once(metric):
    mdm = fitted(MDM(metric))
    expected = mdm.transform(COVARIANCES[NEW], domains=DOMAINS[NEW])
    for trial in COVARIANCES[NEW]:
        mdm.adapt(trial[None], domains=["s2"])
    found = mdm.transform(COVARIANCES[NEW], domains=DOMAINS[NEW])
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_memory_follows_a_change():
    def distance(memory):
        step = Recenter().fit(COVARIANCES[:40])
        for trial in COVARIANCES[NEW]:
            step.adapt(trial[None], memory=memory)
        return SPD().dist(SPD().mean(step.transform(COVARIANCES[NEW])), np.eye(4))

    assert distance(10) < 0.3 and distance(None) > 1.5


def test_a_failed_adaptation_changes_nothing():
    mdm, broken = fitted(MDM()), COVARIANCES.copy()
    broken[-1] = 1e-10
    expected = mdm.transform(COVARIANCES[OLD], domains=DOMAINS[OLD])
    with pytest.raises(ValueError, match="119.*not positive definite"):
        mdm.adapt(broken, domains=DOMAINS)
    assert mdm.domains_ == ["s0", "s1"]
    assert np.array_equal(mdm.transform(COVARIANCES[OLD], domains=DOMAINS[OLD]), expected)
    with pytest.raises(ValueError, match="fitted without domains"):
        MDM().fit(COVARIANCES, y).adapt(COVARIANCES)


def test_transductive_takes_a_call_for_a_new_domain():
    expected = fitted(MDM()).transform(COVARIANCES[NEW], domains=DOMAINS[NEW])
    mdm = fitted(MDM(transductive=True))
    np.testing.assert_allclose(mdm.transform(COVARIANCES[NEW]), expected)
    assert mdm.fit(COVARIANCES[:40], y[:40]).score(COVARIANCES[NEW], y[NEW]) == 1


def test_a_pipeline_adapts_each_step_in_turn(routing):
    head = make_pipeline(TangentSpace(), LogisticRegression())
    pipeline = Pipeline(
        [("cov", Covariances()), ("none", "passthrough"), ("re", Recenter()), ("head", head)]
    ).fit(X[OLD], y[OLD], domains=DOMAINS[OLD])
    expected = pipeline.predict_proba(X[NEW], domains=DOMAINS[NEW])
    adapt(pipeline, X[NEW], domains=DOMAINS[NEW])
    np.testing.assert_allclose(pipeline.predict_proba(X[-1:], domains=["s2"]), expected[-1:])
    with pytest.raises(TypeError, match="nothing to adapt"):
        adapt(pipeline[:1], X)


@pytest.mark.parametrize("transform_input", [None, ["X_target_unlabeled"]])
def test_target_trials_pass_through_the_earlier_steps(routing, transform_input):
    steps = [FilterBank(100, (5, 45)), Covariances(), CSP(log=False), Recenter(), MDM()]
    pipeline = make_pipeline(*steps, transform_input=transform_input)
    expected = adapt(clone(pipeline).fit(X[OLD], y[OLD], domains=DOMAINS[OLD]), X[NEW])
    pipeline.fit(X[OLD], y[OLD], subjects=DOMAINS[OLD], X_target_unlabeled=X[NEW])
    np.testing.assert_allclose(pipeline.transform(X[-3:]), expected.transform(X[-3:]))


@pytest.mark.parametrize(("name", "head"), [("roc_auc", LogisticRegression()), ("r2", Ridge())])
def test_scorer_passes_domains_on(routing, name, head):
    pipeline, target = make_pipeline(TangentSpace(), head), 1.0 * (np.arange(120) % 4 == 0)
    options = {"cv": LeaveOneGroupOut(), "params": {"groups": DOMAINS, "domains": DOMAINS}}
    found = cross_val_score(pipeline, COVARIANCES, target, scoring=scorer(name), **options)
    pipeline.fit(COVARIANCES[OLD], target[OLD], domains=DOMAINS[OLD])
    method = pipeline.predict if name == "r2" else pipeline.decision_function
    score = r2_score if name == "r2" else roc_auc_score
    assert found[-1] == score(target[NEW], method(COVARIANCES[NEW], domains=DOMAINS[NEW]))


def test_scorers_serve_a_search_inside_a_cross_validation(routing):
    scoring = {name: scorer(name) for name in ("roc_auc", "neg_log_loss", "f1_macro")}
    search = GridSearchCV(MDM(), {"metric": ["AIRM"]}, scoring=scorer("roc_auc"), cv=2)
    options = {"cv": LeaveOneGroupOut(), "params": {"groups": DOMAINS, "domains": DOMAINS}}
    found = cross_validate(search, COVARIANCES, y, scoring=scoring, error_score="raise", **options)
    assert found["test_roc_auc"].min() == found["test_f1_macro"].min() == 1
