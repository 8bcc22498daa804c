"""What SPD asks of a device: how often it reads back, and how often it decomposes a matrix."""

import pytest
import torch

import riemspd
from riemspd import SPD, linalg
from tests.device_support import Counts, as_on_a_device, fake_device
from tests.geometry_support import assert_near, each_metric, eps, gradient, points, tangents

# Each takes one point x, and K points y and tangent vectors u.
METHODS = {
    "dist": lambda M, x, y, u: M.dist(x, y),
    "dist2": lambda M, x, y, u: M.dist2(x, y),
    "cdist": lambda M, x, y, u: M.cdist(y),
    "inner": lambda M, x, y, u: M.inner(x, u, u.flip(0)),
    "norm": lambda M, x, y, u: M.norm(x, u),
    "logmap": lambda M, x, y, u: M.logmap(x, y),
    "expmap": lambda M, x, y, u: M.expmap(x, u),
    "retr": lambda M, x, y, u: M.retr(x, u),
    "retr_transp": lambda M, x, y, u: M.retr_transp(x, u, u)[1],
    "transp": lambda M, x, y, u: M.transp(x, y, u),
    "egrad2rgrad": lambda M, x, y, u: M.egrad2rgrad(x, u),
    "geodesic": lambda M, x, y, u: M.geodesic(0.3, x, y),
    "mean in steps": lambda M, x, y, u: M.mean(y, n_iter=2),
    "to_vector": lambda M, x, y, u: M.to_vector(y, x),
    "from_vector": lambda M, x, y, u: M.from_vector(linalg.vech(u), x),
    "translate": lambda M, x, y, u: M.translate(y, x),
    "dilate": lambda M, x, y, u: M.dilate(y, 0.5),
    "projx": lambda M, x, y, u: M.projx(u),
}
ITERATIVE = {
    "mean": lambda M, x, y, u: M.mean(y, u[:, 0, 0].abs()),
    "median": lambda M, x, y, u: M.median(y),
    "variance": lambda M, x, y, u: M.variance(y),
}
K = 4


def inputs(dtype=torch.float64):
    return points(dtype=dtype), points(K, dtype=dtype), tangents(K, dtype=dtype)


@each_metric
@pytest.mark.parametrize("method", sorted({*METHODS} - {"cdist"}))
def test_an_eager_call_reads_back_once(M, method):
    given = inputs()
    with as_on_a_device() as counts:
        METHODS[method](M, *given)
    assert counts.reads == 1 or (method, counts.reads) == ("egrad2rgrad", 0)


@each_metric
@pytest.mark.parametrize(
    "method",
    [*METHODS, "mean", *(pytest.param(m, marks=pytest.mark.slow) for m in ("median", "variance"))],
)
def test_a_deferred_call_reads_nothing_and_gives_the_same(M, method):
    def function(*given):
        return (METHODS | ITERATIVE)[method](M, *given)

    x, y, u = inputs()
    y[0] = y[0] if method == "median" else y[1] * (1 + 1e-9)  # the median's close pair is below
    x = y[2] + 1e-9 * u[0] if method in ("dist", "dist2", "logmap") else x
    with as_on_a_device() as counts, riemspd.deferred_checks():
        found, slopes = function(x, y, u), gradient(function, x, y, u)
        assert counts.reads == 0
    torch.testing.assert_close(found, function(x, y, u), rtol=1e-10, atol=1e-11 * found.abs().max())
    for slope, expected in zip(slopes, gradient(function, x, y, u), strict=True):
        assert_near(slope, expected, 1e-8, expected.abs().max())


@pytest.mark.slow
@each_metric
@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-9])
def test_a_deferred_median_between_two_close_points(M, gap):
    y = inputs()[1]
    y[0] = y[1] * (1 + gap)
    with riemspd.deferred_checks():
        found, (slope,) = M.median(y), gradient(M.median, y)
    expected, (expected_slope,) = M.median(y), gradient(M.median, y)
    assert_near(found, expected, 1e-11)
    # The gradient depends on the directions to the points. An error in the median, which is at
    # least its rounding, turns the direction to the nearest by that error over their distance.
    turn = (M.dist(found, expected) + 16 * eps(y.dtype)) / M.dist(expected, y).min()
    assert_near(slope, expected_slope, 1e-10 + 2 * turn, expected_slope.abs().max())


