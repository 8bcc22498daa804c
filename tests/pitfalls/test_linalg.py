"""Inputs on which linalg could give a wrong answer without a word."""

import math
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.oracle import rotated, spread
from riemspd import SPD, linalg


@pytest.mark.parametrize("preserve_norm", [True, False])
def test_unvech_gives_a_hermitian_matrix_back(preserve_norm):
    noise = torch.randn(2, 6, 6, dtype=torch.complex128)
    h = noise + noise.mH
    torch.testing.assert_close(linalg.unvech(linalg.vech(h, preserve_norm), preserve_norm), h)


def test_an_exponent_has_a_gradient():
    p = torch.tensor(1.0, requires_grad=True)
    linalg.powm(torch.diag(torch.tensor([math.e, 1.0])), p).trace().backward()
    assert p.grad.item() == pytest.approx(math.e)


class TF32(TorchDispatchMode):
    """Round the factors of float32 products to ten bits."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("mm", "bmm") and args[0].dtype == torch.float32:
            args = [((x.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32) for x in args]
        return func(*args, **(kwargs or {}))


@contextmanager
def tf32_allowed():
    torch.set_float32_matmul_precision("high")
    try:
        with TF32():
            yield
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("tracked", [False, True])
def test_tf32_does_not_reach_the_geometry(tracked):
    x, y = (rotated(spread(64, 1e4)).float().requires_grad_(tracked) for _ in range(2))
    with tf32_allowed():
        found = SPD().expmap(x, SPD().logmap(x, y))
    expected = SPD().expmap(x, SPD().logmap(x, y))
    assert SPD().dist(found, y) < 3 * SPD().dist(expected, y) + 1e-2
