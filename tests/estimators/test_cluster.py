import numpy as np
import pytest
from pyriemann import artifact_detection, clustering
from sklearn.metrics import adjusted_rand_score

from riemspd import SPD
from riemspd.estimators import Covariances, KMeans, Potato
from tests.estimators_support import problem, recorded_imagery

X, y, _ = problem(n_trials=60)
COVARIANCES = Covariances().fit_transform(X)
METRICS = ["AIRM", "LEM", "LCM", "PEM", "BW"]


@pytest.fixture(scope="module")
def recorded(data_folder):
    return Covariances().fit_transform(recorded_imagery(data_folder)[0])


def test_kmeans_reproduces_pyriemann(recorded):
    theirs = clustering.Kmeans(3, init=recorded[:3]).fit(recorded)
    ours = KMeans(3, init=recorded[:3]).fit(recorded)
    assert np.array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.transform(recorded), theirs.transform(recorded), atol=1e-6)
    assert KMeans(3, random_state=0).fit(recorded).inertia_ <= ours.inertia_


def test_potato_reproduces_pyriemann(recorded):
    spoilt = recorded * np.where(np.arange(len(recorded)) % 30, 1, 50)[:, None, None]
    ours, theirs = Potato().fit(spoilt), artifact_detection.Potato().fit(spoilt)
    np.testing.assert_allclose(ours.transform(spoilt), theirs.transform(spoilt), atol=1e-5)
    assert np.array_equal(ours.predict(spoilt), theirs.predict(spoilt))


@pytest.mark.parametrize("metric", METRICS)
def test_centres_are_the_means_of_the_nearest_trials(metric):
    fitted = KMeans(2, metric=metric, n_init=2, random_state=0, scale=1.0).fit(1e10 * COVARIANCES)
    assert adjusted_rand_score(y, fitted.labels_) == 1
    assert np.array_equal(fitted.predict(1e10 * COVARIANCES), fitted.labels_)
    assert fitted.score(1e10 * COVARIANCES) == pytest.approx(-fitted.inertia_)
    for index, center in enumerate(fitted.cluster_centers_):
        expected = SPD(metric).mean(1e10 * COVARIANCES[fitted.labels_ == index])
        np.testing.assert_allclose(center, expected, atol=1e-8)


@pytest.mark.parametrize("metric", METRICS)
def test_the_potato_finds_artefacts_even_one_at_a_time(metric):
    spoilt = X.copy()
    spoilt[[4, 17], 2, 30] = 1e-3
    matrices = Covariances().fit_transform(spoilt)
    fitted = Potato(metric)
    assert np.flatnonzero(~fitted.fit_predict(matrices)).tolist() == [4, 17]
    assert not fitted.predict(1e6 * matrices[:1])[0]


def test_mistakes_are_explained():
    with pytest.raises(ValueError, match="no spread"):
        Potato().fit(COVARIANCES[:1])
    with pytest.raises(ValueError, match=r"init shaped \(2, 4, 4\)"):
        KMeans(2, init=COVARIANCES[:3]).fit(COVARIANCES)
