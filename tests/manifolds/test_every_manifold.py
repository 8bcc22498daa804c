"""What holds for each manifold beside the cone: optimisers, devices, transforms and copies."""

import copy

import geoopt
import pytest
import torch
from torch.testing import assert_close

import riemspd
from riemspd import Correlation, Grassmann, Stiefel
from riemspd.optim import RiemannianAdam
from tests.device_support import as_on_a_device, fake_device

MANIFOLDS = [Correlation("OLM"), Correlation("LSM"), Correlation("ECM"), Grassmann(), Stiefel()]
pytestmark = pytest.mark.parametrize("M", MANIFOLDS, ids=str)


def cloud(M, count=3, dtype=torch.float64):
    x = M.random(4, 4 if M.metric.symmetric else 2, dtype=dtype).data
    return M.from_vector(0.15 * torch.randn(count, M.dimension(x.shape), dtype=dtype), x)


def everything(M, x):
    u = M.logmap(x[0], x)
    return M.dist(x[0], x), M.expmap(x[0], u), M.transp(x[0], x, u), M.mean(x, n_iter=1)


@pytest.mark.parametrize("make", [RiemannianAdam, geoopt.optim.RiemannianSGD])
def test_optimisers_reach_a_target(M, make):
    start, target = cloud(M, 2)
    weight = geoopt.ManifoldParameter(start.clone(), M)
    optimizer = make([weight], lr=0.01 if make is RiemannianAdam else 0.1, stabilize=7)
    for _ in range(25):
        optimizer.zero_grad()
        M.dist2(weight, target).backward()
        optimizer.step()
    assert M.dist(weight, target) < M.dist(start, target) / 3
    assert M.check_point_on_manifold(weight)


def test_nothing_is_read_back_inside_deferred_checks(M):
    x = cloud(M)
    expected = everything(M, x)
    with as_on_a_device() as counts, riemspd.deferred_checks():
        found = everything(M, x)
        assert counts.reads == 0
    assert_close(found, expected, atol=1e-12, rtol=0)


@pytest.mark.parametrize("like_mps", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_optimisers_step_needs_no_values(M, like_mps):
    with fake_device(like_mps) as device:
        weight = torch.nn.Parameter(torch.empty(4, 4, device=device))
        weight.manifold, weight.grad = M, torch.empty_like(weight)
        optimizer = RiemannianAdam([weight])
        optimizer.step()
    assert optimizer.state[weight]["exp_avg"].device == device


@pytest.mark.slow
@pytest.mark.parametrize("like_mps", [False, True])
def test_distances_and_their_gradients_need_no_values(M, like_mps):
    with fake_device(like_mps) as device:
        x = torch.empty(2, 4, 4, device=device, requires_grad=True)
        M.dist2(M.expmap(x[0], x[1]), x).sum().backward()
    assert x.grad.device == device


def test_vmap_gives_each_points_gradient(M):
    x = cloud(M)
    found = torch.func.vmap(torch.func.grad(M.dist2), (0, None))(x, x[0])
    assert_close(M.egrad2rgrad(x, found), -2 * M.logmap(x, x[0]), atol=1e-10, rtol=0)


@pytest.mark.slow
def test_compiles_whole(M):
    x = cloud(M).requires_grad_()

    def spread(x):
        # Tracing a mean of Stiefel points would go through every step of every search.
        return M.dist2(x[0] if isinstance(M, Stiefel) else M.mean(x), x).sum()

    found = torch.compile(spread, fullgraph=True, backend="aot_eager")(x)
    assert_close(torch.autograd.grad(found, x), torch.autograd.grad(spread(x), x))


def test_the_median_resists_an_outlier(M):
    x = cloud(M, 5)
    x[1:] = M.geodesic(0.01, x[1], x[1:])
    assert M.dist(M.median(x), x[1]) < M.dist(M.mean(x), x[1]) / 5


def test_arrays_empty_batches_and_prepared_points(M):
    x = cloud(M, dtype=torch.float32)
    assert_close(M.dist(M.at(x[0].numpy()), x.numpy()), M.dist(x[0], x))
    assert M.dist(x[:0], x[0]).shape == (0,)
    assert M.from_vector(M.to_vector(x[:0], x[0]), x[0]).shape == x[:0].shape
    assert M.dist(x, x).tolist() == [0, 0, 0]


def test_copies_are_equal_and_a_product_works(M):
    assert copy.deepcopy(M) == M and sum(other == M for other in MANIFOLDS) == 1
    x, y = cloud(M, 2)
    product = geoopt.ProductManifold((M, x.shape), (geoopt.Euclidean(), 1))
    a, b = (product.pack_point(point, x.new_ones(1)) for point in (x, y))
    assert_close(product.dist(product.expmap(a, product.logmap(a, b) / 2), b), M.dist(x, y) / 2)
