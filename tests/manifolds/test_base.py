"""A manifold written from a few methods has every operation and statistic."""

import pytest
import torch

import riemspd
from riemspd import SPD, EmbeddedMetric, Manifold, linalg
from riemspd.manifolds import LEM, as_manifold

close = torch.testing.assert_close


class Round(EmbeddedMetric):
    def project(self, x):
        return x / x.norm(dim=-2, keepdim=True)

    def tangent(self, x, u):
        return u - x * linalg.dot(x, u)

    def expmap(self, x, u):
        angle = u.norm(dim=-2, keepdim=True)
        return x * angle.cos() + u * torch.sinc(angle / torch.pi)

    def logmap(self, x, y):
        u = self.tangent(x, y - x)
        angle = torch.atan2(u.norm(dim=-2, keepdim=True), linalg.dot(x, y))
        return u / torch.sinc(angle / torch.pi)


class Sphere(Manifold):
    name = "Sphere"
    remedy = "does not have length 1. Apply projx to it first."

    def __init__(self):
        super().__init__(Round())


M = Sphere()


def on_equator(*angles):
    angles = torch.tensor(angles, dtype=torch.float64)
    return torch.stack([angles.cos(), angles.sin(), 0 * angles], -1)[..., None]


def cluster(*batch):
    return M.projx(2 + torch.randn(*batch, 3, 1, dtype=torch.float64))


def test_statistics_along_a_great_circle():
    x = on_equator(0.1, 0.3, 1.4)
    close(M.mean(x), on_equator(0.6)[0])
    close(M.mean(x.numpy(), [1, 1, 0]), on_equator(0.2)[0])
    close(M.median(x), x[1])
    assert M.variance(x).item() == pytest.approx((0.25 + 0.09 + 0.64) / 3)
    assert M.cdist(x)[0].tolist() == pytest.approx([0, 0.2, 1.3])
    close(M.geodesic([0.5, 2.0], x[0], x[1]), on_equator(0.2, 0.5))
    close(M.dilate(x, 2), on_equator(0.2, 0.6, 2.8))


def test_coordinates():
    x, base = cluster(5), M.at(cluster())
    vectors = M.to_vector(x, base)
    assert vectors.shape[-1] == M.dimension(x.shape)
    close(vectors.norm(dim=-1), M.dist(base, x))
    close(M.from_vector(vectors, base), x)
    close(M.from_vector(M.to_vector(x), like=x), x)
    with pytest.raises(ValueError, match="Sphere point's shape"):
        M.from_vector(vectors)


@pytest.mark.parametrize("statistic", [M.mean, M.median])
@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_statistics_are_differentiable(statistic, check):
    inputs = cluster(6).requires_grad_(), (1 + torch.rand(6).double()).requires_grad_()
    assert check(lambda x, weights: statistic(M.projx(x), weights), inputs, fast_mode=True)


def test_an_error_says_how_to_get_there():
    x = cluster(3)
    x[1] *= 2
    for call in (M.mean, M.check, M.at, lambda x: M.dist(x, x[0])):
        with pytest.raises(linalg.MatrixError, match=r"^x\[1\] does not have length 1.*projx"):
            call(x)
    with pytest.raises(linalg.MatrixError, match="u is not.*tangent.*proju"):
        M.expmap(x[0], x[0])
    with pytest.raises(ValueError, match="cannot be recentred"):
        M.translate(x[0])
    assert not M.check_point_on_manifold(x) and M.check_point_on_manifold(M.projx(x))
    assert not (M.can_translate or M.has_unit)


def test_an_optimiser_finds_the_mean():
    x, point = cluster(5), riemspd.ManifoldParameter(M.origin(3, 1, dtype=torch.float64))
    optimizer = riemspd.optim.RiemannianSGD([point], lr=0.3, momentum=0.2)
    for _ in range(60):
        optimizer.zero_grad()
        M.dist2(point, x).mean().backward()
        optimizer.step()
    assert M.dist(point, M.mean(x)) < 1e-6


def test_any_metric_argument_gives_a_manifold():
    assert as_manifold("lem") == as_manifold(LEM()) == SPD("LEM") != M
    assert as_manifold(M) is M and as_manifold("PEM", 2) == SPD("PEM", power=2)
    for wrong in (M, Round(), 3):
        with pytest.raises(TypeError, match="SPD matrices"):
            SPD(wrong)


class InSmallUnits(riemspd.Metric):
    """AIRM from the four methods alone, with all lengths times 1e-20."""

    def frame(self, x, u):
        return 1e-20 * linalg.congruence(linalg.invsqrtm(x), u)

    def unframe(self, x, c):
        return linalg.congruence(linalg.sqrtm(x), c * 1e20)

    def displacement(self, x, y):
        return 1e-20 * linalg.logm(linalg.congruence(linalg.invsqrtm(x), y))

    def displace(self, x, c):
        return linalg.congruence(linalg.sqrtm(x), linalg.expm(c * 1e20))


def test_a_users_metric_converges_whatever_the_size_of_its_lengths():
    x = SPD().random(7, 3, 3, dtype=torch.float64)
    close(SPD(InSmallUnits()).mean(x), SPD().mean(x), rtol=0, atol=1e-11)
    close(SPD(InSmallUnits()).median(x), SPD().median(x), rtol=0, atol=1e-11)
