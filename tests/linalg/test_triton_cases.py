"""Hard cases on the Triton kernels, through the public calls.

They run on a GPU, or with TRITON_INTERPRET=1, which test_triton.py sets in a new process.
"""

import os
from unittest import mock

import pytest
import torch

from benchmarks import oracle
from benchmarks.oracle import Matrix, relative_error, rotated, rounded, spread
from riemspd import SPD, deferred_checks, linalg
from riemspd.backends import plain
from riemspd.backends.triton import backend
from tests.device_support import Counts
from tests.geometry_support import assert_near, each_dtype, eps, gradient, points, sym
from tests.habits_support import MODELS, each
from tests.linalg import test_kernels as kernels
from tests.linalg.test_graded import graded

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
PRIMITIVES = "eigh cholesky invert below pencil svd orthonormalize compose weigh log_differential"
ON_TORCH = {name: getattr(plain, name) for name in PRIMITIVES.split()}

pytestmark = [
    pytest.mark.skipif(not (INTERPRETED or torch.cuda.is_available()), reason="needs a GPU"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),  # the interpreter computes in NumPy
]

# Around the sides of the tiles. The interpreter takes seconds for one large matrix.
LARGE = (16, 17, 33, 64)
larger = [pytest.param(n, marks=[pytest.mark.slow] if INTERPRETED else []) for n in LARGE]


@pytest.fixture(autouse=True)
def on_triton_alone():
    unused = mock.Mock(side_effect=AssertionError("A primitive went to torch."))
    with (
        mock.patch.multiple(plain, **dict.fromkeys(ON_TORCH, unused)),
        linalg.use_backend("triton"),
        torch.device(DEVICE),
    ):
        yield


def mixture(kinds, n, dtype):
    """One matrix of each kind, at scales from 1e-26 to 1e12."""
    x = torch.stack([sym(make(n)) for make in kinds.values()])
    return (x * 10 ** (38 * kernels.uniform(len(x), 1, 1) - 26)).to(dtype)


def stubborn(n, dtype):
    """The kinds that take the most sweeps."""
    names = "clustered", "singular", "wild entries"
    return mixture({name: kernels.SYMMETRIC[name] for name in names}, n, dtype)


def assert_factors(x):
    """X = QR, where R is symmetric or triangular, and has no negative eigenvalue."""
    for q, form in [(linalg.polar(x), sym), (linalg.orthonormalize(x), torch.triu)]:
        kernels.assert_orthonormal(q)
        r, size = form(q.double().mT @ x.double()), kernels.size_of(x)
        assert_near(q.double() @ r, x, kernels.slack(x), size)
        assert (torch.linalg.eigvals(r).real >= -kernels.slack(x) * size[..., 0]).all()


@each_dtype
@pytest.mark.parametrize("n", [1, 4])
def test_eigh_and_cholesky(n, dtype):
    kernels.assert_eigh(mixture(kernels.SYMMETRIC, n, dtype))
    kernels.assert_cholesky(mixture(kernels.GRADED, n, dtype))


@each_dtype
def test_polar_and_orthonormalize_at_any_rank(dtype):
    x = mixture(kernels.SYMMETRIC, 3, dtype)
    assert_factors(x)
    assert_factors(torch.linalg.qr(torch.randn(17, 3, dtype=dtype)).Q @ x[8:11])


@each_dtype
@pytest.mark.parametrize("n", larger)
def test_larger_sizes(n, dtype):
    kernels.assert_eigh(stubborn(n, dtype))
    assert_factors(stubborn(n, dtype))
    x, y = points(2, n=n, condition=1e3, dtype=dtype)
    kernels.assert_cholesky(x)
    kernels.assert_congruence(x, y)
    kernels.assert_airm(x, torch.stack([y, x + 1e-6 * y]))
    values, vectors = torch.linalg.eigh(x.double())
    assert_near(linalg.logm(x), vectors * values.log() @ vectors.mT, 1e3 * eps(dtype))
    # The gradient of the logarithm's trace is the inverse.
    (slope,) = gradient(lambda x: linalg.logm(x).diagonal(), x)
    assert_near(slope, x.double().inverse(), 1e3 * eps(dtype))


@each_dtype
@pytest.mark.parametrize("name", ["logm", "invsqrtm", "cholesky"])
def test_values_and_gradients_against_the_oracle(name, dtype):
    tight, widest = 8 * eps(dtype), 1e6 if dtype == torch.float32 else 1e12
    reference = oracle.FUNCTIONS[name]
    for values, scale in [(spread(4, widest), 1e12), ([1, 1 - tight, 0.25, 0.25], 1e-26)]:
        x = (scale * rotated(values)).to(dtype)
        matrix = Matrix(x.cpu())
        expected = rounded(reference(matrix))
        weights = (torch.randn(4, 4) / expected.abs().max().item()).to(dtype)
        found = getattr(linalg, name)(x.requires_grad_())
        (to_x,) = torch.autograd.grad(found, x, weights)
        slope = rounded(reference.gradient(matrix, oracle.exact(weights.cpu())))
        bound = (16 + 4 * matrix.condition) * eps(dtype)
        assert relative_error(found.cpu(), expected) <= bound
        assert relative_error(to_x.cpu(), slope) <= bound


