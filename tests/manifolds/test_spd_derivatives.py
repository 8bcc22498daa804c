"""Double backward, forward mode, torch.func and vmap for every method of SPD."""

import functools
import itertools

import pytest
import torch
from torch.func import vmap

from riemspd import SPD
from tests import derivative_support as check
from tests.geometry_support import (
    assert_near,
    copies,
    diag,
    each_dtype,
    each_metric,
    each_path,
    gradient,
    points,
    tangents,
)


def stack(*matrices):
    return torch.stack(torch.broadcast_tensors(*matrices), -3)


CORNER = diag(2, 0, 0)  # so that the points of a median are never on one geodesic

# Each takes two points and a tangent vector, and all three move.
METHODS = {
    "dist": lambda M, x, y, u: M.dist(x, 2 * y),
    "dist2": lambda M, x, y, u: M.dist2(x, y),
    "cdist": lambda M, x, y, u: M.cdist(stack(x, 2 * y, 3 * x + u)),
    "inner": lambda M, x, y, u: M.inner(x, u, y),
    "norm": lambda M, x, y, u: M.norm(x, y),
    "logmap": lambda M, x, y, u: M.logmap(x, y),
    "expmap": lambda M, x, y, u: M.expmap(x, u),
    "retr": lambda M, x, y, u: M.retr(x, u - 2.5 * x),
    "retr_transp": lambda M, x, y, u: M.retr_transp(x, u, y)[1],
    "transp": lambda M, x, y, u: M.transp(x, y, u + x),
    "geodesic": lambda M, x, y, u: M.geodesic(0.3 + u[..., :1, :1], x, y),
    "mean": lambda M, x, y, u: M.mean(stack(x, y), 1 + u[..., 0, :2], dim=-3),
    "mean in steps": lambda M, x, y, u: M.mean(stack(x, y, y + u), dim=-3, n_iter=2),
    "variance": lambda M, x, y, u: M.variance(stack(x, y), dim=-3),
    "median": lambda M, x, y, u: M.median(
        stack(x, 2 * y, x + u + CORNER, y + CORNER.flip(0, 1)), dim=-3
    ),
    "to_vector": lambda M, x, y, u: M.to_vector(x),
    "to_vector at a base": lambda M, x, y, u: M.to_vector(y, x),
    "from_vector": lambda M, x, y, u: M.from_vector(u.flatten(-2)[..., :6]),
    "from_vector at a base": lambda M, x, y, u: M.from_vector(u.flatten(-2)[..., :6], x),
    "translate": lambda M, x, y, u: M.translate(x + u, x, y),
    "dilate": lambda M, x, y, u: M.dilate(x, 0.7 + u[..., :1, :1]),
    "egrad2rgrad": lambda M, x, y, u: M.egrad2rgrad(x, y),
}
PLACES = ("anywhere", "identity", "equal points")


def each_case(quick):
    """Every method in every place. Only those that are ``quick(method, place)`` run by default."""
    cases = [
        pytest.param(*case, marks=[] if quick(*case) else [pytest.mark.slow])
        for case in itertools.product(METHODS, PLACES)
    ]
    return pytest.mark.parametrize("method, place", cases)


def sample(method, place):
    return (method, place) in {("dist2", "identity"), ("logmap", "identity"), ("cdist", "anywhere")}


def case(M, method, place, order=1):
    smooth = place == "anywhere" or (place, order) == ("identity", 1)
    if (M.metric.name, method) == ("BW", "transp") and not smooth:
        pytest.skip("it turns towards the geodesic's direction, which equal points lack")
    x, y, u = points(), points(), tangents()
    if place == "identity":
        x, y, u = diag(1, 1, 1), diag(1, 1, 1), diag(0, 0, 0)
    return functools.partial(METHODS[method], M), x, x if place == "equal points" else y, u


@each_metric
@each_case(lambda method, place: place == "identity")
def test_backward(M, method, place):
    check.check_backward(*case(M, method, place))


@each_metric
@each_case(lambda method, place: sample(method, place) or (method, place) == ("mean", "anywhere"))
def test_forward_mode_and_func_grad(M, method, place):
    check.check_first_order(*case(M, method, place))


@each_metric
@each_case(sample)
@pytest.mark.parametrize("way", check.SECOND_ORDER)
def test_second_derivatives(way, M, method, place):
    check.check_second_order(way, *case(M, method, place, order=2))


@each_metric
@each_case(sample)
def test_vmap(M, method, place):
    check.check_vmap(*case(M, method, place))


@each_path
@each_dtype
@each_metric
@pytest.mark.parametrize("values", [(1, 4), (1, 1)])
def test_distances_have_no_gradient_between_equal_points(M, values, dtype, count):
    x = copies(diag(*values, dtype=dtype), count)
    for function in (M.dist, M.dist2, M.cdist):
        assert not function(x, x.clone()).any()
        assert not any(slope.any() for slope in gradient(function, x, x))
    assert not gradient(M.cdist, x)[0].any()
    assert not any(slope.any() for slope in gradient(M.norm, x, 0 * x))


@each_path
@each_metric
def test_gradient_of_expmap_in_a_base_point_at_the_identity(M, count):
    to_x, to_u = gradient(M.expmap, copies(diag(1, 1, 1), count), copies(diag(0, 0, 0), count))
    assert_near(to_x, torch.ones(3, 3), 1e-14)
    assert_near(to_u, torch.ones(3, 3), 1e-14)


@each_metric
@pytest.mark.parametrize("poison, problem", [(torch.nan, "NaN"), (-1.0, "not positive definite")])
def test_errors_under_vmap(M, poison, problem):
    x, y = points(2, 4)
    y[3, 0, 0] = poison
    with pytest.raises(ValueError, match=rf"y\[3\].*{problem}"):
        vmap(M.dist)(x, y)
    with pytest.raises(ValueError, match=rf"y\[3\].*{problem}"):
        vmap(torch.func.grad(M.dist2), in_dims=(None, 0))(x[0], y)


@each_metric
def test_second_derivatives_on_the_kernels_are_those_of_small_batches(M):
    def curvature(x):
        x = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(M.to_vector(x, base).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    x, base = points(12), points()
    torch.testing.assert_close(curvature(x), torch.cat([curvature(part) for part in x.split(3)]))


@pytest.mark.parametrize("metric, power", [("LEM", 1), ("PEM", 0.5), ("PEM", -1), ("PEM", 1e-3)])
@pytest.mark.parametrize("bases", [(), (4,)])
@pytest.mark.parametrize("method", ["logmap", "inner"])
def test_single_precision_gradients_in_the_base_point(metric, power, bases, method):
    # Their second derivatives come from two products, and those in double precision from a table.
    function = functools.partial(METHODS[method], SPD(metric, power))
    inputs = [
        x.float() for x in (points(*bases, n=5, condition=50), points(4, n=5), tangents(4, n=5))
    ]
    expected = gradient(function, *(x.double() for x in inputs))[0]
    assert_near(gradient(function, *inputs)[0], expected, 1e-4)
