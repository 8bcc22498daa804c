"""The Triton kernels without a GPU: in the interpreter, and compiled for two generations."""

import numpy as np
import pytest
import torch

from riemspd import linalg
from tests.geometry_support import DTYPES, points, run_python

triton = pytest.importorskip("triton")

from tests.triton_support import CALLS, compiled, resources  # noqa: E402

# By default each call is compiled for each generation, in one dtype and at one size.
QUICK = [(16, torch.float32, 80), (16, torch.float64, 90)]
TARGETS = [
    pytest.param(n, dtype, sm, marks=[] if (n, dtype, sm) in QUICK else [pytest.mark.slow])
    for n in (16, 32, 64)
    for dtype in DTYPES
    for sm in (80, 90)
]


@pytest.mark.skipif(
    triton.__version__.startswith(("3.5.", "3.6."))
    and np.lib.NumpyVersion(np.__version__) >= "2.4.0",
    reason="Triton's interpreter needs 3.7 to loop beside NumPy 2.4",
)
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_cases_in_the_interpreter(marks):
    # Triton chooses between compiling and interpreting when it is imported.
    code = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    arguments = "tests/linalg/test_triton_cases.py", "-q", "--slow", "-m", marks
    report = run_python(code, *arguments, TRITON_INTERPRET=1)
    assert "passed" in report and "skipped" not in report


@pytest.mark.skipif(triton.knobs.runtime.interpret, reason="Triton is interpreting")
@pytest.mark.parametrize("n, dtype, sm", TARGETS, ids=str)
@pytest.mark.parametrize("call", CALLS)
def test_every_kernel_compiles(call, n, dtype, sm):
    kernel = compiled(call, n, dtype, sm)
    # The interpreter is exact where these instructions are not.
    assert [op for op in ("tf32", "div.full", "lg2.approx") if op in kernel.asm["ptx"]] == []
    assert kernel.metadata.shared <= 99 * 1024  # what every GPU from sm_80 on has
    assert resources(kernel)[1] <= (0 if n < 64 else 2048)


def test_what_the_kernels_cannot_take_goes_to_torch(monkeypatch):
    monkeypatch.setattr("riemspd.backends.triton.backend.launch", None)
    small = points(n=3)
    for interpret, x in [
        ("0", small),
        ("1", points(n=65)),
        ("1", small.to(torch.complex128)),
        ("1", small.expand(0, 3, 3)),
    ]:
        monkeypatch.setenv("TRITON_INTERPRET", interpret)
        with linalg.use_backend("triton"):
            root = linalg.sqrtm(x)
        torch.testing.assert_close(root @ root, x)
