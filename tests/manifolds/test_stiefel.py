import copy
import math
import pickle

import geoopt
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmarks.oracle import Matrix, exact, mp
from riemspd.manifolds import Stiefel
from riemspd.stats import descent
from tests.geometry_support import gradient

M = Stiefel()
EXACT = {"atol": 1e-12, "rtol": 0}


def random(*shape):
    return M.random(*shape, dtype=torch.float64)


def tangent(x, length=1.0):
    u = M.proju(x, torch.randn_like(x))
    return length * u / M.norm(x, u, keepdim=True)


@pytest.mark.parametrize("shape", [(5, 1), (5, 2), (5, 4), (4, 4)])
@pytest.mark.parametrize("length", [1e-3, 1.0, 30.0])
def test_expmap_is_the_product_of_two_rotations(shape, length):
    x = random(3, *shape)
    u = tangent(x, length)
    expected = torch.matrix_exp(u @ x.mT - x @ u.mT) @ x @ torch.matrix_exp(-x.mT @ u)
    assert_close(M.expmap(x, u), expected, **EXACT)


def test_short_geodesics_are_accurate_to_rounding():
    x = torch.eye(2, dtype=torch.float64)
    for angle in torch.logspace(-3, 0, 40).tolist():
        cos, sin = math.cos(angle), math.sin(angle)
        turned = x.new_tensor([[cos, -sin], [sin, cos]])
        assert_close(
            M.expmap(x, x.new_tensor([[0, -angle], [angle, 0]])), turned, atol=2e-15, rtol=0
        )


def test_geodesics_do_not_accelerate_along_the_manifold():
    x, h = random(5, 3), 1e-4
    before, here, after = M.expmap(
        x, torch.tensor([1 - h, 1, 1 + h], dtype=x.dtype).view(3, 1, 1) * tangent(x)
    )
    acceleration = (before - 2 * here + after) / h**2
    assert M.proju(here, acceleration).norm() < 1e-6 < acceleration.norm()


def test_transport_is_the_limit_of_small_projections():
    x = random(5, 3)
    u, v = tangent(x), tangent(x)
    projected = v
    for point in M.expmap(x, torch.linspace(0, 1, 401).double().view(-1, 1, 1) * u):
        projected = M.proju(point, projected)
    y, carried = M.expmap_transp(x, u, v)
    assert_close(carried, projected, atol=1 / 400, rtol=0)
    assert_close(M.transp(x, y, v), carried, **EXACT)


def test_one_column_is_a_sphere():
    x, y = random(2, 50, 3, 1)
    assert_close(M.dist(x, y), (x * y).sum((-2, -1)).acos(), **EXACT)
    assert M.dist(x[0], -x[0]).item() == pytest.approx(math.pi)


@pytest.mark.parametrize("n", [2, 3, 6])
def test_square_matrices_are_as_far_apart_as_their_rotation_angles(n):
    x, y = random(2, 20, n, n)
    y[..., 0] *= torch.det(x.mT @ y).sign()[:, None]
    angles = torch.linalg.eigvals(x.mT @ y).angle()
    assert_close(M.dist(x, y), angles.norm(dim=-1), **EXACT)


@pytest.mark.parametrize("shape", [(3, 2), (12, 4)])
def test_unrelated_points_are_joined(shape):
    x, y = random(2, 6, *shape)
    u = M.logmap(x, y)
    assert_close(M.expmap(x, u), y, **EXACT)
    assert_close(M.norm(x, u), M.dist(y, x), **EXACT)


@pytest.mark.parametrize("mixture", [[[0, 1], [1, 0]], [[-1, 0], [0, 1]], [[-1, 0], [0, -1]]])
def test_swapped_and_negated_columns_are_joined(mixture):
    x = torch.eye(4, 2, dtype=torch.float64)
    y = x @ x.new_tensor(mixture)
    assert_close(M.expmap(x, M.logmap(x, y)), y, atol=1e-10, rtol=0)


def test_tall_matrices_need_no_square_one():
    x = random(50_000, 2)
    u = tangent(x, 0.5)
    assert_close(M.logmap(x, M.expmap(x, u)), u, **EXACT)


def test_different_components_are_an_error():
    y = torch.eye(3).repeat(4, 1, 1)
    y[2, 0, 0] = -1
    with pytest.raises(ValueError, match=r"index \(2,\).*opposite signs"):
        M.dist(torch.eye(3), y)


def test_an_unfinished_search_is_an_error(monkeypatch):
    monkeypatch.setattr(descent, "MAX_STEPS", 2)
    x, y = random(2, 5, 2)
    with pytest.raises(ValueError, match=r"no geodesic from x to y"):
        M.logmap(x, torch.stack([x, y]))


@pytest.mark.parametrize("factor", [2.0, math.nan])
def test_points_off_the_manifold_are_an_error(factor):
    x = random(4, 2)
    with pytest.raises(ValueError, match="y does not have orthonormal columns.*projx"):
        M.dist(x, factor * x)
    ok, reason = M.check_point_on_manifold(factor * x, explain=True)
    assert not ok and reason.startswith("x ")


def test_wrong_shapes_are_an_error():
    with pytest.raises(ValueError, match=r"n >= p, got \(2, 3\)"):
        geoopt.ManifoldParameter(torch.eye(2, 3), manifold=M)
    with pytest.raises(ValueError, match="one size"):
        M.dist(torch.eye(3, 2), torch.eye(3, 1))


@pytest.mark.parametrize("distance", [M.dist, M.dist2])
def test_gradient_is_zero_where_the_points_coincide(distance):
    x = M.random(4, 2).clone().requires_grad_()
    value = distance(x, x.detach())
    assert value == 0
    assert not torch.autograd.grad(value, x)[0].any()


