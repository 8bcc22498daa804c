from functools import partial

import numpy as np
import pyriemann
import pytest
from pyriemann.geometry.ajd import ajd_pham
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from riemspd import SPD, datasets
from riemspd.estimators import CSP, Covariances, SPoC, TangentSpace, XdawnCovariances
from tests.estimators_support import problem, recorded_imagery

X, y, _ = problem(n_trials=40, n_chans=6)
COVARIANCES = Covariances().fit_transform(X)
ERP = datasets.make_erp(360).filter((1, 20)).crop(0, 0.7)


@pytest.fixture(scope="module")
def recorded(data_folder):
    signals, labels = recorded_imagery(data_folder)
    return Covariances().fit_transform(signals), labels


@pytest.mark.parametrize(("metric", "name"), [(None, "euclid"), ("AIRM", "riemann")])
def test_csp_reproduces_pyriemann(recorded, metric, name):
    matrices, labels = (values[recorded[1] < 2] for values in recorded)
    ours, theirs = CSP(metric=metric), pyriemann.spatialfilters.CSP(metric=name)
    found, expected = (csp.fit(matrices, labels).transform(matrices) for csp in (ours, theirs))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_allclose(abs(ours.patterns_), abs(theirs.patterns_), rtol=1e-4)


def test_csp_of_four_classes_finds_pyriemanns_sources(recorded):
    matrices, labels = recorded
    balanced = np.concatenate([np.flatnonzero(labels == label)[:7] for label in range(4)])
    matrices, labels = matrices[balanced], labels[balanced]
    found = CSP().fit_transform(matrices, labels)
    converged = partial(ajd_pham, n_iter_max=200, eps=1e-12)
    expected = pyriemann.spatialfilters.CSP(ajd_method=converged).fit_transform(matrices, labels)
    assert np.corrcoef(found.T, expected.T).diagonal(4).min() > 0.99


def test_spoc_reproduces_pyriemann(recorded):
    matrices, target = recorded[0], np.log(recorded[0][:, 8, 8])
    expected = pyriemann.spatialfilters.SPoC().fit_transform(matrices, target)
    np.testing.assert_allclose(SPoC().fit_transform(matrices, target), expected, atol=1e-6)


def test_xdawn_reproduces_pyriemann(data_folder):
    with np.load(data_folder / "muse_p300" / "S01.npz") as data:
        signals, labels = data["X"][:300] * np.float64(data["scale"]), data["y"][:300]
    signals -= signals.mean(-1, keepdims=True)  # pyRiemann would take offsets for signal
    found = XdawnCovariances(1, estimator="scm").fit_transform(signals, labels)
    expected = pyriemann.estimation.XdawnCovariances(1).fit_transform(signals, labels)
    np.testing.assert_allclose(SPD().cdist(found[:30]), SPD().cdist(expected[:30]), atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("dtype", [float, complex])
def test_csp_unmixes_sources_exactly(n_classes, dtype):
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((5, 10)).view(dtype)[:, :5]
    powers = rng.lognormal(size=(n_classes, 5))
    matrices = (mixing * powers[:, None]) @ mixing.conj().T
    csp = CSP(5).fit(matrices, np.arange(n_classes))
    unmixed = np.sort(abs(csp.filters_.conj() @ mixing))
    assert (unmixed[:, -2] < 1e-4 * unmixed[:, -1]).all()
    np.testing.assert_allclose(csp.filters_.conj() @ csp.patterns_.T, np.eye(5), atol=1e-9)


@pytest.mark.parametrize("kind", [CSP, SPoC])
@pytest.mark.parametrize("metric", [None, "AIRM", "LEM", "LCM", "PEM", "BW"])
def test_any_metric_gives_the_same_features_in_any_unit(kind, metric):
    target = y == "left"
    volts = kind(2, metric=metric).fit_transform(COVARIANCES, target)
    tesla = kind(2, metric=metric).fit_transform(np.float32(1e-16 * COVARIANCES), target)
    np.testing.assert_allclose(tesla, volts, atol=1e-3)
    assert abs(np.corrcoef(volts.T, target)[-1, :2]).min() > 0.9


@pytest.mark.parametrize("labels", [y, np.arange(40) % 4])
def test_bands_get_their_own_filters_and_powers_are_diagonals(labels):
    bands = [COVARIANCES, 2 * COVARIANCES[:, ::-1, ::-1]]
    apart = np.hstack([CSP(2).fit_transform(band, labels) for band in bands])
    np.testing.assert_allclose(CSP(2).fit_transform(np.stack(bands, 1), labels), apart)
    sources = CSP(2, log=False).fit_transform(np.stack(bands, 1), labels)
    np.testing.assert_allclose(np.log(sources.diagonal(0, -1, -2)).reshape(40, 4), apart)


def speller(signals):
    pipeline = make_pipeline(XdawnCovariances(2), TangentSpace(), LogisticRegression())
    return pipeline.fit(signals[:240], ERP.y[:240]).predict_proba(signals[240:])[:, 1]


def test_xdawn_decodes_responses_under_any_gain_offset_and_reference():
    signals = np.float64(ERP.X)
    expected = speller(signals)
    assert roc_auc_score(ERP.y[240:], expected) > 0.75
    spoilt = (signals + 1.0) * np.geomspace(1e-8, 1e5, 16)[:, None]
    np.testing.assert_allclose(speller(spoilt), expected, atol=1e-5)
    referenced = np.concatenate([ERP.X - ERP.X.mean(1, keepdims=True), 0 * ERP.X[:, :1]], 1)
    assert roc_auc_score(ERP.y[240:], speller(referenced)) > 0.75


def test_mistakes_are_explained():
    xdawn = XdawnCovariances(classes=[1]).fit(ERP.X, ERP.y)
    assert xdawn.transform(ERP.X[:3]).shape == (3, 8, 8)
    lopsided = COVARIANCES.copy()
    lopsided[3, 0, 1] += lopsided[3, 0, 0] / 2
    for call, message in [
        (lambda: xdawn.transform(ERP.X[..., 1:]), "same times"),
        (lambda: xdawn.transform(1e6 * ERP.X), "another unit"),
        (lambda: XdawnCovariances(classes=["target"]).fit(ERP.X, ERP.y), r"some of \[0, 1\]"),
        (lambda: CSP().fit(X, y), r"Covariances\(\) before"),
        (lambda: CSP().fit(lopsided, y), r"X\[3\] is not symmetric"),
        (lambda: CSP().fit(COVARIANCES, y).transform(lopsided), r"X\[3\] is not symmetric"),
        (lambda: SPoC().fit(COVARIANCES, np.ones(40)), "varies"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
