"""The estimators of points on manifolds other than the real cone."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import riemspd
from riemspd.estimators import MDM, KMeans, Potato, TangentSpace

y = np.arange(24) % 2


@pytest.fixture(
    params=[
        ("Grassmann", (5, 2), torch.float64),
        ("Stiefel", (5, 2), torch.float64),
        ("Correlation", (4, 4), torch.float64),
        ("SPD", (3, 3), torch.complex128),
    ],
    ids=lambda case: case[0],
)
def clouds(request):
    """A manifold, and two clouds of points on it."""
    name, shape, dtype = request.param
    M = getattr(riemspd, name)()
    base = M.random(*shape, dtype=dtype).as_subclass(torch.Tensor)
    vectors = 0.03 * np.random.default_rng(0).standard_normal((24, M.dimension(shape, dtype)))
    vectors[:, -1] += 0.6 * (y - 0.5)
    return M, M.from_vector(vectors, base).numpy()


def test_classes_and_clusters_are_found(clouds):
    M, X = clouds
    tangent = make_pipeline(TangentSpace(M), LogisticRegression())
    for classifier in (MDM(M), MDM(M, center="median"), tangent):
        assert classifier.fit(X[:12], y[:12]).score(X[12:], y[12:]) == 1
    assert adjusted_rand_score(y, KMeans(metric=M, n_init=2, random_state=0).fit_predict(X)) == 1
    assert Potato(M).fit(X[::2]).predict(X).tolist() == (y == 0).tolist()


def test_vectors_are_as_long_as_distances_and_give_the_points_back(clouds):
    M, X = clouds
    tangent = TangentSpace(M)
    vectors = tangent.fit_transform(X)
    assert vectors.shape[1] == len(tangent.get_feature_names_out())
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), M.dist(tangent.reference_, X))
    np.testing.assert_allclose(M.dist(tangent.inverse_transform(vectors), X), 0, atol=1e-7)


def test_domains_are_recentred_or_refused(clouds):
    M, X = clouds
    if M.can_translate:
        vectors = TangentSpace(M).fit_transform(X, domains=y)
        np.testing.assert_allclose(vectors[::2].mean(0), 0, atol=1e-7)
    else:
        with pytest.raises(ValueError, match="cannot be recentred"):
            TangentSpace(M).fit(X, domains=y)


def test_a_point_off_the_manifold_is_named(clouds):
    M, X = clouds
    X[7, 0] *= 2
    with pytest.raises(ValueError, match=r"X\[7\]"):
        MDM(M).fit(X, y)