def test_two_derivatives_of_logmap_match_finite_differences():
    x, y = (point.clone().requires_grad_() for point in random(2, 3, 2))
    y.data = M.retr(x.detach(), tangent(x.detach()))
    assert torch.autograd.gradcheck(M.logmap, (x, y), fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(M.logmap, (x, y), fast_mode=True)


def test_logmap_under_inference_mode_and_autocast():
    x, y = M.random(2, 4, 2)
    expected = M.logmap(x, y)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert_close(M.logmap(x.clone(), y.clone()), expected)


def test_broadcasting_and_empty_batches():
    x, y = M.origin(2, 1, 4, 2), M.random(3, 4, 2)
    assert M.dist(x, y, keepdim=True).shape == (2, 3, 1, 1)
    assert M.inner(x, torch.zeros(3, 4, 2)).shape == (2, 3)
    assert M.dist(y[:0], y[0]).shape == (0,)
    assert M.transp(y[:0], y[:0], y[:0]).shape == (0, 4, 2)


def test_projections():
    a = torch.randn(5, 3, dtype=torch.float64)
    left, _, right = torch.linalg.svd(a, full_matrices=False)
    x = M.projx(a)
    assert_close(x, left @ right, **EXACT)
    assert M.check_vector_on_tangent(x, 1e12 * M.proju(x, torch.randn_like(x)))
    assert not M.check_vector_on_tangent(x, a)


@pytest.mark.parametrize("optimizer", [geoopt.optim.RiemannianAdam, geoopt.optim.RiemannianSGD])
def test_geoopts_optimisers_find_the_leading_subspace(optimizer):
    w = geoopt.ManifoldParameter(M.random(4, 2))
    optimizer = optimizer([w], lr=0.1, stabilize=10)
    for _ in range(100):
        optimizer.zero_grad()
        energy = (torch.arange(4.0)[:, None] * w**2).sum()
        (-energy).backward()
        optimizer.step()
    assert energy.item() == pytest.approx(3 + 2, abs=1e-2)
    assert M.check_point_on_manifold(w)


def test_product_manifold():
    product = geoopt.ProductManifold((M, (4, 2)), (geoopt.Euclidean(), 3))
    x = product.random(5, 11, dtype=torch.float64)
    u = 0.2 * product.proju(x, torch.randn_like(x))
    assert_close(product.dist(x, product.expmap(x, u)), product.norm(x, u), **EXACT)
    assert product.check_vector_on_tangent(*product.retr_transp(x, u, u))
    assert_close(product.projx(x), x, **EXACT)


def test_scaled_manifold():
    scaled, x = geoopt.Scaled(M, 2.0), random(4, 2)
    y = M.retr(x, tangent(x))
    assert_close(scaled.dist(x, y), 2 * M.dist(x, y), **EXACT)
    assert_close(scaled.expmap(x, scaled.logmap(x, y)), y, **EXACT)
    assert Stiefel.__scaling__ is not geoopt.Manifold.__scaling__


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_their_manifold(clone):
    w = geoopt.ManifoldParameter(M.random(4, 2))
    other = clone(w)
    assert isinstance(other.manifold, Stiefel) and torch.equal(other, w)


def test_geodesic_gives_a_point_for_each_time():
    M = Stiefel()
    x, y = M.random(2, 5, 2, dtype=torch.float64).data
    torch.testing.assert_close(M.geodesic([0.0, 1.0], x, y), torch.stack([x, y]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("length", [2.0, 1e-3, 1e-12])
def test_logmap_and_its_gradient_keep_their_relative_accuracy(dtype, length):
    # The oracle shoots from the velocity found, and misses y by that velocity's error.
    x = M.random(4, 2, dtype=dtype).data
    y = M.expmap(x, tangent(x, length))
    start, end = (a @ Matrix(a.conj().T @ a).map(lambda v: v**-0.5) for a in (exact(x), exact(y)))
    found = M.logmap(x, y)
    u = exact(found)
    u = u - start @ (start.conj().T @ u + u.conj().T @ start) / 2
    left, right = (
        np.array(mp.expm(mp.matrix(a.tolist())).tolist())
        for a in (u @ start.conj().T - start @ u.conj().T, -start.conj().T @ u)
    )
    assert abs(left @ start @ right - end).max() < 5e-14 * length
    assert_close(gradient(M.dist2, x, y)[0], -2 * found, atol=1e-12 * length, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (5, 2)])
def test_unrelated_complex_points_are_joined(shape):
    x, y = M.random(2, 6, *shape, dtype=torch.complex128)
    y.data[0] = -x[0]
    assert_close(M.expmap(x, M.logmap(x, y)), y, atol=1e-10, rtol=0)


def test_nearly_square_points_are_joined():
    x, y = random(2, 3, 22, 21)
    assert_close(M.expmap(x, M.logmap(x, y)), y, **EXACT)


def test_a_projected_gradient_that_is_mostly_rounding_has_a_norm():
    x = random(5, 2)
    assert M.norm(x, M.egrad2rgrad(x, 1e6 * x)) < 1e-8


def test_the_mean_of_scattered_rotations_is_a_rotation():
    half_turns = torch.diag_embed(2 * torch.eye(3).double() - 1)
    x = M.retr(half_turns, tangent(half_turns, 0.2))
    assert x.sum(0).det() < 0
    mean = M.mean(x)
    assert mean.det() > 0 and M.logmap(mean, x).mean(0).norm() < 1e-11
