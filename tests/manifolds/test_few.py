"""The short path for one matrix or a few gives what the general code gives."""

import copy
import io

import numpy as np
import pytest
import torch

from riemspd import SPD, linalg
from riemspd.backends.small.matrix import Matrix
from tests.geometry_support import METRICS, each_dtype, eps, points, sym

OPERATIONS = {
    "dist": lambda M, x, y, u: M.dist(x, y),
    "dist2": lambda M, x, y, u: M.dist2(x, y, keepdim=True),
    "inner": lambda M, x, y, u: M.inner(x, u, y),
    "norm": lambda M, x, y, u: M.inner(x, u),
    "logmap": lambda M, x, y, u: M.logmap(x, y),
    "expmap": lambda M, x, y, u: M.expmap(x, u),
    "transp": lambda M, x, y, u: M.transp(x, y, u),
    "geodesic": lambda M, x, y, u: M.geodesic(0.3, x, y),
    "to_vector": lambda M, x, y, u: M.to_vector(y, x),
    "translate": lambda M, x, y, u: M.translate(y, x),
    "at the identity": lambda M, x, y, u: M.to_vector(y),
}
MANIFOLDS = [*map(SPD, METRICS), SPD("PEM", power=-1)]


@each_dtype
@pytest.mark.parametrize("M", MANIFOLDS, ids=repr)
@pytest.mark.parametrize("n, scale", [(1, 1), (2, 1e-26), (7, 1e-12), (8, 1), (17, 1e12), (65, 1)])
def test_it_agrees_with_the_general_code(M, n, scale, dtype):
    x, y = 3 * scale * points(n=n, condition=30), scale * points(2, 1, n=n, condition=30)
    inputs = [a.to(dtype) for a in (x, y, sym(y - x) / 1000)]
    for name, operation in OPERATIONS.items():
        with linalg.use_backend("torch"):
            expected = operation(M, *(a.double() for a in inputs))
        if 1e-30 < expected.abs().max() < 1e30:
            found = operation(M, *inputs)
            assert (found.shape, found.dtype) == (expected.shape, dtype), name
            assert (found - expected).abs().max() <= 500 * eps(dtype) * expected.abs().max(), name


@pytest.mark.parametrize("M", MANIFOLDS, ids=repr)
def test_ordinary_matrices_never_reach_the_general_code(M, monkeypatch):
    x, y = points(2, n=6, condition=30)
    monkeypatch.delattr("riemspd.manifolds.points.Points._call")
    for name, operation in OPERATIONS.items():
        if M.metric.name == "AIRM" or name not in ("transp", "translate"):
            assert operation(M, x.numpy(), y, (y - x) / 1000).isfinite().all()


def test_a_factored_point_is_factored_once(monkeypatch):
    M, (x, y) = SPD(), points(2, n=4)
    base, made = M.at(x), []
    expected = M.to_vector(y, base)
    create = Matrix.__init__
    monkeypatch.setattr(Matrix, "__init__", lambda *a: made.append(a) or create(*a))
    assert torch.equal(M.to_vector(y, base), expected) and len(made) == 1


def test_a_factored_point_is_copied_and_stored_as_a_plain_tensor():
    M, (x, y) = SPD(), points(2, n=4)
    base, file = M.at(x), io.BytesIO()
    expected = M.dist(base, y)
    torch.save(base, file)
    file.seek(0)
    for other in (torch.load(file, weights_only=True), copy.deepcopy(base)):
        assert M.dist(other, y) == expected


@pytest.mark.parametrize("function", [linalg.cholesky, linalg.eigvalsh, linalg.logm])
@pytest.mark.parametrize("count", [1, 9])
def test_changing_a_result_leaves_a_factored_point_as_it_is(function, count):
    base = SPD().at(points(count, n=4))
    expected = function(base).clone()
    function(base).zero_()
    assert torch.equal(function(base), expected)


def test_arrays_in_any_layout():
    x = points(n=5).numpy()
    frozen = x.copy()
    frozen.flags.writeable = False
    for array in (np.asfortranarray(x), x[::-1, ::-1].copy()[::-1, ::-1], frozen, x.astype(">f8")):
        torch.testing.assert_close(linalg.logm(array), linalg.logm(x))


@each_dtype
@pytest.mark.parametrize("floor", [0.0, 1e-3, 0.2])
@pytest.mark.parametrize("rank", [6, 4])
def test_floors_and_congruences_agree_with_the_general_code(floor, rank, dtype):
    factor, w = torch.randn(2, 6, rank, dtype=dtype), torch.randn(6, 3, dtype=dtype)
    x = sym(factor @ factor.mT) + 0.01 * (rank == 6) * torch.eye(6)
    functions = [lambda: linalg.rectify(x, floor), lambda: linalg.congruence(w, x)]
    if floor or rank == 6:
        functions += [lambda: linalg.logm(x, floor)]
        functions += [lambda M=M: M.to_vector(x, floor=floor) for M in MANIFOLDS]
    for function in functions:
        with linalg.use_backend("torch"):
            expected = function()
        assert (function() - expected).abs().max() <= 1e4 * eps(dtype) * expected.abs().max()
