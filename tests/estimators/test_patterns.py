import mne
import numpy as np
import pytest
from mne.decoding import LinearModel, get_coef
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from riemspd.estimators import (
    CSP,
    MDM,
    Covariances,
    FilterBank,
    Recenter,
    SPoC,
    TangentSpace,
    XdawnCovariances,
    patterns,
)

RNG = np.random.default_rng(0)
MIXING = RNG.standard_normal((8, 8)) * np.array([1, 1, 1, 1, 1, 1, 0.1, 2])[:, None]
LEVEL = RNG.standard_normal(120)
LABELS = LEVEL > 0
SOURCES = RNG.standard_normal((120, 8, 200)) * RNG.lognormal(0, 0.2, (120, 8, 1))
X = 1e-5 * MIXING @ (SOURCES * np.exp(0.3 * np.outer(LEVEL, np.eye(8)[0]))[..., None])
BANDS = [(5, 20), (20, 45)]


def correlation(pattern):
    return abs(np.corrcoef(pattern, MIXING[:, 0])[0, 1])


@pytest.mark.parametrize(
    ("steps", "y"),
    [
        ([CSP(), LogisticRegression()], LABELS),
        ([CSP()], np.digitize(LEVEL, [-0.4, 0.4])),
        ([SPoC(), Ridge()], LEVEL),
        ([MDM()], LABELS),
        ([MDM(transductive=True)], np.digitize(LEVEL, [-0.4, 0.4])),
        ([TangentSpace(), LogisticRegression()], LABELS),
        ([TangentSpace("LEM"), StandardScaler(), Ridge()], LEVEL),
        ([TangentSpace("BW", transductive=True), SVC()], LABELS),
        ([Recenter(rescale=True), CSP(log=False), TangentSpace(), Ridge()], LABELS),
    ],
)
@pytest.mark.parametrize(
    "bank", ["passthrough", FilterBank(100, BANDS), FilterBank(100, BANDS, stack=True)]
)
def test_the_planted_source_comes_first(bank, steps, y):
    found = patterns(make_pipeline(bank, Covariances(), *steps).fit(X, y))
    assert found.shape[1] == 8 and correlation(found[0]) > 0.9
    np.testing.assert_allclose(np.linalg.norm(found, axis=1), 1)


def test_a_planted_response_comes_first():
    wave = np.outer(LABELS, np.hanning(200) * np.sin(np.arange(200) / 10))
    signals = MIXING @ SOURCES + MIXING[:, :1] * wave[:, None]
    pipeline = make_pipeline(XdawnCovariances(2), TangentSpace(), LogisticRegression())
    assert correlation(patterns(pipeline.fit(signals, LABELS))[0]) > 0.9


def test_unknown_steps_are_refused():
    scaler = mne.decoding.Scaler(scalings="mean")
    with pytest.raises(TypeError, match="cannot undo Scaler"):
        patterns(make_pipeline(scaler, Covariances(), MDM()).fit(X, LABELS))
    with pytest.raises(TypeError, match="before its decoder"):
        patterns(make_pipeline(Covariances(), TangentSpace()).fit(X))


def test_get_coef_reaches_the_sensors():
    head = LinearModel(LogisticRegression())
    pipeline = make_pipeline(Covariances(), TangentSpace(), head).fit(X, LABELS)
    moved = get_coef(pipeline, "patterns_", inverse_transform=True) - pipeline[1].reference_
    assert correlation(np.linalg.svd(moved)[0][:, 0]) > 0.9
    pipeline = make_pipeline(Covariances(), CSP(), head).fit(X, LABELS)
    assert correlation(get_coef(pipeline, "patterns_", inverse_transform=True)[:, 0]) > 0.9


def test_get_coef_reads_a_named_step():
    pytest.importorskip("mne", minversion="1.11")
    pipeline = make_pipeline(Covariances(), CSP(), LogisticRegression()).fit(X, LABELS)
    assert correlation(get_coef(pipeline, "patterns_", step_name="csp")[0]) > 0.9
