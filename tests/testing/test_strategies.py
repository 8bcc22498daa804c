import pytest
import torch
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from riemspd import SPD, Correlation, Grassmann, Stiefel
from riemspd.testing import (
    batch_shapes,
    manifold_points,
    spd_matrices,
    stiefel_points,
    tangent_vectors,
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(st.data())
def test_spd_matrices_are_positive_definite(dtype, data):
    x = data.draw(spd_matrices(batch=batch_shapes(), dtype=dtype))
    assert x.dtype == dtype and torch.equal(x, x.mT)
    assert (torch.linalg.eigvalsh(x.double()) > 0).all()


@given(spd_matrices(4, (2, 3), scale=1e-12, condition=100.0))
def test_spd_matrices_keep_to_their_shape_scale_and_condition(x):
    assert x.shape == (2, 3, 4, 4)
    assert (torch.linalg.eigvalsh(x) / 1e-12).log10().abs().max() < 1 + 1e-12


@pytest.mark.parametrize(
    "hard",
    [
        lambda values: values.max() < 1e-20,
        lambda values: values.max() > 1e7 * values.min(),
        lambda values: values.diff().min() < 1e-14 * values.max() < values.diff().max() / 1e10,
    ],
    ids=["tiny", "ill-conditioned", "repeated"],
)
def test_spd_matrices_include_hard_cases(hard):
    search = settings(max_examples=500, derandomize=True, phases=[Phase.generate])
    spectra = spd_matrices(3).map(torch.linalg.eigvalsh)
    assert hard(find(spectra, lambda values: bool(hard(values)), settings=search))


@given(stiefel_points(batch=batch_shapes()), st.data())
def test_stiefel_points_and_their_tangents(x, data):
    u = data.draw(tangent_vectors(Stiefel(), x, (2,), max_length=0.5))
    assert u.shape == (2, *x.shape)
    assert Stiefel().check_vector_on_tangent(x, u, atol=1e-14, rtol=0)
    assert (torch.linalg.matrix_norm(u) < 0.5 + 1e-14).all()


@given(spd_matrices(), st.data())
def test_spd_tangents_are_in_proportion_to_their_point(x, data):
    u = data.draw(tangent_vectors(SPD(), x, max_length=0.5))
    assert torch.equal(u, u.mT)
    assert torch.linalg.eigvals(torch.linalg.solve(x, u)).abs().max() < 0.5 + 1e-6


@pytest.mark.parametrize(
    "M, dtype",
    [(M, torch.float32) for M in (SPD(), Correlation(), Grassmann(), Stiefel())]
    + [(M, torch.complex128) for M in (SPD(), Grassmann(), Stiefel())],
    ids=str,
)
@given(st.data())
def test_each_manifold_accepts_its_points_and_vectors(M, dtype, data):
    x = data.draw(manifold_points(M, batch=(2,), dtype=dtype))
    u = data.draw(tangent_vectors(M, x))
    assert x.dtype == u.dtype == dtype
    M.assert_check_vector_on_tangent(x, u)
