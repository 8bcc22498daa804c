"""Subspaces against 80-digit arithmetic, at tiny and at right angles."""

import math

import pytest
import torch
from scipy.linalg import subspace_angles
from torch.testing import assert_close

from benchmarks.oracle import Matrix, exact, mp
from riemspd import Grassmann, Stiefel
from tests.geometry_support import eps, gradient

M = Grassmann()
EXACT = {"atol": 1e-12, "rtol": 0}


def random(*shape, dtype=torch.float64):
    return M.random(*shape, dtype=dtype).data


def tangent(x, length=1.0):
    u = M.proju(x, torch.randn_like(x))
    return length * u / M.norm(x, u, keepdim=True)


def true_dist(x, y):
    x, y = (a @ Matrix(a.conj().T @ a).whitener.conj().T for a in (x, y))
    overlap = x.conj().T @ y
    squares = Matrix(overlap @ overlap.conj().T).spectrum[0]
    return mp.sqrt(sum(mp.acos(mp.sqrt(min(max(c, 0), 1))) ** 2 for c in squares))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("length", [1.9, 0.3, 1e-5, 1e-12])
def test_distances_and_gradients_keep_their_relative_accuracy(dtype, length):
    x = random(7, 3, dtype=dtype)
    y, u = M.expmap(x, tangent(x, max(length, 100 * eps(dtype)))), tangent(x)
    expected, h = true_dist(exact(x), exact(y)), mp.mpf(10) ** -30
    for found in M.dist(x, y), M.cdist(torch.stack([x, y]))[0, 1]:
        assert found.item() == pytest.approx(float(expected), rel=16 * eps(dtype), abs=0)
    slope = (true_dist(exact(x) + h * exact(u), exact(y)) - expected) / h
    found = (gradient(M.dist, x, y)[0].conj() * u).sum().real
    assert found.item() == pytest.approx(float(slope), abs=16 * eps(dtype))


def test_tiny_angles_are_found_in_any_basis():
    x = random(7, 3)
    y = M.expmap(x, tangent(x, 1e-11)) @ random(3, 3)
    assert M.dist(x, y).item() == pytest.approx(float(true_dist(exact(x), exact(y))), abs=1e-15)


@pytest.mark.parametrize("shape", [(6, 1), (6, 3), (6, 5)])
def test_agrees_with_scipy(shape):
    x = random(6, *shape)
    expected = [[math.hypot(*subspace_angles(a, b)) for b in x.numpy()] for a in x.numpy()]
    assert_close(M.cdist(x), x.new_tensor(expected), atol=1e-7, rtol=0)


@pytest.mark.parametrize("columns, angles", [([2, 3], 2), ([1, 2], 1), ([1, 0], 0)])
def test_right_angles_have_a_geodesic_and_a_gradient(columns, angles):
    basis = random(5, 4)
    x, y = basis[:, :2], basis[:, columns]
    assert M.dist2(x, y).item() == pytest.approx(angles * (math.pi / 2) ** 2)
    assert M.dist(M.expmap(x, M.logmap(x, y)), y) < 1e-14
    slope = M.egrad2rgrad(x, gradient(M.dist2, x, y)[0])
    assert_close(slope, -2 * M.logmap(x, y), atol=1e-6, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("length", [0.0, 1.0])
def test_two_derivatives_where_all_angles_are_equal(dtype, length):
    basis = random(4, 4, dtype=dtype)
    x, y = basis[:, :2], basis[:, :2] * math.cos(length) + basis[:, 2:] * math.sin(length)
    inputs = x.clone().requires_grad_(), y.requires_grad_()
    for function in M.logmap, lambda x, y: M.geodesic(0.3, x, y):
        assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("n, n_iter", [(4, None), (4, 2), (9, 2)])
def test_the_gradient_of_a_mean_includes_that_of_its_basis(n, n_iter):
    x = random(n, 2).expand(3, n, 2)
    inputs = M.retr(x, tangent(x, 0.5)).requires_grad_(), torch.rand(3).double().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x, w: M.mean(M.projx(x), w, n_iter=n_iter), inputs, fast_mode=True
    )


def test_a_mean_of_scattered_points_ignores_their_order_and_bases():
    x = random(12, 6, 2)
    mean = M.mean(x)
    assert M.logmap(mean, x).mean(0).norm() < 1e-11
    assert_close(M.mean((x @ random(12, 2, 2)).flip(0)), mean, atol=1e-10, rtol=0)


def test_long_geodesics_and_their_transport():
    x = random(5, 2)
    u, v = tangent(x, 30.0), tangent(x)
    rotation = torch.matrix_exp(u @ x.T - x @ u.T)
    assert_close(M.expmap_transp(x, u, v), (rotation @ x, rotation @ v), **EXACT)
    y, carried = M.expmap_transp(x, u / 30, v)
    turn = random(2, 2)
    assert_close(M.transp(x, y @ turn, v), carried @ turn, **EXACT)


def test_tall_bases_need_no_square_matrix():
    x = random(50_000, 2)
    u = tangent(x, 0.5)
    assert M.dist(M.mean(M.expmap(x, torch.stack([u, -u]))), x) < 1e-12


@pytest.mark.parametrize("M", [M, Stiefel()], ids=str)
def test_what_is_no_basis_is_refused(M):
    x = random(3, 4, 2)
    with pytest.raises(ValueError, match=r"y\[0\] does not have orthonormal columns.*projx"):
        M.dist(x, torch.randn_like(x))
    with pytest.raises(ValueError, match="transpose"):
        M.mean(x.mT)
    with pytest.raises(ValueError, match="give a base"):
        M.from_vector(M.to_vector(x))
