"""linalg under torch.compile and torch.export."""

import io

import pytest
import torch

from riemspd import deferred_checks, linalg
from tests.device_support import Counts
from tests.linalg.cases import FUNCTIONS, definite

BACKENDS = ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]


class Everything(torch.nn.Module):
    def forward(self, x):
        return [function(x) for function in FUNCTIONS.values()]


def assert_as_eager(traced, dtype=torch.float64):
    x = (definite(3, 4, dtype=dtype) / 2).requires_grad_()
    results = []
    for module in (traced, Everything()):
        values = module(x)
        loss = sum(y.sin().sum().real for y in values)
        results.append((values, torch.autograd.grad(loss, x)))
    torch.testing.assert_close(*results)
    bad = x.detach().clone()
    bad[2, 0, 0] = -1
    with pytest.raises(linalg.MatrixError, match=r"x\[2\] is not positive definite"):
        traced(bad.requires_grad_())


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("backend", BACKENDS)
def test_compiles_whole(backend):
    assert_as_eager(torch.compile(Everything(), fullgraph=True, backend=backend))


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_compiles_hermitian_matrices(backend):
    compiled = torch.compile(Everything(), fullgraph=True, backend=backend)
    assert_as_eager(compiled, torch.complex128)


def test_a_graph_keeps_its_conjugations_under_a_dispatch_mode():
    exported = torch.export.export(Everything(), (definite(3, 4, dtype=torch.complex128),))
    with Counts():
        assert_as_eager(exported.module(), torch.complex128)


def test_an_exported_program_is_saved_and_differentiated():
    file = io.BytesIO()
    torch.export.save(torch.export.export(Everything(), (definite(3, 4),)), file)
    file.seek(0)
    assert_as_eager(torch.export.load(file).module())


@pytest.mark.parametrize("backend", BACKENDS)
def test_sizes_and_exponents_may_change(backend):
    compiled = torch.compile(
        lambda x, p: linalg.vech(linalg.powm(x, p)), fullgraph=True, backend=backend
    )
    for count, n, p in [(3, 4, 0.5), (9, 4, 0.25), (5, 3, -1.5)]:
        x = definite(count, n)
        torch.testing.assert_close(compiled(x, p), linalg.vech(linalg.powm(x, p)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_check_whose_result_is_unused_stays(backend):
    def checked_double(x):
        linalg.cholesky(x)
        return 2 * x

    compiled = torch.compile(checked_double, fullgraph=True, backend=backend)
    with pytest.raises(linalg.MatrixError), deferred_checks():
        compiled(-torch.eye(3))
