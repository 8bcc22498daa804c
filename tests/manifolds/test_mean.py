"""Means and variances: known answers, weights, dimensions and spread-out data."""

import pytest
import torch

from riemspd import SPD
from tests.geometry_support import (
    SCALES,
    assert_near,
    diag,
    each_dtype,
    each_metric,
    each_path,
    eps,
    gradient,
    points,
)

curved = pytest.mark.parametrize("M", [SPD("AIRM"), SPD("BW")], ids=["AIRM", "BW"])


def imbalance(M, mean, x):
    """The length of the mean of the logmaps, as a share of the mean distance."""
    mean, x = mean.double(), x.double()
    return M.to_vector(x, mean).mean(0).norm(dim=-1) / M.dist(mean, x).mean(0)


@each_path
@each_metric
def test_mean_of_diagonal_matrices(M, count):
    x = torch.stack([diag(1, 1), diag(4, 9)]).expand(count, -1, -1, -1)
    assert_near(M.mean(x, dim=1), diag(2, 3) if M.metric.complete else diag(2.25, 4), 1e-14)


@pytest.mark.parametrize("seed", range(3))
def test_airm_mean_at_condition_1e6(seed):
    torch.manual_seed(seed)
    M, x = SPD(), points(20, n=10, condition=1e6)
    mean = M.mean(x)
    assert M.norm(mean, M.logmap(mean, x).mean(0)) < 1e-8


@curved
@each_path
@pytest.mark.parametrize(
    "dtype, condition",
    [(torch.float32, 1e2), (torch.float32, 1e4), (torch.float32, 1e6), (torch.float64, 1e12)],
)
@pytest.mark.parametrize("n", [2, 10])
def test_spread_out_data(M, n, dtype, condition, count):
    x = points(count, n=n, condition=condition, dtype=dtype)
    assert imbalance(M, M.mean(x), x) < (100 + condition) * eps(dtype)


def test_airm_mean_where_newtons_full_step_overshoots():
    x = points(3, 8, n=10, condition=1e12)
    assert imbalance(SPD(), SPD().mean(x), x).max() < 1e-9


@curved
@each_dtype
def test_sizes_far_apart(M, dtype):
    x = points(4, dtype=dtype) * torch.tensor(SCALES, dtype=dtype)[:, None, None]
    assert imbalance(M, M.mean(x), x) < 100 * eps(dtype)


@curved
@each_path
@each_dtype
def test_a_tight_cluster_far_from_the_identity(M, dtype, count):
    mixing = torch.linalg.cholesky(points(n=6, condition=1e4))
    x = (1e-12 * mixing @ points(count, n=6, condition=1.5) @ mixing.T).to(dtype)
    assert SPD().dist(M.mean(x), M.mean(x.double().flip(0))) < 4e4 * eps(dtype)


@each_metric
@each_path
def test_gradient_on_spread_out_data(M, count):
    x, weights = points(count, n=4, condition=1e3), torch.randn(4, 4)
    direction = 1e-5 * x @ points(count, n=4) @ x
    (slope,) = gradient(lambda x: M.mean(x) * weights, x)
    change = ((M.mean(x + direction) - M.mean(x - direction)) * weights).sum() / 2
    assert (slope * direction).sum() == pytest.approx(change.item(), rel=1e-5)
    (single,) = gradient(lambda x: M.mean(x) * weights, x.float())
    assert_near(single, slope, 4e3 * eps(torch.float32), slope.abs().max())


@each_metric
@pytest.mark.parametrize("scale", SCALES)
def test_mean_and_its_gradient_follow_the_unit(M, scale):
    x = points(5, dtype=torch.float32)
    assert_near(M.mean(scale * x) / scale, M.mean(x), 3e-5)
    assert_near(gradient(M.mean, scale * x)[0], gradient(M.mean, x)[0], 1e-4)


@each_metric
def test_weights_count_as_repeats(M):
    x = points(3)
    repeated = x[[0, 0, 0, 2]]
    for weights in ([3, 0, 1], [3e-40, 0, 1e-40], torch.tensor([6, 0, 2], dtype=torch.uint8)):
        assert_near(M.mean(x, weights), M.mean(repeated), 1e-11)
        assert M.variance(x, weights) == pytest.approx(M.variance(repeated).item(), rel=1e-11)
    assert_near(M.mean(x, [False, True, False]), x[1], 1e-13)
    assert M.mean(x.float(), [3, 0, 1]).dtype == torch.float32


@each_metric
def test_each_mean_of_a_batch_is_as_if_alone(M):
    x, weights = points(2, 4, 3), torch.rand(2, 4, 3)
    x[0, :, 0] = 1e-12 * points(4, condition=1e3)
    for dim in (1, -4):
        assert_near(M.mean(x, dim=dim)[1, 2], M.mean(x[1, :, 2]), 1e-11)
        assert_near(M.mean(x, weights, dim)[0, 0], M.mean(x[0, :, 0], weights[0, :, 0]), 1e-10)
    assert_near(M.mean(x, weights[0, :, 0], 1)[1, 2], M.mean(x[1, :, 2], weights[0, :, 0]), 1e-11)
    assert M.variance(x, dim=-3)[1, 2] == pytest.approx(M.variance(x[1, 2]).item())


@each_metric
def test_several_means_of_the_same_matrices(M):
    x, weights = points(2, 1, 4), torch.rand(2, 5, 4)
    assert_near(M.mean(x, weights, 2)[1, 3], M.mean(x[1, 0], weights[1, 3]), 1e-11)
    expected = M.variance(x[1, 0], weights[1, 3]).item()
    assert M.variance(x, weights, 2)[1, 3] == pytest.approx(expected)


@each_metric
def test_steps_approach_the_mean(M):
    x = points(6, condition=100)
    assert imbalance(M, M.mean(x, n_iter=30), x) < 1e-6
    with pytest.raises(ValueError, match="n_iter"):
        M.mean(x, n_iter=-1)


@each_metric
@pytest.mark.parametrize("n_iter", [None, 1])
def test_an_empty_batch_of_means(M, n_iter):
    assert M.mean(points(3, 0), n_iter=n_iter).shape == (0, 3, 3)


@each_metric
@pytest.mark.parametrize(
    "options, message",
    [
        ({"weights": [1, -1, 1]}, "weights must be finite and not negative"),
        ({"weights": [0, 0, 0]}, "not all zero"),
        ({"weights": [1, torch.nan, 1]}, "weights must be finite"),
        ({"weights": [1, torch.inf, 1]}, "weights must be finite"),
        ({"weights": [1, 1]}, r"weights must have shape \(3,\).*\(2,\)"),
        ({"weights": 1.0}, "weights must have shape"),
        ({"dim": 1}, "dim must be a batch dimension"),
        ({"dim": -1}, "last batch dimension is -3"),
    ],
)
def test_faulty_options(M, options, message):
    with pytest.raises(ValueError, match=message):
        M.mean(points(3), **options)


@each_metric
def test_no_matrices_have_no_mean(M):
    with pytest.raises(ValueError, match="no mean"):
        M.mean(points(0))