@each_metric
@pytest.mark.parametrize("method", ["dist", "to_vector", "translate"])
def test_a_deferred_error_names_the_argument(M, method):
    x, y, u = inputs()
    y[2, 0, 0] = -1
    name = "y" if method == "dist" else "x"
    refused = pytest.raises(linalg.MatrixError, match=rf"^{name}\[2\] is not positive definite")
    with refused, riemspd.deferred_checks():
        METHODS[method](M, x, y, u)


def test_a_mean_refuses_a_budget_that_was_too_short(monkeypatch):
    monkeypatch.setattr(riemspd.stats.descent, "NEWTON_BUDGET", 2)
    with pytest.raises(ValueError, match="2 steps.*deferred_checks"), riemspd.deferred_checks():
        SPD().mean(points(5, condition=1e4))


class Decomposed(Counts):
    """Also keeps each matrix that a decomposition is given."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        before = self.decomposed.total()
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if self.decomposed.total() > before:
            self.seen += [(func, x.clone()) for x in args[0].reshape(-1, *args[0].shape[-2:])]
        return result

    def repeated(self):
        return [
            f
            for i, (f, a) in enumerate(self.seen)
            if any(f is g and torch.allclose(a, b, 1e-12, 0) for g, b in self.seen[:i])
        ]


@each_metric
@pytest.mark.parametrize("close", [False, True])
@pytest.mark.parametrize("method", [*METHODS, "mean"])
def test_no_method_decomposes_a_matrix_twice(M, method, close):
    if (M.metric.name, method, close) == ("BW", "cdist", True):
        pytest.skip("only close pairs need a spectrum, so each block of the table finds its own")
    x, y, u = inputs()
    y = x + u / 30 if close else y
    with linalg.use_backend("torch"), Decomposed() as counts:
        if method == "mean":
            M.mean(y)
            counts.seen = [(f, a) for f, a in counts.seen if (a == y).all((-2, -1)).any()]
        else:
            METHODS[method](M, x, y, u)
    assert not counts.repeated()


@each_metric
@pytest.mark.parametrize(
    "method", sorted({*METHODS} - {"cdist", "mean in steps", "dilate", "projx"})
)
def test_a_point_from_at_is_not_decomposed_again(M, method):
    x, y, u = inputs()
    expected, base = METHODS[method](M, x, y, u), M.at(x.numpy())
    low = linalg.cholesky(x)
    with linalg.use_backend("torch"):
        METHODS[method](M, base, y, u)
    with linalg.use_backend("torch"), Decomposed() as counts:
        found = METHODS[method](M, base, y, u)
    torch.testing.assert_close(found, expected)
    assert not any(torch.allclose(a, x) or torch.allclose(a, low) for _, a in counts.seen)


@each_metric
def test_at_is_a_checked_copy_that_gradients_pass_through(M):
    x, y = points(), points(K)
    base, expected = M.at(x), M.dist(x, y)
    slope = gradient(M.dist, x, y)[0]
    for _ in range(2):
        assert_near(gradient(lambda x: M.dist(M.at(x), y), x)[0], slope, 1e-12)
    x.mul_(2)
    torch.testing.assert_close(M.dist(base, y), expected)
    torch.testing.assert_close(M.dist(base.mul_(2), y), M.dist(x, y))
    with pytest.raises(linalg.MatrixError, match="not positive definite"):
        M.at(-x)


@each_metric
@pytest.mark.parametrize("like_mps", [False, True])
def test_every_method_runs_on_a_fake_device(M, like_mps):
    with fake_device(like_mps=like_mps) as device:
        x, y, u = (torch.empty(s, device=device) for s in ((3, 3), (K, 3, 3), (K, 3, 3)))
        for method in METHODS.values():
            assert method(M, x, y, u).device == x.device
        assert M.dist(y, [[1.0, 0, 0], [0, 1, 0], [0, 0, 1]]).device == x.device
        assert M.mean(y, [1, 2, 3, 4], n_iter=1).device == x.device
        assert M.geodesic([0.1, 0.2, 0.3, 0.4], x, y).device == x.device
