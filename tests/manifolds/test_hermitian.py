"""SPD on complex Hermitian matrices. Their distances meet mpmath in test_distance_accuracy."""

import geoopt
import pytest
import torch
from pyriemann.geometry import distance, geodesic, mean

from benchmarks.oracle import rotated, spread
from riemspd import SPD, linalg
from tests.geometry_support import each_metric, each_path

close = torch.testing.assert_close


def points(*batch, n=3):
    sizes = 1 + torch.rand(*batch, 1, dtype=torch.float64)
    return rotated(sizes * spread(n, 4), dtype=torch.complex128)


def tangents(*batch, n=3):
    return linalg.sym(torch.randn(*batch, n, n, dtype=torch.complex128)) / 30


@each_path
@each_metric
def test_maps_agree_with_each_other(M, count):
    x, y, (u, v) = points(), points(count), tangents(2, count)
    vectors, length = M.to_vector(y, x), M.dist(x, y)
    assert vectors.shape == (count, M.dimension(3, y.dtype)) == (count, 9)
    assert vectors.dtype == length.dtype == M.inner(x, u, v).dtype == torch.float64
    close(vectors.norm(dim=-1), length)
    close(M.norm(x, M.logmap(x, y)), length)
    close(M.cdist(y, x[None])[:, 0], length)
    close(M.from_vector(vectors, x), y)
    close(M.from_vector(M.to_vector(y), like=y), y)
    close(M.logmap(x, M.expmap(x, u)), u)
    close(M.dilate(y, 0.3), M.geodesic(0.3, M.origin_like(y), y))
    close(M.inner(y, M.transp(x, y, u), M.transp(x, y, v)), M.inner(x, u, v))
    close(M.inner(x, M.egrad2rgrad(x, u), v), linalg.dot(u, v)[:, 0, 0])
    end, carried = M.retr_transp(x, u, v)
    close(end, M.expmap(x, u))
    close(M.norm(end, carried), M.norm(x, v))
    close(M.mean(M.translate(y, M.mean(y), x)), x)
    units = M.to_vector(y, M.median(y)) / M.dist(y, M.median(y))[:, None]
    assert units.mean(0).norm() < 1e-10


@each_metric
def test_real_matrices_are_a_special_case(M):
    x = points(4).real
    close(M.mean(x + 0j), M.mean(x) + 0j)
    close(M.to_vector(x + 0j, x[0]), torch.nn.functional.pad(M.to_vector(x, x[0]), (0, 3)))


@pytest.mark.parametrize(
    "metric, name",
    [("AIRM", "riemann"), ("LEM", "logeuclid"), ("LCM", "logchol"), ("BW", "wasserstein")],
)
def test_agrees_with_pyriemann(metric, name):
    M, x = SPD(metric), points(6, n=4)
    a, options = x.numpy(), {"tol": 1e-14, "maxiter": 500} if metric in ("AIRM", "BW") else {}
    expected = distance.distance(a[0], a[1], metric=name)
    assert M.dist(x[0], x[1]).item() == pytest.approx(expected, rel=1e-12)
    expected = torch.from_numpy(getattr(mean, f"mean_{name}")(a, **options))
    close(M.mean(x), expected, rtol=0, atol=1e-11)
    expected = torch.from_numpy(geodesic.geodesic(a[0], a[1], 0.3, metric=name))
    close(M.geodesic(0.3, x[0], x[1]), expected, rtol=0, atol=1e-12)


def test_pem_agrees_with_pyriemann():
    M, x = SPD("PEM"), points(6, n=4)
    expected = distance.distance_poweuclid(x[0].numpy(), x[1].numpy(), 0.5)
    assert M.dist(x[0], x[1]).item() == pytest.approx(expected, rel=1e-12)
    close(M.mean(x), torch.from_numpy(mean.mean_poweuclid(x.numpy(), 0.5)), rtol=0, atol=1e-12)


METHODS = {
    "logmap": lambda M, x, y, u: M.logmap(x, y),
    "retr": lambda M, x, y, u: M.retr(x, u - 2.5 * x),
    "transp": lambda M, x, y, u: M.transp(x, y, u),
    "geodesic": lambda M, x, y, u: M.geodesic(0.3 + u[0, 0, 0].real, x, y),
    "mean": lambda M, x, y, u: M.mean(y, 1 + u[:, 0, 0].real),
    "median": lambda M, x, y, u: M.median(y),
    "to_vector": lambda M, x, y, u: M.to_vector(y, x),
    "from_vector": lambda M, x, y, u: M.from_vector(linalg.coordinates(u), x),
    "translate": lambda M, x, y, u: M.translate(y, x, x + u),
    "cdist": lambda M, x, y, u: M.cdist(y),
}


@each_metric
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_derivatives_match_finite_differences(M, method, order):
    def function(*inputs):
        return METHODS[method](M, *map(linalg.sym, inputs))

    inputs = [x.requires_grad_() for x in (points(), points(5), tangents(5))]
    check = torch.autograd.gradcheck if order == 1 else torch.autograd.gradgradcheck
    assert check(function, inputs, fast_mode=True, atol=1e-6, rtol=1e-5)


@each_metric
def test_random_points_and_projections(M):
    x = M.random(4, 3, 3, dtype=torch.complex64)
    assert isinstance(x, geoopt.ManifoldTensor) and x.imag.any() and M.check_point_on_manifold(x)
    assert M.check_point_on_manifold(M.projx(torch.randn_like(x)))
    assert not M.check_point_on_manifold(x + 0.1j)
