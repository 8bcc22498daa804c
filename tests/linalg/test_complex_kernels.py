"""The kernels on complex batches, judged by residuals and by plain torch in double precision."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from riemspd.backends import plain
from riemspd.backends.cpu import backend as kernels
from tests.linalg.batches import DEFINITE, SIZES, SYMMETRIC, layouts, mixture, shapes

complex_shapes = shapes((torch.complex64, torch.complex128))


def wide(x):
    return x.to(torch.promote_types(x.dtype, torch.float64))


def size_of(x):
    return torch.linalg.matrix_norm(wide(x), 2, keepdim=True)


def assert_near(found, expected, size):
    tolerance = 4 * (max(found.shape[-2:]) + 2) * torch.finfo(found.dtype).eps
    assert ((wide(found) - expected).abs() <= tolerance * size).all()


def assert_unitary(q):
    assert_near((wide(q).mH @ wide(q)).to(q.dtype), torch.eye(q.shape[-1]), 1)


def dense(data, count, rows, columns, dtype):
    return data.draw(layouts)(torch.randn(count, rows, columns, dtype=dtype))


def hermitian(data, kinds, count, n, dtype, decades=(-26, 12)):
    """A mixture in which half the matrices are turned, so that no phases would make them real."""
    x = wide(mixture(data, kinds, count, n, dtype, decades)).clone()
    turn = torch.linalg.qr(torch.randn(n, n, dtype=torch.complex128)).Q
    x[::2] = turn @ x[::2] @ turn.mH
    return data.draw(layouts)((x / 2 + x.mH / 2).to(dtype))


@given(st.data(), complex_shapes)
def test_eigh(data, shape):
    x = hermitian(data, SYMMETRIC, *shape)
    values, vectors, failed = kernels.eigh(x, True, True)
    assert not failed.any()
    assert_unitary(vectors)
    assert_near(kernels.compose(vectors, values), x, size_of(x))
    for found in (values, kernels.eigh(x, False, True)[0]):
        assert_near(found[:, None], torch.linalg.eigvalsh(wide(x))[:, None], size_of(x))


@given(st.data(), complex_shapes)
def test_cholesky_and_pencil(data, shape):
    x, y = (hermitian(data, DEFINITE, *shape) for _ in range(2))
    y = torch.where(torch.rand(len(x), 1, 1) < 0.3, x + 1e-3 * (x.flip(-2, -1) * 0.1), y)
    condition = (torch.linalg.cond(wide(x)) + torch.linalg.cond(wide(y)))[:, None, None]
    low, inverse = (plain.cholesky(wide(x), flag)[0] for flag in (False, True))
    assert_near(kernels.cholesky(x, False)[0], low, condition * size_of(low))
    for found in (kernels.cholesky(x, True)[0], kernels.invert(low.to(x.dtype))):
        assert_near(found, inverse, condition * size_of(inverse))

    logs, vectors, failed = kernels.pencil(x, y, True)
    expected = plain.compose(*plain.pencil(wide(x), wide(y), True)[1::-1])
    assert not failed.any()
    assert_near(kernels.compose(vectors, logs), expected, condition + size_of(expected))


@given(st.data(), complex_shapes, st.sampled_from([0, 1, 8]))
def test_svd_and_orthonormalize(data, shape, extra):
    count, n, dtype = shape
    q = torch.linalg.qr(torch.randn(count, n + extra, n, dtype=dtype)).Q
    x = data.draw(layouts)(q @ hermitian(data, DEFINITE, *shape, decades=(-8, 8)))
    with pytest.MonkeyPatch.context() as patch:
        for fallback in ("svd", "orthonormalize"):
            patch.delattr(plain, fallback)
        (left, values, right), q = kernels.svd(x), kernels.orthonormalize(x)
    for factor in (left, right, q):
        assert_unitary(factor)
    assert_near(x, (wide(left) * values[:, None]) @ wide(right).mH, size_of(x))
    assert_near(q, plain.orthonormalize(wide(x)), torch.linalg.cond(wide(x))[:, None, None])


@given(st.data(), complex_shapes, st.sampled_from(SIZES), st.booleans())
def test_products(data, shape, m, shared):
    count, n, dtype = shape
    w = dense(data, 1 if shared else count, n, m, dtype)
    x, g = dense(data, count, n, n, dtype), dense(data, count, m, m, dtype)
    vectors = torch.linalg.qr(dense(data, count, n, n, dtype)).Q
    values = 1 + 9 * torch.rand(count, n, dtype=dtype.to_real())
    for name, operands, size in [
        ("product", (x, w), n * size_of(x) * size_of(w)),
        ("congruence_pullback", (w, x, g), n * size_of(x) * size_of(w) * size_of(g)),
        ("weigh", (vectors, x, values[:, None] + values[..., None]), 20 * size_of(x)),
        ("log_differential", (values, vectors, x), size_of(x)),
        ("separation", (vectors, values, vectors.flip(0), values.flip(-1)), 10),
    ]:
        assert kernels.accepts(name, *operands)
        expected = getattr(plain, name)(*map(wide, operands))
        assert_near(getattr(kernels, name)(*operands), expected, size)
    found = kernels.congruence(w, x)[0]
    assert torch.equal(found, found.mH)
    assert_near(found, plain.congruence(wide(w), wide(x))[0], n * size_of(x) * size_of(w) ** 2)


@pytest.mark.parametrize("entry", [(1, 1), (2, 0)])
@pytest.mark.parametrize("imaginary", [0.1, torch.nan, torch.inf])
def test_a_faulty_imaginary_part_is_found(entry, imaginary):
    x = torch.eye(3, dtype=torch.complex128).repeat(40, 1, 1)
    x.imag[(37, *entry)] = imaginary
    for failed in (kernels.faulty(x), kernels.eigh(x, False, False)[2]):
        assert failed.nonzero().tolist() == [[37]]
