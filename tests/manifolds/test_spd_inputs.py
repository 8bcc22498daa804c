"""SPD on inputs as users have them, and its errors."""

import numpy as np
import pytest
import torch

from benchmarks.oracle import singular_covariances
from tests.geometry_support import (
    assert_near,
    each_dtype,
    each_metric,
    each_path,
    gradient,
    points,
    tangents,
)

# The matrix arguments of each method. Those named u and v are tangent vectors.
ARGUMENTS = {
    "dist": "x y",
    "dist2": "x y",
    "cdist": "x y",
    "inner": "x u v",
    "norm": "x u",
    "logmap": "x y",
    "expmap": "x u",
    "retr": "x u",
    "transp": "x y v",
    "geodesic": "x y",
    "mean": "x",
    "median": "x",
    "variance": "x",
    "to_vector": "x base",
    "translate": "x source target",
    "dilate": "x",
}
NUMBERS = {"geodesic": {"t": 0.3}, "dilate": {"factor": 0.5}}


def arguments(method, count, dtype=torch.float64, n=3):
    return {
        name: (tangents if name in ("u", "v") else points)(count, n=n, dtype=dtype)
        for name in ARGUMENTS[method].split()
    }


def call(M, method, given):
    return getattr(M, method)(**given, **NUMBERS.get(method, {}))


def unrefused(M, count, spoil, message, tangents_too, **options):
    """The arguments whose second matrix can be spoilt without an error that says so."""
    found = []
    for method in ARGUMENTS:
        given = arguments(method, count, **options)
        for name in given:
            if name in ("u", "v") and (
                not tangents_too or (method, message) == ("retr", ASYMMETRIC)
            ):
                continue
            spoilt = given[name].clone()
            spoil(spoilt[1])
            try:
                with pytest.raises(ValueError, match=rf"^{name}\[1\] {message}"):
                    call(M, method, given | {name: spoilt})
            except (Exception, pytest.fail.Exception) as error:
                found.append(f"{method}, {name}: {error}")
    return found


ASYMMETRIC = "is not symmetric"


@each_path
@each_metric
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_nan_and_infinity_are_located(M, poison, count):
    assert not unrefused(M, count, lambda x: x[1, 1].fill_(poison), "contains NaN", True)


@each_path
@each_metric
def test_asymmetry_is_located(M, count):
    assert not unrefused(M, count, lambda x: x[0, 2].add_(0.05), ASYMMETRIC, True)


@each_path
@each_metric
def test_an_indefinite_matrix_is_located(M, count):
    assert not unrefused(M, count, lambda x: x[2, 2].fill_(-0.01), "is not positive def", False)


@each_path
@each_dtype
@each_metric
def test_a_singular_matrix_is_located_with_its_rank_and_the_remedy(M, dtype, count):
    singular = 1e10 * singular_covariances("average reference", 1, 6, dtype)[0]
    message = ".* rank 5 of 6.*Shrinkage"
    assert not unrefused(M, count, lambda x: x.copy_(singular), message, False, dtype=dtype, n=6)


@each_metric
@pytest.mark.parametrize("method", ARGUMENTS)
def test_numpy_lists_mixed_dtypes_and_autocast(M, method):
    single = arguments(method, 2, torch.float32)
    double = {name: x.double() for name, x in single.items()}
    first = next(iter(double))
    for given, like in [
        ({name: x.numpy() for name, x in single.items()}, single),
        ({name: x.tolist() for name, x in single.items()}, double),
        (single | {first: double[first]}, double),
    ]:
        found = call(M, method, given)
        assert found.dtype == like[first].dtype and torch.equal(found, call(M, method, like))

    def function(*values):
        return call(M, method, dict(zip(single, values, strict=True)))

    with torch.autocast("cpu", torch.bfloat16):
        found = function(*single.values())
    assert torch.equal(found, function(*single.values()))
    slopes = gradient(torch.autocast("cpu", torch.bfloat16)(function), *single.values())
    assert all(map(torch.equal, slopes, gradient(function, *single.values())))


@each_metric
def test_integers(M):
    x, y = np.array([[2, 1], [1, 2]], dtype=np.int16), [[3, 0], [0, 1]]
    assert_near(M.geodesic(0.5, x, y), M.geodesic(0.5, x.astype(float), np.array(y, float)), 0)
    assert_near(M.from_vector([1, 0, 2]), M.from_vector([1.0, 0.0, 2.0]), 0)


@each_metric
@pytest.mark.parametrize("method", sorted({*ARGUMENTS} - {"mean", "median", "variance"}))
def test_an_empty_batch(M, method):
    given = {name: x.requires_grad_() for name, x in arguments(method, 0).items()}
    found = call(M, method, given)
    assert len(found) == 0 and found.ndim == call(M, method, arguments(method, 1)).ndim
    found.sum().backward()


@each_metric
@pytest.mark.parametrize("method", ARGUMENTS)
def test_inputs_are_left_as_they_were(M, method):
    given = arguments(method, 17)
    before = {name: x.clone() for name, x in given.items()}
    with torch.inference_mode():
        call(M, method, given)
    assert all(torch.equal(given[name], x) for name, x in before.items())


@each_path
@each_metric
def test_shapes_that_disagree(M, count):
    x = points(count)
    with pytest.raises(ValueError, match=r"one size.*x has shape.*y has shape \(4, 4\)"):
        M.dist(x, points(n=4))
    for method in (M.dist, M.logmap, M.expmap, M.to_vector):
        with pytest.raises(ValueError, match=r"must broadcast.*\(2, 3, 3\)"):
            method(x, points(2))
    with pytest.raises(ValueError, match=r"y must hold square matrices.*covariance"):
        M.dist(x, torch.ones(3, 100))
    with pytest.raises(ValueError, match=r"y\[0\] is not Hermitian"):
        M.dist(x, x + 1j)
    with pytest.raises(ValueError, match=r"\bt\b.*\(2,"):
        M.geodesic([0.1, 0.2], x, x)


@each_metric
def test_faulty_vectors_and_numbers(M):
    with pytest.raises(ValueError, match=r"5 entries.*n\(n\+1\)/2"):
        M.from_vector(torch.zeros(5))
    with pytest.raises(ValueError, match=r"v\[1\] contains NaN"):
        M.from_vector([[0, 0, 0], [0, torch.nan, 0]])
    with pytest.raises(ValueError, match="v has 3 entries.*base.*needs 6"):
        M.from_vector(torch.zeros(3), points())
    with pytest.raises(ValueError, match="t must be finite"):
        M.geodesic(torch.nan, points(), points())
    with pytest.raises(ValueError, match="factor must be finite"):
        M.dilate(points(), torch.inf)
