"""Trials and targets that once gave chance, or an error that did not help."""

import mne
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.pipeline import make_pipeline, make_union

import riemspd
from riemspd import Correlation, Grassmann, nn, signal
from riemspd.estimators import (
    MDM,
    AutoClassifier,
    Covariances,
    FilterBank,
    SPDClassifier,
    SPDRegressor,
    TangentSpace,
    XdawnCovariances,
    adapt,
)
from tests.estimators_support import as_epochs, problem

X, y, DOMAINS = problem(n_domains=2)
QUICK = {"max_epochs": 1, "verbose": False, "random_state": 0}
NETWORK, AUTO = SPDClassifier("SPDNet", **QUICK), AutoClassifier(verbose=False)
COVARIANCES = signal.covariance(X).numpy()


def answer(fitted, x):
    return fitted.predict(x) if hasattr(fitted, "predict") else fitted.transform(x)


def with_flat(x, *index):
    x = x.copy()
    x[index] = 0
    return x


def test_triggers_and_channels_that_were_flat_before_may_be_flat():
    x = with_flat(X, 40, 2)
    x[:, 3] = np.arange(64) == 5
    found = Covariances().fit(x).transform(with_flat(X, slice(None), slice(2, 4)))
    assert np.isfinite(found).all()


@pytest.mark.parametrize("estimator", [XdawnCovariances(2), AUTO])
def test_epochs_that_start_at_another_time(estimator):
    epochs = as_epochs(X)
    early = mne.EpochsArray(X, epochs.info, tmin=-0.2, verbose=False)
    fitted = clone(estimator).fit(epochs, y)
    for later in (early, [epochs[0], early[1]]):
        with pytest.raises(ValueError, match="tmin=-0.2"):
            answer(fitted, later)
    assert len(Covariances().fit(epochs).transform([epochs[0], early[1]])) == 2


@pytest.mark.parametrize("sevenths", range(7, 13))  # each unit rounds in its own way
def test_a_target_with_a_large_offset(sevenths):
    x, target = X * sevenths / 7, (y == "left") * 1.0
    plain, moved = (SPDRegressor("SPDNet", **QUICK).fit(x, target + c) for c in (0, 1e8))
    assert np.allclose(moved.predict(x) - 1e8, plain.predict(x), atol=1e-3)


@pytest.mark.parametrize(("estimator", "x"), [(MDM(), COVARIANCES), (NETWORK, X), (AUTO, X)])
def test_domains_that_hold_one_class_with_weight(estimator, x):
    weights = (y == "left") == (DOMAINS == "s0")
    with pytest.raises(ValueError, match="each hold one class"):
        clone(estimator).fit(x, y, domains=DOMAINS, sample_weight=weights)


def test_adapt_reaches_into_a_union():
    branch = make_pipeline(Covariances(), TangentSpace(transductive=True))
    pipeline = make_pipeline(FilterBank(100, (8, 30)), make_union(branch, clone(branch))).fit(X, y)
    alone = make_pipeline(FilterBank(100, (8, 30)), clone(branch)).fit(X, y)
    found, expected = (adapt(p, X[:9]).transform(X[9:10]) for p in (pipeline, alone))
    assert np.allclose(found, np.hstack([expected, expected]))


def test_adapt_refuses_to_skip_a_step():
    voting = VotingClassifier([("mdm", MDM(transductive=True))]).fit(COVARIANCES, y)
    with pytest.raises(TypeError, match="inside VotingClassifier"):
        adapt(voting, COVARIANCES)


def test_a_saved_model_remembers_that_it_expects_whitening(tmp_path):
    riemspd.save(clone(NETWORK).fit(X, y, domains=DOMAINS).module_, tmp_path / "model")
    with pytest.raises(ValueError, match="to both fits"):
        SPDClassifier(riemspd.load(tmp_path / "model"), **QUICK).fit(X, y)


def test_errors_about_other_manifolds_name_the_remedy():
    def network(shape, manifold):
        module = torch.nn.Sequential(nn.PrototypeClassifier(shape, 2, metric=manifold))
        return SPDClassifier(module, **QUICK)

    with pytest.raises(ValueError, match="leave domains out"):
        network(4, Correlation()).fit(signal.correlation(X.cumsum(1)), y, domains=DOMAINS)
    lines = np.linalg.eigh(COVARIANCES)[1][..., -1:]
    with pytest.raises(ValueError, match="time_axis=-1, points such as Grassmann's"):
        network((4, 1), Grassmann()).fit(lines, y)
    fitted = network((4, 1), Grassmann()).set_params(time_axis=-1).fit(lines, y)
    assert len(fitted.predict(lines)) == len(y)
    with pytest.raises(ValueError, match=r'Correlation\("OLM"\)'):
        MDM("OLM").fit(COVARIANCES, y)
