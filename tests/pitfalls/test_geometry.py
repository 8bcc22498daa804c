"""Results of SPD that float32 cannot hold, and checks that were once left out."""

import pytest
import torch

from benchmarks.oracle import rotated, singular_covariances, spread
from riemspd import SPD, Correlation

PEM_METHODS = {
    "dist": lambda M, x, y: M.dist(x, y),
    "cdist": lambda M, x, y: M.cdist(x, y),
    "mean": lambda M, x, y: M.mean(x),
    "variance": lambda M, x, y: M.variance(x),
    "geodesic": lambda M, x, y: M.geodesic(0.3, x, y),
    "logmap": lambda M, x, y: M.logmap(x, y),
    "expmap": lambda M, x, y: M.expmap(x, y / 10),
    "retr": lambda M, x, y: M.retr(x, -y / 10),
    "transp": lambda M, x, y: M.transp(x, y, x[0]),
    "to_vector": lambda M, x, y: M.to_vector(x),
    "translate": lambda M, x, y: M.translate(x, y, y[0]),
    "dilate": lambda M, x, y: M.dilate(x, 0.5),
}


def matrices(scale=1.0):
    return (scale * rotated(spread(4, 10).expand(2, 3, 4))).float()


@pytest.mark.parametrize("power", [1e-6, -1e-3, 0.02])
@pytest.mark.parametrize("scale", [1e-12, 1])
@pytest.mark.parametrize("method", PEM_METHODS)
def test_pem_at_a_tiny_power_in_float32(method, scale, power):
    M, pair = SPD("PEM", power=power), matrices(scale)
    found, expected = PEM_METHODS[method](M, *pair), PEM_METHODS[method](M, *pair.double())
    assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize("method", PEM_METHODS)
def test_pem_tends_to_lem_with_its_gradient(method):
    def with_gradient(M):
        inputs = pair.clone().requires_grad_()
        value = PEM_METHODS[method](M, *inputs)
        return value, torch.autograd.grad(value.square().sum(), inputs)[0]

    pair = matrices().double()
    torch.testing.assert_close(with_gradient(SPD("PEM", power=1e-13)), with_gradient(SPD("LEM")))


@pytest.mark.parametrize("power, scale", [(1, 1e-26), (2, 1e12), (-1, 1e-26)])
def test_a_square_that_float32_cannot_hold_is_an_error(power, scale):
    M, (x, y) = SPD("PEM", power=power), matrices(scale)
    for call in (lambda: M.variance(x), lambda: M.dist2(x, y), lambda: M.inner(x, y)):
        with pytest.raises(ValueError, match="does not fit in torch.float32.*float64"):
            call()
    torch.testing.assert_close(M.dist(x, y), M.dist(x.double(), y).float(), rtol=1e-5, atol=0)
    assert not M.dist2(x, x).any()


def test_airm_translate_refuses_an_indefinite_matrix():
    x, y = matrices()
    x[1, 2, 2] = -1
    with pytest.raises(ValueError, match=r"x\[1\] is not positive definite"):
        SPD().translate(x, y[0])


@pytest.mark.parametrize("metric", ["AIRM", "LEM", "LCM", "PEM", "BW"])
def test_a_singular_matrix_in_float32_is_refused_beside_float64(metric):
    identity = torch.eye(6, dtype=torch.float64)
    for x in singular_covariances("average reference", 12, 6, torch.float32):
        for singular in (x, x.numpy(), x.expand(9, -1, -1)):
            with pytest.raises(ValueError, match="^y.*rank 5 of 6"):
                SPD(metric).dist(identity, singular)


@pytest.mark.parametrize("centre", ["mean", "median"])
@pytest.mark.parametrize("M", [SPD("LEM"), Correlation("OLM"), Correlation("LSM")], ids=str)
def test_the_centre_of_recentred_points(M, centre):
    x = M.random(33, 6, 6, dtype=torch.float32)
    found = getattr(M, centre)(M.translate(x, getattr(M, centre)(x)))
    torch.testing.assert_close(found, torch.eye(6), atol=1e-4, rtol=0)
