"""SPD under torch.compile and torch.export."""

import pytest
import torch

from riemspd import SPD, linalg
from tests.geometry_support import METRICS, points, tangents


class Geometry(torch.nn.Module):
    def __init__(self, metric, everything):
        super().__init__()
        self.M, self.everything = SPD(metric), everything

    def forward(self, x, y, u):
        M = self.M
        results = [M.dist(x, y), M.mean(x), M.to_vector(y, x[0])]
        if self.everything:
            base = M.at(x[0])
            results += [M.dist2(x, y), M.cdist(x), M.cdist(x, y), M.inner(x, u), M.norm(x, u)]
            results += [M.logmap(base, y), M.expmap(base, u), M.retr(x, u), M.transp(x, y, u)]
            results += [M.geodesic(0.3, x, y), M.variance(x), M.median(x), M.mean(x, n_iter=2)]
            results += [M.from_vector(M.to_vector(y), like=y), M.translate(x, base)]
            results += [M.dilate(x, 0.5), M.egrad2rgrad(x, u), M.projx(x)]
        return results


def compiled(backend):
    return lambda module, inputs: torch.compile(module, fullgraph=True, backend=backend)


def exported(module, inputs):
    return torch.export.export(module, inputs).module()


@pytest.mark.parametrize(
    "metric", [pytest.param(m, marks=[pytest.mark.slow] * (m == "BW")) for m in METRICS]
)
@pytest.mark.parametrize(
    "trace, everything",
    [
        pytest.param(compiled("aot_eager"), False, id="compile"),
        pytest.param(compiled("aot_eager"), True, id="compile-all", marks=pytest.mark.slow),
        pytest.param(compiled("inductor"), False, id="inductor", marks=pytest.mark.slow),
        pytest.param(exported, True, id="export-all", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("kind", ["real", pytest.param("Hermitian", marks=pytest.mark.slow)])
def test_values_gradients_and_errors_are_as_in_eager(metric, trace, everything, kind):
    torch.compiler.reset()
    module, inputs = Geometry(metric, everything), (points(4), points(4), tangents(4))
    if kind == "Hermitian":
        phases = torch.exp(7j * torch.rand(3, 4, 3, 1, dtype=torch.float64))
        inputs = tuple(linalg.sym(p * a * p.mH) for p, a in zip(phases, inputs, strict=True))
    traced, results = trace(module, inputs), []
    for function in (traced, module):
        leaves = [a.clone().requires_grad_() for a in inputs]
        values = function(*leaves)
        loss = sum(value.sin().sum().real for value in values)
        results.append((values, torch.autograd.grad(loss, leaves, materialize_grads=True)))
    torch.testing.assert_close(*results)
    with pytest.raises(linalg.MatrixError, match="not positive definite"):
        traced(*(a.requires_grad_() for a in (inputs[0], -inputs[1], inputs[2])))
