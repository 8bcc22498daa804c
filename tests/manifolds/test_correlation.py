"""Correlation matrices against 80-digit arithmetic, and what is refused."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.oracle import Matrix, exact, mp, rounded
from riemspd import SPD, Correlation, linalg
from riemspd.manifolds.flat import NEAR
from riemspd.stats.pairwise import RESOLVED
from tests.geometry_support import assert_near, each_dtype, eps, gradient, points

NAMES = ("OLM", "LSM", "ECM")
each_metric = pytest.mark.parametrize("M", [Correlation(name) for name in NAMES], ids=NAMES)


def correlations(*batch, n=4, condition=30, dtype=torch.float64):
    return Correlation().projx(points(*batch, n=n, condition=condition)).to(dtype)


def off_log(c):
    log = Matrix(c).map(mp.log)
    return log - np.diag(log.diagonal())


def log_scaled(c):
    d = np.ones(len(c), dtype=object)
    for _ in range(200):  # Newton's method for Cd = 1/d, halved where it would leave d > 0
        step = np.array(list(mp.lu_solve((c + np.diag(d**-2)).tolist(), list(c @ d - 1 / d))))
        d = d - step / max(1, 2 * max(step / d))
        if max(abs(step)) < 1e-75:
            return Matrix(d[:, None] * c * d).map(mp.log)
    raise AssertionError("the oracle did not converge")


def unit_cholesky(c):
    low = Matrix(c).low
    return low / low.diagonal()[:, None]


CHARTS = {"OLM": off_log, "LSM": log_scaled, "ECM": unit_cholesky}


def true_dist(M, x, y):
    chart = CHARTS[M.metric.name]
    return mp.sqrt(((chart(x) - chart(y)) ** 2).sum())


@each_metric
@each_dtype
@pytest.mark.parametrize("fraction", [1.0, 1e-2, 1e-5, 1e-12])
def test_distances_and_gradients_keep_their_relative_accuracy(M, dtype, fraction):
    x, far = correlations(2)
    x, y = x.to(dtype), x.lerp(far, max(fraction, 30 * eps(dtype))).to(dtype)
    tolerance = 8 * Matrix(x).condition * eps(dtype)
    expected = true_dist(M, exact(x), exact(y))
    # LSM subtracts the charts of a pair that is not close, so its error is theirs, an absolute one.
    lost = max(1, float(1 / expected)) if M.metric.name == "LSM" and expected > NEAR / 2 else 1
    for found in M.dist(x, y), M.norm(x, M.logmap(x, y)):
        assert found.item() == pytest.approx(float(expected), rel=lost * tolerance, abs=0)
    # A table subtracts the charts of all pairs that are further apart than RESOLVED.
    found = M.cdist(torch.stack([x, y]))[0, 1]
    assert found.item() == pytest.approx(float(expected), rel=tolerance / RESOLVED, abs=0)
    u, h = M.proju(x, torch.randn_like(x)), mp.mpf(10) ** -35
    slope = (true_dist(M, exact(x) + h * exact(u), exact(y)) - expected) / h
    found = gradient(M.dist, x, y)[0]
    assert abs((found * u).sum() - float(slope)) <= lost * tolerance * found.norm() * u.norm()


@each_metric
@pytest.mark.parametrize("condition", [10, 1e8])
def test_the_mean_is_the_mean_of_the_charts(M, condition):
    x, chart = correlations(3, condition=condition), CHARTS[M.metric.name]
    mean = M.mean(x)
    worst = max(Matrix(c).condition for c in (mean, *x))
    expected = sum(chart(exact(c)) for c in x) / 3
    assert_near(rounded(chart(exact(mean))), rounded(expected), 8 * worst * eps(x.dtype))
    assert (mean.diagonal() == 1).all() and torch.equal(mean, mean.T)


@each_metric
@pytest.mark.parametrize("operation", ["to_vector", "mean", "logmap"])
def test_derivatives_pass_through_the_fixed_points(M, operation):
    def function(x):
        x = M.projx(x)
        return M.logmap(*x) if operation == "logmap" else getattr(M, operation)(x)

    x = torch.stack([torch.eye(3).double(), correlations(n=3)]).requires_grad_()
    assert torch.autograd.gradcheck(function, x, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)


def test_two_channels_are_apart_by_fishers_z():
    x, y = [[1, 0.3], [0.3, 1]], [[1, -0.9], [-0.9, 1]]
    gap = math.atanh(0.3) + math.atanh(0.9)
    assert Correlation("OLM").dist(x, y).item() == pytest.approx(2**0.5 * gap)
    assert Correlation("lsm").dist(x, y).item() == pytest.approx(2 * gap)


@each_metric
@each_dtype
def test_nearly_singular_matrices_come_back_from_their_vectors(M, dtype):
    x = correlations(20, n=12, condition=eps(dtype) ** -0.7, dtype=dtype)
    assert_near(M.from_vector(M.to_vector(x)), x, eps(dtype) ** 0.5)


@each_metric
@each_dtype
def test_retr_survives_any_step_and_expmap_refuses_one_too_long(M, dtype):
    x = correlations(3, dtype=dtype)
    u = 1e9 * M.proju(x, torch.randn_like(x))
    assert M.check_point_on_manifold(M.retr(x, u))
    with pytest.raises(ValueError, match="too long"):
        M.expmap(x, u)


def test_projx_gives_the_correlations_of_covariances_in_any_units():
    x, gains = correlations(2), torch.tensor([1e-13, 1e-6, 1.0, 1e3]).double()
    assert_close(Correlation().projx(gains[:, None] * x * gains), x)
    for broken in torch.zeros(3, 3), torch.ones(3, 3), torch.randn(3, 3):
        Correlation().check(Correlation().projx(broken))


@each_metric
@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda c: 2 * c, r"y\[1\] is not a correlation.*projx.*signal.correlation"),
        (torch.ones_like, r"y\[1\] is not a correlation.*signal.correlation"),
        (torch.tril, r"y\[1\] is not symmetric"),
        (lambda c: c * math.nan, r"y\[1\] contains NaN"),
    ],
)
def test_a_matrix_off_the_manifold_is_named(M, spoil, message):
    x, y = correlations(2, 3)
    y[1] = spoil(y[1])
    with pytest.raises(linalg.MatrixError, match=message):
        M.dist(x, y)


def test_other_kinds_of_argument_are_refused():
    with pytest.raises(TypeError, match="must be real"):
        Correlation().to_vector(torch.eye(2) + 0j)
    with pytest.raises(ValueError, match="signal.correlation first"):
        Correlation().mean(torch.randn(3, 4, 50))
    with pytest.raises(ValueError, match="OLM, LSM, ECM"):
        Correlation("AIRM")
    with pytest.raises(TypeError, match="for SPD matrices"):
        SPD(Correlation().metric)
    with pytest.raises(ValueError, match="proju"):
        Correlation().expmap(torch.eye(2), torch.eye(2))
