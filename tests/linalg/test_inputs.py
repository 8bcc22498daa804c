"""Inputs as users have them, and the errors for those that cannot be used."""

import numpy as np
import pytest
import torch

from benchmarks.oracle import SINGULAR, clusters, rotated, singular_covariances, spread
from riemspd import linalg
from tests.geometry_support import (
    SCALES,
    assert_near,
    copies,
    diag,
    each_dtype,
    each_path,
    eps,
    gradient,
    points,
    sym,
)

DEFINITE = {
    "logm": linalg.logm,
    "sqrtm": linalg.sqrtm,
    "invsqrtm": linalg.invsqrtm,
    "powm": lambda x: linalg.powm(x, 0.3),
    "cholesky": linalg.cholesky,
}
FUNCTIONS = DEFINITE | {
    "expm": linalg.expm,
    "eigh": lambda x: linalg.eigh(x).eigenvectors,
    "eigvalsh": lambda x: linalg.eigvalsh(x)[..., None],
    "rectify": lambda x: linalg.rectify(x, 1.5),
    "floored logm": lambda x: linalg.logm(x, 1.5),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
each_definite = pytest.mark.parametrize("function", DEFINITE.values(), ids=DEFINITE)
WHOLE = np.array([[4, 1, 0], [1, 3, 1], [0, 1, 2]])


@each_function
@pytest.mark.parametrize(
    "x, dtype",
    [
        (WHOLE.tolist(), torch.float64),
        (WHOLE, torch.float64),
        (WHOLE.astype(np.int16), torch.float32),
        (WHOLE.astype(">f4"), torch.float32),
        (WHOLE.astype(np.longdouble), torch.float64),
        (WHOLE[::-1].astype(float)[::-1], torch.float64),
        (np.broadcast_to(WHOLE.astype(float), (3, 3)), torch.float64),
        (torch.tensor(WHOLE), torch.float64),
        (torch.tensor(WHOLE).bfloat16(), torch.float32),
    ],
)
def test_arrays_lists_and_integers(function, x, dtype):
    found = function(x)
    assert found.dtype == dtype and torch.equal(found, function(torch.tensor(WHOLE, dtype=dtype)))


def test_every_public_function_takes_numpy():
    x = torch.tensor(WHOLE).double()
    assert torch.equal(linalg.congruence(x.numpy(), x.tolist()), linalg.congruence(x, x))
    assert torch.equal(linalg.vech(x.numpy()), linalg.vech(x))
    assert torch.equal(linalg.unvech(x[0].tolist()), linalg.unvech(x[0]))


def test_vech_of_integers_keeps_the_norm():
    x = torch.tensor(WHOLE)
    assert linalg.vech(x).double().norm() == pytest.approx(x.double().norm())


@each_function
@pytest.mark.parametrize("batch", [(0,), (20, 0)])
def test_an_empty_batch(function, batch):
    x = torch.empty(*batch, 3, 3)
    assert function(x).shape[:-1] == (*batch, 3)
    assert gradient(function, x)[0].shape == x.shape


@each_path
@each_function
def test_meta_tensors(function, count):
    assert function(torch.empty(count, 3, 3, device="meta")).is_meta


@each_path
@each_function
def test_autocast_changes_nothing(function, count):
    x = points(count, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        found = function(x), *gradient(function, x)
    assert all(map(torch.equal, found, (function(x), *gradient(function, x))))


@each_function
@pytest.mark.parametrize("shape", [(), (3,), (3, 4), (20, 3, 4), (0, 0)])
def test_other_shapes_are_refused(function, shape):
    with pytest.raises(ValueError, match=r"x must hold square matrices.*has shape"):
        function(torch.ones(shape))


@each_function
def test_text_is_refused(function):
    with pytest.raises(TypeError, match="numbers"):
        function([["a"]])


@each_path
@each_function
@pytest.mark.parametrize("scale", [1e-26, 1])
@pytest.mark.parametrize("entry", [(0, 2), (2, 0)])
def test_asymmetry_is_refused_in_either_triangle_at_any_scale(function, entry, scale, count):
    x = points(2, count, dtype=torch.float32)
    x[1, 2, *entry] += 0.05
    with pytest.raises(ValueError, match=r"x\[1, 2\] is not symmetric.*x \+ x.mT"):
        function(scale * x)


@each_path
@each_definite
def test_asymmetry_from_rounding_is_averaged(function, count):
    x = points(count) + 1e-7 * torch.randn(count, 3, 3)
    assert_near(function(x), function(sym(x)), 1e-13)


@each_path
@each_function
@pytest.mark.parametrize("poison", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("entry", [(1, 1), (0, 2), (2, 0)])
def test_nan_and_infinity_are_located(function, poison, entry, count):
    x = points(count)
    x[2, *entry] = poison
    with pytest.raises(linalg.MatrixError, match=r"x\[2\] contains NaN or infinity") as caught:
        function(x)
    assert (caught.value.name, caught.value.index) == ("x", (2,))


@each_path
@each_dtype
@each_definite
def test_a_singular_matrix_is_named_with_its_rank_and_the_remedy(function, dtype, count):
    x = points(count, n=8, dtype=dtype)
    x[1] = singular_covariances("few samples", 1, 8, dtype)[0]
    with pytest.raises(ValueError, match=r"x\[1\] .* rank 4 of 8.*Shrinkage"):
        function(x)


@each_path
@each_dtype
@pytest.mark.parametrize("function", [linalg.logm, linalg.cholesky])
@pytest.mark.parametrize("kind", SINGULAR)
@pytest.mark.parametrize("n", [3, 8, 22])
def test_singular_covariances_are_always_refused(function, kind, n, dtype, count):
    batch = points(count, n=n, dtype=dtype)
    for x in singular_covariances(kind, 12, n, dtype):
        batch[1] = x
        with pytest.raises(ValueError, match=r"x\[1\] is not positive definite"):
            function(batch)


@each_path
@pytest.mark.parametrize("function", [linalg.logm, linalg.cholesky])
@pytest.mark.parametrize("dtype, condition", [(torch.float32, 1e6), (torch.float64, 1e12)])
@pytest.mark.parametrize("n", [2, 8, 22, 64])
def test_the_largest_stated_condition_is_always_accepted(function, n, dtype, condition, count):
    for shape in (spread, clusters):
        x = rotated(shape(n, condition).expand(2, count, n)).to(dtype)
        assert all(function(batch).isfinite().all() for batch in x)


@pytest.mark.slow
@each_path
@each_dtype
@pytest.mark.parametrize("n, samples, draws", [(4, 100_000, 60), (22, 5000, 200), (64, 500, 300)])
def test_long_recordings_and_many_channels_hide_no_loss_of_rank(n, samples, draws, dtype, count):
    for x in singular_covariances("average reference of white noise", draws, n, dtype, samples):
        for function in (linalg.logm, linalg.cholesky):
            with pytest.raises(ValueError, match="not positive definite"):
                function(copies(x, count))


@each_path
@each_dtype
@pytest.mark.parametrize("scale", SCALES)
def test_cholesky_takes_channels_in_any_mixture_of_units(scale, dtype, count):
    units = (scale**0.5 * torch.tensor([1e-5, 1, 1e5])).to(dtype)[:, None]
    x = points(count, dtype=dtype)
    assert_near(linalg.cholesky(units * x * units.T) / units, linalg.cholesky(x), 20 * eps(dtype))


@each_path
def test_overflow_is_an_error(count):
    x = copies(diag(1, 2, dtype=torch.float32), count)
    x[2] *= 1e10
    for function in (linalg.expm, lambda x: linalg.powm(x, 4)):
        with pytest.raises(ValueError, match=r"x\[2\] .*does not fit in torch.float32"):
            function(x)


@pytest.mark.parametrize("p", [torch.nan, torch.inf])
def test_an_exponent_must_be_finite(p):
    with pytest.raises(ValueError, match="p must be"):
        linalg.powm(diag(1, 2), p)


@pytest.mark.parametrize("function", [linalg.rectify, linalg.logm])
def test_a_floor_must_be_finite(function):
    with pytest.raises(ValueError, match="floor"):
        function(diag(1, 2), torch.nan)


@each_path
def test_rectify_leaves_alone_what_is_above_the_floor(count):
    x = points(count)
    assert torch.equal(linalg.rectify(x, 0.2), x)
    x[1] = diag(1, 0, -5)
    found = linalg.rectify(x, 0.2)
    assert_near(found[1], diag(1, 0.2, 0.2), 1e-15)
    assert torch.equal(found[::2], x[::2])
    assert_near(linalg.logm(x, 0.2), linalg.logm(found), 1e-14)


@each_path
def test_rectify_broadcasts_against_its_floor(count):
    floors = torch.linspace(1, 3, count, dtype=torch.float64)[:, None, None]
    expected = torch.maximum(diag(1, 2), floors * diag(1, 1))
    assert_near(linalg.rectify(diag(1, 2), floors), expected, 1e-15)
    wide = linalg.rectify(copies(diag(1, 2), count), floors[:, None])
    assert_near(wide, expected[:, None].expand(-1, count, -1, -1), 1e-15)
