"""Geometric medians: known answers, outliers, and medians on a point of the data."""

import pytest
import torch
from pyriemann.geometry.median import median_riemann

from riemspd import SPD
from tests.geometry_support import (
    SCALES,
    assert_near,
    each_dtype,
    each_metric,
    each_path,
    eps,
    gradient,
    points,
    tangents,
)


def imbalance(M, median, x):
    """The length of the mean of the unit vectors towards the points."""
    vectors = M.to_vector(x.double(), median.double())
    return (vectors / vectors.norm(dim=-1, keepdim=True)).mean(0).norm(dim=-1)


@each_metric
@pytest.mark.parametrize("count", [1, 3, 41])
def test_the_median_of_numbers_is_the_middle_one(M, count):
    x = torch.randn(count, 1, 1, dtype=torch.float64).exp()
    assert_near(M.median(x), x.median(0).values, 1e-12)


@each_metric
@each_dtype
@pytest.mark.parametrize("condition", [4, 1e3])
def test_unit_vectors_balance(M, dtype, condition):
    x = points(9, n=4, condition=condition, dtype=dtype)
    assert imbalance(M, M.median(x), x) < max(eps(dtype) ** 0.75, 2e3 * eps(dtype))


@pytest.mark.parametrize(
    "metric, dtype, condition", [("AIRM", torch.float64, 1e12), ("BW", torch.float32, 1e6)]
)
def test_estimates_stay_in_the_cone(metric, dtype, condition):
    M, x = SPD(metric), points(3, 16, n=2, condition=condition, dtype=dtype)
    total = M.dist(M.median(x), x).sum(0)
    assert (total <= M.cdist(x.movedim(0, 1)).sum(-1).amin(-1) * 1.001).all()


def test_agrees_with_pyriemann():
    x = points(12, n=4, condition=30)
    expected = median_riemann(x.numpy(), tol=1e-13, maxiter=1000)
    assert_near(SPD().median(x), torch.from_numpy(expected), 1e-10)


@each_metric
def test_a_point_with_half_the_weight_is_the_median(M):
    x = points(4)
    assert_near(M.median(x, [1, 3.1, 1, 1]), x[1], 1e-12)
    assert_near(M.median(x[[0, 2, 1, 2, 2]]), x[2], 1e-12)
    assert_near(M.median(x[[3, 3]]), x[3], 1e-13)
    assert_near(M.median(x, [0, 0, 1, 0]), x[2], 1e-12)
    assert_near(M.median(x[:2]), M.geodesic(0.5, x[0], x[1]), 1e-12)


@each_metric
@each_path
def test_outliers_cannot_move_it_far(M, count):
    x = points(3 * count)
    spoilt = torch.cat([x, 1e8 * points(count // 3)])
    assert M.dist(M.median(spoilt), M.median(x)) < M.variance(x).sqrt() / 2


@each_metric
def test_two_tight_clusters(M):
    x = points(2, 1) + tangents(2, 5) / 30
    x = x.flatten(0, 1)
    assert imbalance(M, M.median(x), x) < 1e-10


@pytest.mark.parametrize("metric", ["AIRM", "LEM", "PEM", "BW"])
@pytest.mark.parametrize("scale", SCALES)
def test_it_follows_the_unit(metric, scale):
    M, x = SPD(metric), points(7, dtype=torch.float32)
    assert_near(M.median(scale * x) / scale, M.median(x), 5e-5)


@each_metric
def test_each_median_of_a_batch_is_as_if_alone(M):
    x, weights = points(2, 5), torch.rand(2, 5)
    x[0] *= 1e-6
    assert_near(M.median(x, weights, dim=1)[1], M.median(x[1], weights[1]), 1e-11)
    assert M.median(points(3, 0)).shape == (0, 3, 3)


@each_metric
@pytest.mark.parametrize("first", [1.0, 9.0])
def test_gradient(M, first):
    x, direction, probe = points(6), 1e-4 * tangents(6), torch.randn(3, 3)
    weights, change = torch.tensor([first, 1, 1, 1, 1, 1]).double(), 1e-5 * torch.randn(6).double()

    def function(x, weights):
        return (M.median(x, weights) * probe).sum()

    to_x, to_weights = gradient(function, x, weights)
    ends = [function(x + sign * direction, weights + sign * change) for sign in (1, -1)]
    found = (to_x * direction).sum() + to_weights @ change
    assert found == pytest.approx((ends[0] - ends[1]).item() / 2, rel=1e-5)
