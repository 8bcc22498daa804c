"""Complex Hermitian matrices, against their real form [[A, -B], [B, A]] and finite differences."""

import pytest
import torch

from riemspd import linalg
from tests.linalg.cases import FUNCTIONS, definite

SPECTRAL = ["logm", "floored logm", "expm", "sqrtm", "invsqrtm", "powm", "rectify", "vech"]
INTERNAL = {
    "inverse_cholesky": linalg.inverse_cholesky,
    "polar": lambda x: linalg.polar(x[..., :2]),
    "gram": lambda x: linalg.gram(x[..., :2]),
    "relative_logm": lambda x: linalg.relative_logm(x, x.flip(-2, -1)),
    "squared_log_norm": lambda x: linalg.squared_log_norm(x, x.flip(-2, -1)),
    "mean_relative_logm": lambda x: linalg.mean_relative_logm(x[0], x, x[:, 0, 0].real)[0],
    "differential": lambda x: linalg.decompose(x, True).differential(linalg.Log(), x.flip(-2, -1)),
    "solve_lyapunov": lambda x: linalg.solve_lyapunov(linalg.decompose(x, True), x.flip(-2, -1)),
    "lyapunov_root": lambda x: linalg.lyapunov_root(linalg.decompose(x, True), x.flip(-2, -1)),
}


def real_form(z):
    return torch.cat([torch.cat([z.real, -z.imag], -1), torch.cat([z.imag, z.real], -1)], -2)


@pytest.mark.parametrize("count", [2, 12])
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("name", SPECTRAL)
def test_functions_commute_with_the_real_form(name, dtype, count):
    z = definite(count, 5, dtype=dtype)
    found, expected = FUNCTIONS[name](z), FUNCTIONS[name](real_form(z).double())
    assert found.dtype == dtype
    assert (real_form(found) - expected).abs().max() < 50 * torch.finfo(dtype).eps * expected.max()


@pytest.mark.parametrize("name", [*FUNCTIONS, *INTERNAL])
def test_first_and_second_derivatives(name):
    z = definite(2, 3, dtype=torch.complex128).requires_grad_()

    def function(z):
        return (FUNCTIONS | INTERNAL)[name](linalg.sym(z))

    assert torch.autograd.gradcheck(function, z, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, z, fast_mode=True)


@pytest.mark.parametrize("n", [1, 2, 6])
def test_coordinates_are_real_and_keep_the_norm(n):
    z = definite(4, n, dtype=torch.complex128)
    v = linalg.coordinates(z)
    assert v.shape == (4, n * n) and v.dtype == torch.float64
    torch.testing.assert_close(v.norm(dim=-1), torch.linalg.matrix_norm(z))
    torch.testing.assert_close(linalg.from_coordinates(v, hermitian=True), z)


@pytest.mark.parametrize("function", [linalg.logm, linalg.eigh, linalg.cholesky])
def test_a_complex_symmetric_matrix_is_refused(function):
    with pytest.raises(linalg.MatrixError, match="not Hermitian"):
        function(torch.tensor([[2, 1j], [1j, 2]]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_generalized_eigh_solves_its_equations(dtype):
    a, b = definite(3, 4, dtype=dtype) - torch.eye(4), 1e-12 * definite(4, dtype=dtype)
    values, vectors = linalg.generalized_eigh(a, b)
    torch.testing.assert_close(a @ vectors, b @ vectors * values[..., None, :])
    torch.testing.assert_close(vectors.mH @ b @ vectors, torch.eye(4, dtype=dtype).expand(3, 4, 4))
    with pytest.raises(linalg.MatrixError, match="^b is not positive definite"):
        linalg.generalized_eigh(a, -b)
