import numpy as np
import pyriemann
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from riemspd import SPD, linalg, signal
from riemspd.estimators import MDM, Covariances, TangentSpace
from tests.device_support import Counts
from tests.estimators_support import problem, recorded_imagery

METRICS = ["AIRM", "LEM", "LCM", "PEM", "BW"]
X, y, DOMAINS = problem(n_domains=3)
COVARIANCES = Covariances().fit_transform(X)


@pytest.fixture(scope="module")
def recorded(data_folder):
    return recorded_imagery(data_folder)


def test_tangent_space_reproduces_pyriemann(recorded):
    signals, labels = recorded
    ours = make_pipeline(Covariances(signal.oas), TangentSpace(), LogisticRegression())
    theirs = make_pipeline(
        pyriemann.estimation.Covariances("oas"),
        pyriemann.tangentspace.TangentSpace(),
        LogisticRegression(),
    )
    for pipeline in (ours, theirs):
        pipeline.fit(signals[::2], labels[::2])
    np.testing.assert_allclose(
        ours[:2].transform(signals), theirs[:2].transform(signals), atol=1e-6
    )
    assert np.array_equal(ours.predict(signals), theirs.predict(signals))


@pytest.mark.parametrize(
    ("metric", "name", "scale"),
    [
        ("AIRM", "riemann", "auto"),
        ("LEM", "logeuclid", "auto"),
        ("BW", "wasserstein", "auto"),
        ("LCM", "logchol", 1.0),
    ],
)
def test_mdm_reproduces_pyriemann(recorded, metric, name, scale):
    signals, labels = recorded
    matrices, weights = Covariances().transform(1e6 * signals), np.linspace(1, 3, 30)
    ours, theirs = MDM(metric, scale=scale), pyriemann.classification.MDM(name)
    for estimator in (ours, theirs):
        estimator.fit(matrices[::2], labels[::2], sample_weight=weights)
    np.testing.assert_allclose(ours.covmeans_, theirs.covmeans_, rtol=1e-5)
    assert np.array_equal(ours.predict(matrices), theirs.predict(matrices))
    if metric != "BW":  # whose distances are in our own unit
        np.testing.assert_allclose(
            ours.predict_proba(matrices), theirs.predict_proba(matrices), atol=1e-6
        )


@pytest.mark.parametrize("metric", METRICS)
class TestEachMetric:
    def test_tangent_vectors_are_centred_and_as_long_as_the_distance(self, metric):
        tangent = TangentSpace(metric, scale=1.0)
        vectors = tangent.fit_transform(1e10 * COVARIANCES)
        distances = SPD(metric).dist(tangent.reference_, 1e10 * COVARIANCES)
        np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), distances)
        np.testing.assert_allclose(vectors.mean(0), 0, atol=1e-8)

    @pytest.mark.parametrize("kind", [TangentSpace, MDM])
    @pytest.mark.parametrize("domains", [None, DOMAINS])
    def test_unit_does_not_matter(self, metric, kind, domains):
        volts = kind(metric).fit_transform(COVARIANCES, y, domains=domains)
        tesla = kind(metric).fit_transform(np.float32(1e-16 * COVARIANCES), y, domains=domains)
        np.testing.assert_allclose(tesla, volts, atol=1e-4)

    @pytest.mark.parametrize("estimator", [TangentSpace(scale=1e-5), MDM(scale=1e-5)])
    def test_weights_count_as_repeats(self, metric, estimator):
        counts = np.arange(len(y)) % 3
        estimator = clone(estimator).set_params(metric=metric)
        weighted = clone(estimator).fit(COVARIANCES, y, sample_weight=counts, domains=DOMAINS)
        repeated = estimator.fit(
            COVARIANCES.repeat(counts, 0), y.repeat(counts), domains=DOMAINS.repeat(counts)
        )
        np.testing.assert_allclose(
            weighted.transform(COVARIANCES, domains=DOMAINS),
            repeated.transform(COVARIANCES, domains=DOMAINS),
            atol=1e-7,
        )

    def test_a_new_domain_is_centred_on_its_own_trials(self, metric):
        signals, _, domains = problem(n_trials=32, n_domains=3)
        matrices = Covariances().fit_transform(signals)
        tangent = TangentSpace(metric).fit(matrices[:64], domains=domains[:64])
        vectors = tangent.transform(matrices, domains=domains)
        np.testing.assert_allclose(vectors.reshape(3, 32, -1).mean(1), 0, atol=1e-7)
        np.testing.assert_allclose(tangent.transform(matrices[:1], domains=["s0"]), vectors[:1])
        back = tangent.inverse_transform(vectors[:64], domains=domains[:64])
        np.testing.assert_allclose(back, matrices[:64], atol=1e-9 * matrices.max())
        assert tangent.domains_ == ["s0", "s1"]

    def test_average_reference(self, metric):
        signals = np.float32(X[:24] - X[:24].mean(1, keepdims=True))
        pipeline = make_pipeline(Covariances(), MDM(metric)).fit(signals[:12], y[:12])
        assert pipeline.score(signals[12:], y[12:24]) == 1


