"""The kernels on awkward batches, judged by residuals and by torch.linalg in float64."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from riemspd import SPD, linalg
from riemspd.backends import plain
from riemspd.backends.cpu import backend as kernels
from riemspd.backends.cpu.backend import MIN_BATCH
from tests.geometry_support import assert_near, each_dtype, eps, gradient, points, sym
from tests.linalg.batches import (
    DEFINITE,
    GRADED,
    LAYOUTS,
    SIZES,
    SYMMETRIC,
    layouts,
    mixture,
    shapes,
    uniform,
)


def size_of(x):
    return torch.linalg.matrix_norm(x.double(), 2)[..., None, None]


def slack(x):
    return 4 * (max(x.shape[-2:]) + 2) * eps(x.dtype)


def assert_orthonormal(q):
    assert_near(q.double().mT @ q.double(), torch.eye(q.shape[-1]), slack(q))


def assert_eigh(x):
    before = x.clone()
    values, vectors = linalg.eigh(x)
    assert_orthonormal(vectors)
    rebuilt = (vectors.double() * values[..., None, :]) @ vectors.double().mT
    assert_near(rebuilt, x, slack(x), size_of(x))
    for found in (values, linalg.eigvalsh(x)):
        assert (found.diff() >= 0).all()
        assert_near(found, torch.linalg.eigvalsh(x.double()), slack(x), size_of(x)[..., 0])
    assert torch.equal(x, before)


def assert_cholesky(x):
    low, root = linalg.cholesky(x).double(), x.double().diagonal(0, -2, -1).sqrt()
    assert torch.equal(low, low.tril()) and (low.diagonal(0, -2, -1) > 0).all()
    assert_near(low @ low.mT, x, slack(x), root[..., None] * root[..., None, :])


def assert_product(a, b):
    size = a.double().abs() @ b.double().abs()
    found = linalg.matmul(a, b)
    assert found.shape == size.shape
    assert_near(found, a.double() @ b.double(), slack(a), size)


def assert_congruence(w, x):
    found, tolerance, w, x = linalg.congruence(w, x), slack(x), w.double(), x.double()
    assert torch.equal(found, found.mT) and found.shape == (w.mT @ x @ w).shape
    assert_near(found, w.mT @ x @ w, tolerance, size_of(x) * size_of(w) ** 2)


def assert_airm(x, y):
    m = torch.linalg.solve_triangular(
        *(torch.linalg.cholesky(a.double()) for a in (x, y)), upper=False
    )
    expected = 2 * torch.linalg.svdvals(m).log().norm(dim=-1)
    condition = sum(torch.linalg.cond(a.double()) for a in (x, y))
    assert_near(SPD().dist(x, y), expected, slack(x), expected + condition)


@given(st.data(), shapes())
def test_eigh(data, shape):
    assert_eigh(mixture(data, SYMMETRIC, *shape))


@given(st.data(), shapes())
def test_cholesky(data, shape):
    assert_cholesky(mixture(data, GRADED, *shape))


@given(st.data(), shapes(), st.sampled_from(["zero", "singular", "negative", "hollow"]))
def test_the_one_indefinite_matrix_is_found(data, shape, kind):
    x = mixture(data, DEFINITE, *shape).clone()
    index = data.draw(st.integers(0, len(x) - 1))
    x[index] = SYMMETRIC[kind](shape[1]) * x[index, 0, 0]
    for function in (linalg.cholesky, linalg.logm, lambda x: SPD().dist(x, x.roll(1, 0))):
        with pytest.raises(ValueError, match=rf"x\[{index}\] is not positive definite"):
            function(x)


@given(st.data(), shapes(), st.sampled_from([torch.nan, torch.inf, -torch.inf]), st.booleans())
def test_the_one_entry_that_is_not_finite_is_found(data, shape, poison, mirrored):
    x = mixture(data, DEFINITE, *shape).clone()
    index, i, j = (data.draw(st.integers(0, size - 1)) for size in x.shape)
    x[index, i, j] = poison
    if mirrored:
        x[index, j, i] = poison
    for function in (
        linalg.eigh,
        linalg.eigvalsh,
        linalg.cholesky,
        lambda x: linalg.rectify(x, 1e-30),
        lambda x: linalg.congruence(torch.ones_like(x[0]), x),
        linalg.polar,
    ):
        with pytest.raises(ValueError, match=rf"x\[{index}\] contains NaN or inf"):
            function(x)


@given(st.data(), shapes(), st.floats(-28, 12), st.booleans())
def test_rectify(data, shape, decade, relative):
    x = mixture(data, SYMMETRIC, *shape)
    floor = (0.05 * size_of(x)).clamp(min=1e-30).to(x) if relative else 10**decade
    found = linalg.rectify(x, floor)
    values, vectors = torch.linalg.eigh(x.double())
    expected = (vectors * values[..., None, :].clamp(min=floor)) @ vectors.mT
    # A floor that would count as singular is raised, in float64 to below 1e-12 of the size.
    assert_near(found, expected, max(4 * slack(x), 1e-12), size_of(x) + floor)
    assert_cholesky(found)
    assert linalg.logm(found).isfinite().all()


@given(st.data(), shapes(), st.sampled_from(SIZES), st.sampled_from(SIZES))
def test_matmul(data, shape, rows, columns):
    count, n, dtype = shape
    a, b = torch.randn(count, rows, n, dtype=dtype), torch.randn(count, n, columns, dtype=dtype)
    a = a * 10 ** (38 * uniform(count, 1, 1) - 26).to(dtype)
    assert_product(data.draw(layouts)(a), data.draw(layouts)(b))


@given(st.data(), shapes(), st.sampled_from(SIZES), st.booleans())
def test_congruence_and_its_gradients(data, shape, m, shared):
    count, n, dtype = shape
    x = mixture(data, SYMMETRIC, *shape)
    w = data.draw(layouts)(torch.randn(1 if shared else count, n, m, dtype=dtype))
    assert_congruence(w, x)

    g = data.draw(layouts)(torch.randn(count, m, m, dtype=dtype))
    to_w, to_x = torch.autograd.grad(
        linalg.congruence(w.requires_grad_(), x.requires_grad_()), (w, x), g
    )
    tolerance, w, x, g = slack(w), w.detach().double(), x.detach().double(), g.double()
    assert_near(to_x, w @ sym(g) @ w.mT, tolerance, size_of(w) ** 2 * size_of(g))
    size = (size_of(x) * size_of(w) * size_of(g)).sum_to_size(len(w), 1, 1)
    assert_near(to_w, (2 * x @ w @ sym(g)).sum_to_size(w.shape), 2 * tolerance, size)


def tall(data, shape, extra):
    """Matrices of any rank and scale, with ``extra`` more rows than columns."""
    count, n, dtype = shape
    x = mixture(data, SYMMETRIC, *shape)
    if extra:
        x = torch.linalg.qr(torch.randn(count, n + extra, n, dtype=dtype)).Q @ x
    return data.draw(layouts)(x)


@given(st.data(), shapes(), st.sampled_from([0, 1, 8]))
def test_polar(data, shape, extra):
    x = tall(data, shape, extra)
    q = linalg.polar(x)
    assert_orthonormal(q)
    root = q.double().mT @ x.double()
    assert_near(q.double() @ sym(root), x, slack(x), size_of(x))
    assert (torch.linalg.eigvalsh(sym(root)) >= -slack(x) * size_of(x)[..., 0]).all()


@pytest.mark.parametrize("count", [MIN_BATCH - 1, 600], ids=["torch", "kernels"])
def test_polar_at_clustered_singular_values(count):
    # LAPACK's divide-and-conquer SVD can lose orthogonality on these.
    torch.manual_seed(1)
    x = torch.stack([SYMMETRIC["weakly coupled"](33) for _ in range(600)])
    x = torch.linalg.qr(torch.randn(600, 34, 33).double()).Q @ x
    for batch in x.split(count):
        assert_orthonormal(linalg.polar(batch))


@given(st.data(), shapes(), st.sampled_from([0, 1, 8]))
def test_orthonormalize(data, shape, extra):
    x = tall(data, shape, extra)
    q = linalg.orthonormalize(x)
    assert_orthonormal(q)
    upper = q.double().mT @ x.double()
    assert_near(q.double() @ upper.triu(), x, slack(x), size_of(x))
    assert (upper.diagonal(0, -2, -1) >= -slack(x) * size_of(x)[..., 0]).all()


@given(st.data(), shapes(), st.sampled_from([0, 1]))
def test_polar_and_orthonormalize_of_full_rank_alone(data, shape, extra):
    # One matrix without full rank sends the whole batch to torch.linalg, so here there is none.
    count, n, dtype = shape
    q = torch.linalg.qr(torch.randn(count, n + extra, n, dtype=torch.float64)).Q
    x = data.draw(layouts)(
        (q @ mixture(data, DEFINITE, *shape, decades=(-8, 8)).double()).to(dtype)
    )
    condition = torch.linalg.cond(x.double())[:, None, None]
    assert_near(linalg.polar(x), q, slack(x), condition)
    q, upper = torch.linalg.qr(x.double())
    signs = upper.diagonal(0, -2, -1).sign()[:, None]
    assert_near(linalg.orthonormalize(x), q * signs, slack(x), condition)


@given(st.data(), shapes())
def test_airm_distance(data, shape):
    x, y = (mixture(data, DEFINITE, *shape) for _ in range(2))
    # Equal, close and distant pairs share a block.
    kind = torch.randint(4, (len(x), 1, 1))
    close = x + 1e-3 * uniform(len(x), 1, 1).to(x) * torch.diag_embed(x.diagonal(0, -2, -1))
    assert_airm(x, torch.where(kind == 0, x, torch.where(kind == 1, close, y)))


@given(st.data(), shapes())
def test_a_result_does_not_depend_on_the_rest_of_the_batch(data, shape):
    x = mixture(data, DEFINITE, *shape)
    index = data.draw(st.integers(0, len(x) - 1))
    condition = torch.linalg.cond(x[index].double()).item()
    for function in (linalg.sqrtm, linalg.invsqrtm, linalg.cholesky):
        assert_near(function(x)[index], function(x[index]), condition * slack(x))
    (together,), (alone,) = gradient(linalg.logm, x), gradient(linalg.logm, x[index])
    assert_near(together[index], alone, condition * slack(x))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n", [3, 16])
def test_every_layout_gives_the_same_values_and_gradients(layout, n):
    x, y = points(2, MIN_BATCH + 1, n=n)
    for function in (
        lambda x, y: linalg.logm(x) * linalg.cholesky(y),
        lambda x, y: linalg.rectify(x, 0.4) * linalg.eigvalsh(y)[..., None],
        lambda x, y: linalg.polar(x) * linalg.orthonormalize(y),
        lambda x, y: linalg.congruence(x, y) * linalg.matmul(x, y),
        lambda x, y: SPD().logmap(x, y) * SPD().dist(x, y, keepdim=True),
    ):
        moved = [LAYOUTS[layout](a) for a in (x, y)]
        torch.testing.assert_close(function(*moved), function(x, y))
        torch.testing.assert_close(gradient(function, *moved), gradient(function, x, y))


@given(st.data(), st.lists(st.integers(2, 5), min_size=2, max_size=4), shapes())
def test_broadcast_and_expanded_operands(data, batch, shape):
    n, dtype = min(shape[1], 9), shape[2]

    def operand():
        own = [size if data.draw(st.booleans()) else 1 for size in batch]
        x = data.draw(layouts)(points(*own, n=n, dtype=dtype))
        return x.expand(*batch, n, n) if data.draw(st.booleans()) else x.squeeze(0)

    x, y = operand(), operand()
    assert_eigh(x)
    assert_cholesky(y)
    assert_product(x, y)
    assert_congruence(x, y)
    assert_airm(x, y)


@each_dtype
@pytest.mark.parametrize("n", SIZES)
def test_every_size_in_a_partly_filled_block(n, dtype):
    x, y = points(2, 35, n=n, dtype=dtype)
    assert_eigh(x)
    assert_cholesky(x)
    assert_product(x, y)
    assert_congruence(x, y)
    assert_airm(x, y)


@pytest.fixture
def on_kernels():
    with linalg.use_backend("cpu"):
        yield


@each_dtype
@pytest.mark.parametrize(
    "n", [40, *(pytest.param(n, marks=pytest.mark.slow) for n in (80, 81, 128, 199, 384))]
)
def test_large_matrices(n, dtype, on_kernels):
    x, y = points(2, 19, n=n, dtype=dtype)
    assert_eigh(x)
    assert_cholesky(x)
    assert_product(x, y)
    assert_congruence(x, y)
    assert_airm(x, y)
    assert_near(linalg.polar(x), torch.eye(n), slack(x))
    assert_orthonormal(linalg.orthonormalize(x))


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_any_number_of_threads_gives_the_same_bits(threads):
    x, before = points(200, n=5), torch.get_num_threads()
    expected = linalg.eigh(x)
    torch.set_num_threads(threads)
    try:
        found = linalg.eigh(x)
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, found, expected))


@each_dtype
@pytest.mark.parametrize("count", [2047, 4100, 6200])
def test_a_thread_takes_several_blocks_at_a_time(count, dtype):
    x, w = points(count, n=3, dtype=dtype), points(n=3, dtype=dtype)
    assert_eigh(x)
    assert_product(w, x)
    assert_congruence(w, x)
    x[-1, 0, 0] = -1
    with pytest.raises(linalg.MatrixError) as caught:
        linalg.cholesky(x)
    assert caught.value.index == (count - 1,)


@pytest.mark.parametrize("partners", [2, 5, 96, 700])
def test_a_repeated_matrix_is_kept_only_while_it_serves(partners):
    x, y = points(3000 // partners, 1, n=2), points(partners, n=2)
    for a, b in ((x, y), (y, x)):
        assert_airm(a, b)
        assert_product(a, b)


@each_dtype
def test_rotations_by_right_angles_do_not_underflow(dtype):
    # Their cosines, which are almost zero, multiply the scales of the fast Givens rotations.
    beside = 10 ** (-9 * uniform(64, 32) * torch.arange(64)[:, None] / 64)
    x = torch.diag_embed(beside, 1) + torch.diag_embed(beside, -1)
    assert_eigh(x.to(dtype))


def test_overlapping_windows_are_read_in_place(monkeypatch):
    x = points(40, n=3)
    windows = x.unfold(0, 9, 1).movedim(-1, 1)
    expected = kernels.product(x[:32, None], windows.contiguous())
    monkeypatch.setattr(torch.Tensor, "contiguous", None)
    assert torch.equal(kernels.product(x[:32, None], windows), expected)


@given(st.data(), shapes(), st.booleans(), st.sampled_from([kernels, plain]))
def test_separation(data, shape, shared, backend):
    x, y = (mixture(data, SYMMETRIC, *shape) for _ in range(2))
    x = x[0] if shared else x
    (f, u), (g, v) = linalg.eigh(x), linalg.eigh(y)
    expected = torch.linalg.matrix_norm(y.double() - x, keepdim=True)
    assert_near(backend.separation(u, f, v, g), expected, slack(x), size_of(x) + size_of(y))


@given(st.data(), shapes(), st.booleans(), st.booleans(), st.booleans())
def test_a_pencil_is_the_same_from_known_factors(data, shape, shared, first, second):
    x, y = (mixture(data, DEFINITE, *shape) for _ in range(2))
    x = x[0] if shared else x
    y = torch.where(torch.rand(len(y), 1, 1) < 0.3, 1.001 * x, y)
    low, other = (data.draw(layouts)(kernels.cholesky(a, False)[0]) for a in (x.expand_as(y), y))
    found = kernels.pencil(x, y, True, low if first else None, other if second else None)
    assert all(map(torch.equal, found, kernels.pencil(x, y, True)))
