"""The blocks that take a ``metric`` take any manifold."""

import pytest
import torch

import riemspd
from riemspd import SPD, nn
from tests.layers_support import assert_near, classify

KINDS = {
    "Hermitian": (SPD, (3, 3), torch.complex128),
    "Correlation": (riemspd.Correlation, (3, 3), torch.float64),
    "Grassmann": (riemspd.Grassmann, (4, 2), torch.float64),
    "Stiefel": (riemspd.Stiefel, (4, 2), torch.float64),
}


@pytest.fixture(params=KINDS)
def space(request):
    make, shape, dtype = KINDS[request.param]
    return make(), shape, dtype


def two_clusters(manifold, shape, dtype, *batch):
    """Points ``(16, *batch, n, p)`` about two centres, and which one each belongs to."""
    origin, y = manifold.origin(*shape, dtype=dtype).data, torch.arange(16) % 2
    centres = 0.3 * torch.randn(2, *[1] * len(batch), *shape, dtype=dtype)
    return manifold.retr(
        origin, centres[y] + 0.03 * torch.randn(16, *batch, *shape, dtype=dtype)
    ), y


class Towards(torch.nn.Module):
    def __init__(self, point):
        super().__init__()
        self.point = point

    def forward(self, x):
        return self.point.expand_as(x)


def test_pooling_and_residuals(space):
    manifold, shape, dtype = space
    x, _ = two_clusters(*space, 2)
    pool = nn.FrechetPool(manifold, weights=[3, 1], learnable=True, dtype=dtype)
    assert_near(manifold.dist(pool(x), x[:, 0]), manifold.dist(x[:, 0], x[:, 1]) / 4, 1e-6)
    residual = nn.SPDResidual(Towards(x[0, 0]), manifold, 0.25, dtype=dtype)
    distances = manifold.dist(residual(x[1:]), x[1:])
    assert_near(distances, manifold.dist(x[1:], x[0, 0]) / 4, 1e-6)
    distances.sum().backward()
    assert residual.logit.grad > 0


@pytest.mark.parametrize("head", ["tangent", "logistic", "prototypes"])
def test_heads_learn_and_stay_on_the_manifold(space, head, tmp_path):
    manifold, shape, dtype = space
    x, y = two_clusters(*space)
    if head == "tangent":
        tangent = nn.TangentSpace(shape, manifold, learnable=True, dtype=dtype)
        model = torch.nn.Sequential(tangent, torch.nn.Linear(tangent.out_features, 2).double())
    else:
        kind = nn.SPDLogisticRegression if head == "logistic" else nn.PrototypeClassifier
        model = kind(shape, 2, manifold, dtype=dtype)
    classify(model, x, y, steps=30, lr=0.05)
    assert torch.equal(model(x).argmax(1), y)
    (point,) = (weight for weight in model.parameters() if hasattr(weight, "manifold"))
    assert manifold.check_point_on_manifold(point)
    riemspd.save(model, tmp_path / "head")
    assert torch.equal(riemspd.load(tmp_path / "head")(x), model(x))
    with pytest.raises(ValueError, match="Apply|symmetric|Hermitian|diagonal"):
        model(x + torch.randn_like(x))


@pytest.mark.parametrize("kind", [nn.SPDBatchNorm, nn.DomainBatchNorm])
def test_batch_norm_where_points_can_be_recentred(space, kind):
    manifold, shape, dtype = space
    if not manifold.can_translate:
        with pytest.raises(ValueError, match="FeatureBatchNorm"):
            kind(shape[0], manifold, dtype=dtype)
        return
    x, y = two_clusters(*space)
    norm, domains = kind(3, manifold, dtype=dtype), [y] * (kind is nn.DomainBatchNorm)
    output = norm(x, *domains)
    assert_near(manifold.mean(output), manifold.origin_like(x), 1e-7)
    assert float(manifold.variance(output.detach())) == pytest.approx(1, abs=0.02)
    assert_near(norm.eval()(x, *domains), output, 1e-7)