def test_recentring_is_what_makes_transfer_work():
    plain = MDM().fit(COVARIANCES[:24], y[:24])
    recentred = MDM().fit(COVARIANCES[:24], y[:24], domains=DOMAINS[:24])
    assert plain.score(COVARIANCES[48:], y[48:]) == 0.5
    assert recentred.score(COVARIANCES[48:], y[48:], domains=DOMAINS[48:]) == 1


def test_bands_are_treated_apart():
    bands = [COVARIANCES, COVARIANCES[:, ::-1, ::-1] * 2]
    joined = np.stack(bands, 1)
    vectors = np.hstack([TangentSpace().fit_transform(band) for band in bands])
    squares = sum(MDM().fit_transform(band, y) ** 2 for band in bands)
    np.testing.assert_allclose(TangentSpace().fit_transform(joined), vectors, atol=1e-8)
    np.testing.assert_allclose(MDM().fit_transform(joined, y) ** 2, squares)


def test_bad_matrices_and_weights_are_named():
    singular = COVARIANCES.copy()
    singular[7] = 1e-10
    with pytest.raises(ValueError, match=r"\[7\].*rank 1"):
        MDM().fit(singular, y)
    with pytest.raises(ValueError, match=r"Covariances\(\) before"):
        TangentSpace().fit(X)
    with pytest.raises(ValueError, match="class 'left' is zero"):
        MDM().fit(COVARIANCES, y, sample_weight=y == "right")
    with pytest.raises(ValueError, match=r"sample_weight\[0\] is -1"):
        MDM().fit(COVARIANCES, y, sample_weight=np.arange(len(y)) - 1)


def test_medians_withstand_spikes(recorded):
    signals, labels = (values[recorded[1] < 2] for values in recorded)
    spiked = signals.copy()
    spiked[[0, 20, 40], :, 100] += 0.05 * np.random.default_rng(0).standard_normal((3, 21))

    def score(center, data):
        return cross_val_score(make_pipeline(Covariances(), MDM(center=center)), data, labels, cv=3)

    assert score("median", spiked).mean() > 0.8 and score("mean", spiked).mean() < 0.7


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", [TangentSpace, MDM])
def test_the_reference_is_factored_once_unless_it_changes(kind, metric):
    def decompositions(call):
        with linalg.use_backend("torch"), Counts() as counts:
            call()
        return counts.decomposed.total()

    fitted = kind(metric).fit(COVARIANCES, y)
    before = fitted.transform(COVARIANCES)
    decompositions(lambda: fitted.transform(COVARIANCES[:1]))
    three, six = (decompositions(lambda n=n: fitted.transform(COVARIANCES[:n])) for n in (3, 6))
    assert six == 2 * three
    (fitted.reference_ if kind is TangentSpace else fitted.covmeans_)[...] *= 2
    assert not np.allclose(fitted.transform(COVARIANCES), before)
