"""Double backward, forward mode, torch.func and vmap for linalg."""

import pytest
import torch
from torch.func import vmap

from benchmarks.oracle import rotated
from riemspd import linalg
from riemspd.backends.cpu.backend import MIN_BATCH
from tests import derivative_support as check
from tests.geometry_support import assert_near, copies, diag, each_path, gradient, points

TALL = torch.tensor([[1.0, 0.2], [-0.4, 1.0], [0.3, 0.5]], dtype=torch.float64)
FUNCTIONS = {
    "logm": linalg.logm,
    "floored logm": lambda x: linalg.logm(x, 1.5),
    "expm": linalg.expm,
    "sqrtm": linalg.sqrtm,
    "invsqrtm": linalg.invsqrtm,
    "powm": lambda x: linalg.powm(x, -1.3),
    "cholesky": linalg.cholesky,
    "rectify": lambda x: linalg.rectify(x, 1.5) @ x,
    "rectify to a share": lambda x: linalg.rectify(x, 0.8 * linalg.mean_eigenvalue(x)) @ x,
    "congruence": lambda x: linalg.congruence(x @ TALL, x),
    "matmul": lambda x: linalg.matmul(x, x @ TALL),
    "polar": lambda x: linalg.polar(x @ TALL),
    "orthonormalize": lambda x: linalg.orthonormalize(x @ TALL),
    "vech": lambda x: linalg.unvech(linalg.vech(x) ** 2),
}
EIGEN = {
    "eigvalsh": linalg.eigvalsh,
    "eigh": lambda x: linalg.eigh(x).eigenvectors ** 2 * linalg.eigh(x).eigenvalues[..., None],
}
SPECTRA = {"distinct": [1, 2, 3.5], "repeated": [1, 1, 3], "identity": None}

CASES = [(name, spectrum) for name in FUNCTIONS for spectrum in SPECTRA]
CASES += [(name, "distinct") for name in EIGEN]


@pytest.fixture(params=CASES, ids="-".join)
def case(request):
    name, spectrum = request.param
    x = diag(1, 1, 1) if spectrum == "identity" else rotated(SPECTRA[spectrum])
    return (FUNCTIONS | EIGEN)[name], x


def test_first_derivatives(case):
    check.check_backward(*case)
    check.check_first_order(*case)


@pytest.mark.parametrize("way", check.SECOND_ORDER)
def test_second_derivatives(way, case):
    check.check_second_order(way, *case)


@pytest.mark.parametrize("name", ["logm", "expm", "powm"])
def test_third_derivatives(name):
    check.check_third_order(FUNCTIONS[name], rotated([1, 1, 3]))


def test_vmap(case):
    check.check_vmap(*case)


@pytest.mark.parametrize("name", FUNCTIONS | EIGEN)
def test_transforms_of_a_batch_that_would_take_the_kernels(name):
    function, x = (FUNCTIONS | EIGEN)[name], points(MIN_BATCH + 1, 2)
    check.assert_close(vmap(function, in_dims=1, out_dims=1)(x), function(x))
    check.check_vmap(function, x)
    check.check_second_order("double backward", function, x)


@each_path
def test_gradient_of_logm_at_the_identity_is_all_ones(count):
    (found,) = gradient(linalg.logm, copies(diag(1, 1, 1), count))
    assert_near(found, torch.ones(3, 3), 1e-15)


@pytest.mark.parametrize("spectrum", [[1, 1, 1], [1, 1, 3]])
def test_symmetric_functions_of_repeated_eigenvalues(spectrum):
    def log_determinant(x):
        return linalg.eigvalsh(x).log().sum(-1)

    check.check_backward(log_determinant, rotated(spectrum))
    check.check_first_order(log_determinant, rotated(spectrum))


@pytest.mark.parametrize("way", check.SECOND_ORDER)
@pytest.mark.parametrize("x", [diag(1, 1, 1), diag(1, 1, 3)], ids=["identity", "repeated"])
def test_second_derivatives_of_repeated_eigenvalues_are_right_or_refused(way, x):
    try:
        check.check_second_order(way, lambda x: linalg.eigvalsh(x).log().sum(-1), x)
    except ValueError as error:
        assert "repeated eigenvalue" in str(error)


def test_the_span_of_tied_eigenvectors_has_a_gradient():
    def projector(x):
        vectors = linalg.eigh(x).eigenvectors[..., :2]
        return vectors @ vectors.mT

    check.check_backward(projector, rotated([1, 1, 3]))


@pytest.mark.parametrize("x", [diag(1, 1, 3), diag(0, 0, 3)], ids=["repeated", "singular"])
def test_one_of_several_tied_eigenvectors_has_none(x):
    q = torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64)).Q
    with pytest.raises(ValueError, match="repeated eigenvalue"):
        gradient(lambda x: linalg.eigh(x).eigenvectors[:, 0] * TALL[:, 0], q @ x @ q.T)


def test_a_function_rebuilt_from_tied_eigenvectors_is_refused():
    def logarithm(x):
        values, vectors = linalg.eigh(x)
        return (vectors * values.log()) @ vectors.mT

    with pytest.raises(ValueError, match="Use logm"):
        gradient(logarithm, diag(1, 1, 1))


def test_a_list_of_tensors_keeps_its_gradients():
    (found,) = gradient(lambda x: linalg.logm([x, x]), diag(1, 1))
    torch.testing.assert_close(found, torch.full_like(found, 2))


@each_path
@pytest.mark.parametrize("name", FUNCTIONS | EIGEN)
def test_editing_a_result_in_place_never_spoils_the_gradient(name, count):
    function, x = (FUNCTIONS | EIGEN)[name], points(count)
    (expected,) = gradient(lambda x: 2 * function(x), x)
    try:
        (found,) = gradient(lambda x: function(x).mul_(2), x)
    except RuntimeError as error:
        assert "inplace operation" in str(error)
    else:
        check.assert_close(found, expected)


@pytest.mark.parametrize("function", [linalg.logm, linalg.cholesky])
@pytest.mark.parametrize("axis", [0, 1, 3])
@pytest.mark.parametrize("poison, problem", [(torch.nan, "NaN"), (-1.0, "not positive definite")])
def test_errors_under_vmap(function, axis, poison, problem):
    x = points(4, 2)
    x[3, 1, 0, 0] = poison
    with pytest.raises(ValueError, match=rf"x\[3, 1\].*{problem}"):
        vmap(function, in_dims=axis)(x.movedim(0, axis))