@each_dtype
def test_the_logarithms_slopes_at_every_ratio(dtype):
    x = torch.tensor([1, 1 + 1e-6, 1.001, 1.05, 1.3, 2.5, 9, 1e4], dtype=dtype).diag()
    ones = oracle.exact(torch.ones_like(x).cpu())
    table = rounded(oracle.FUNCTIONS["logm"].gradient(Matrix(x.cpu()), ones))
    assert (gradient(linalg.logm, x)[0].cpu() / table - 1).abs().max() < 8 * eps(dtype)


@pytest.mark.parametrize("ratio, dtype", [(1e-4, torch.float32), (1e-10, torch.float64)])
def test_each_eigenvalue_of_a_graded_matrix_is_accurate(ratio, dtype):
    x = graded(ratio, dtype)
    expected = rounded(Matrix(x.cpu()).spectrum[0])
    assert (linalg.eigvalsh(x).cpu() / expected - 1).abs().max() < 40 * eps(dtype)


@each_dtype
@pytest.mark.parametrize("gap", [1e-5, 0.2, 1.0])
def test_close_pairs_keep_their_relative_accuracy(gap, dtype):
    x = 1e-26 * points(n=4, condition=10, dtype=dtype)
    y = oracle.neighbour(x, gap)
    distance, slope = oracle.distance("AIRM", Matrix(x.cpu()), Matrix(y.cpu()))
    known = linalg.factored(x, "x")
    linalg.cholesky(known)
    for point in (x, known):
        assert relative_error(SPD().dist(point, y).cpu(), distance) < 40 * eps(dtype)
    assert relative_error(gradient(SPD().dist, x, y)[0].cpu(), slope) < 40 * eps(dtype)


@each_dtype
def test_distances_across_scales(dtype):
    x, y = points(2, n=3, condition=1e3, dtype=dtype)
    kernels.assert_airm(1e-26 * x, torch.stack([1e-26 * x, 1e12 * y]))
    kernels.assert_airm(1e12 * x, 1e-26 * y)


@pytest.mark.parametrize(
    "entry, message",
    [(torch.nan, "contains NaN"), (torch.inf, "contains NaN"), (5.0, "is not symmetric")],
)
def test_the_one_faulty_matrix_is_found(entry, message):
    x = torch.eye(3).repeat(2, 1, 1)
    x[1, 0, 2] = entry
    for function in (
        linalg.eigh,
        linalg.cholesky,
        linalg.check_symmetric,
        lambda x: linalg.rectify(x, 0.1),
        lambda x: linalg.congruence(x[0], x),
    ):
        with pytest.raises(ValueError, match=rf"x\[1\] {message}"):
            function(x)
    with pytest.raises(ValueError, match=rf"y\[1\] {message}"):
        SPD().dist(x[0], x)


@each_dtype
def test_a_pivot_that_is_positive_but_lost_in_rounding_is_refused(dtype):
    x = torch.tensor([[[1, 0], [0, 1]], [[1, 1], [1, 1 + 2 * eps(dtype)]]], dtype=dtype)
    for function in (linalg.cholesky, linalg.logm, lambda x: SPD().dist(x, x[0])):
        with pytest.raises(ValueError, match=r"x\[1\] is not positive definite"):
            function(x)


def test_too_few_sweeps_are_a_failure():
    if not INTERPRETED:
        pytest.skip("a compiled kernel keeps its constants")
    from riemspd.backends.triton import jacobi

    x, y = points(2, n=4, condition=100)
    with mock.patch.object(jacobi, "SWEEPS", 1):
        assert backend.eigh(x, False, False)[-1] and backend.pencil(x, y, False)[-1]
        assert backend.svd(x)[1].isnan().all()


def test_rectify_raises_only_what_is_below_its_floor():
    x = rotated([[1, 2, 3], [-1, 0.1, 3]])
    found = linalg.rectify(x, 0.5)
    assert torch.equal(found[0], x[0])
    assert_near(torch.linalg.eigvalsh(found[1]), torch.tensor([0.5, 0.5, 3]), 1e-14, 1)


def test_layouts_and_neighbours_change_no_bit():
    x = points(2, n=2)
    expected = linalg.logm(x)
    assert torch.equal(linalg.logm(x[1]), expected[1])
    for layout in kernels.LAYOUTS.values():
        assert torch.equal(linalg.logm(layout(x)), expected)


def test_known_factors_give_the_same_pencil():
    x, y = points(2, n=3)
    factors = linalg.cholesky(x), linalg.cholesky(y)
    assert all(map(torch.equal, backend.pencil(x, y, True, *factors), backend.pencil(x, y, True)))


def test_operands_broadcast():
    kernels.assert_airm(points(2, 1, n=2), points(3, n=2))
    kernels.assert_congruence(points(2, 1, n=2), points(3, n=2))


@each_dtype
@pytest.mark.parametrize("n, m", [(3, 3), (17, 2), (2, 17)])
def test_congruences_that_shrink_and_grow(n, m, dtype):
    kernels.assert_congruence(torch.randn(n, m, dtype=dtype), stubborn(n, dtype))


@each(MODELS, quick=["SPDNet"] if INTERPRETED else None)
def test_a_deferred_step_needs_no_decomposition_from_torch(example):
    placement = {"dtype": torch.float64, "device": DEVICE}
    with mock.patch.multiple(plain, **ON_TORCH), linalg.use_backend("torch"):
        found, expected = (example.build().to(**placement) for _ in range(2))
        example.train(expected, [0], **placement)
    with Counts() as counts, deferred_checks():
        example.train(found, [0], **placement)
    assert not counts.decomposed
    for weight, other in zip(found.parameters(), expected.parameters(), strict=True):
        torch.testing.assert_close((weight, weight.grad), (other, other.grad))
