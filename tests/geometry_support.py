"""What the tests of linalg and SPD share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from benchmarks.oracle import rotated, spread
from riemspd import SPD
from riemspd.backends.cpu.backend import MIN_BATCH

ROOT = Path(__file__).parents[1]
DTYPES = (torch.float32, torch.float64)
METRICS = ("AIRM", "LEM", "LCM", "PEM", "BW")
SCALES = (1e-26, 1e-12, 1.0, 1e12)

# One more than the least batch for the kernels, so that their last block is partly filled.
each_path = pytest.mark.parametrize("count", [3, MIN_BATCH + 1], ids=["torch", "kernels"])
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=["float32", "float64"])
each_metric = pytest.mark.parametrize("M", [SPD(name) for name in METRICS], ids=METRICS)


def eps(dtype):
    return torch.finfo(dtype).eps


def sym(x):
    return x / 2 + x.mT / 2


def diag(*values, dtype=torch.float64):
    return torch.diag(torch.tensor(values, dtype=dtype))


def copies(x, count):
    return x.expand(count, *x.shape).clone()


def points(*batch, n=3, condition=4, dtype=torch.float64):
    """Positive definite matrices with the largest eigenvalue between 1 and 2."""
    sizes = 1 + torch.rand(*batch, 1, dtype=torch.float64)
    return rotated(sizes * spread(n, condition)).to(dtype)


def tangents(*batch, n=3, dtype=torch.float64):
    return sym(torch.randn(*batch, n, n, dtype=dtype)) / 30


def gradient(function, *inputs):
    """The gradients of the sum of ``function``."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*inputs).sum(), inputs, materialize_grads=True)


def assert_near(found, expected, tolerance, size=None):
    """Each matrix is within ``tolerance`` times ``size``, by default its own largest entry."""
    found, expected = found.detach().double(), expected.detach().double()
    size = expected.abs().amax((-2, -1), keepdim=True) if size is None else size
    error = (found - expected).abs()
    wrong = ~(error <= tolerance * size)
    assert not wrong.any(), f"{(error / size)[wrong].max():.3g} > {tolerance:.3g}"


def start_python(code, *arguments, cwd=ROOT, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.Popen(
        command, cwd=cwd, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def finish_python(process):
    """What a process printed, once it has ended well."""
    try:
        output, errors = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == 0, output + errors
    return output


def run_python(code, *arguments, **environment):
    return finish_python(start_python(code, *arguments, **environment))
