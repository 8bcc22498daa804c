"""Check every way that torch differentiates and batches a function against finite differences."""

import torch
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

from riemspd.backends.cpu.backend import MIN_BATCH
from tests.geometry_support import sym, tangents

STEP = 1e-3


def assert_close(found, expected, tolerance=2e-7):
    assert found.shape == expected.shape
    error = (found - expected).abs().max()
    assert error <= tolerance * max(expected.abs().max(), 1e-2), f"{found} is not {expected}"


class Probe:
    """A function of symmetric matrices, as a number that depends on two moves of all of them."""

    def __init__(self, function, *inputs):
        self.function, self.inputs = function, inputs
        self.moves = [10 * tangents(2, *x.shape[:-2], n=x.shape[-1]) for x in inputs]
        self.weights = torch.randn_like(function(*inputs))
        self.zero, self.axes = torch.zeros(2).double(), torch.eye(2).double()

    def __call__(self, t):
        pairs = zip(self.inputs, self.moves, strict=True)
        moved = [sym(x + t[0] * a + t[1] * b) for x, (a, b) in pairs]
        return (self.function(*moved) * self.weights).sum()

    def differences(self, f):
        """Central differences of the fourth order."""
        steps = STEP * self.axes
        return torch.stack([(8 * (f(h) - f(-h)) - f(2 * h) + f(-2 * h)) / 12 / STEP for h in steps])

    def backward(self, t):
        t = t.clone().requires_grad_()
        return torch.autograd.grad(self(t), t)[0]

    def dual(self, direction):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(self(forward_ad.make_dual(self.zero, direction))).tangent


def check_backward(function, *inputs):
    """On the kernels, with the first input broadcast against the others."""
    wide = [x.expand(MIN_BATCH + 1, *x.shape) for x in inputs]
    for operands in (inputs, [inputs[0], *wide[1:]] if wide[1:] else wide):
        probe = Probe(function, *operands)
        assert_close(probe.backward(probe.zero), probe.differences(probe))


def check_first_order(function, *inputs):
    probe = Probe(function, *inputs)
    expected = probe.differences(probe)
    assert_close(grad(probe)(probe.zero), expected)
    assert_close(jacfwd(probe)(probe.zero), expected)
    assert_close(probe.dual(probe.axes[0]), expected[0])


SECOND_ORDER = {
    "double backward": lambda probe: torch.autograd.functional.hessian(probe, probe.zero),
    "hessian": lambda probe: hessian(probe)(probe.zero),
    "jacrev of jacfwd": lambda probe: jacrev(jacfwd(probe))(probe.zero),
    "jacfwd of jacfwd": lambda probe: jacfwd(jacfwd(probe))(probe.zero),
}


def check_second_order(way, function, *inputs):
    probe = Probe(function, *inputs)
    assert_close(SECOND_ORDER[way](probe), probe.differences(probe.backward), 2e-6)


def check_third_order(function, *inputs):
    probe = Probe(function, *inputs)
    found = jvp(hessian(probe), (probe.zero,), (probe.axes[0],))[1]
    assert_close(found, probe.differences(hessian(probe))[0], 2e-6)


def check_vmap(function, *inputs):
    """Samples, per-sample gradients and batched cotangents, beside a plain loop."""
    probe = Probe(function, *inputs)
    samples = torch.stack([probe.zero, 0.2 * probe.axes[0]])
    assert_close(vmap(probe)(samples), torch.stack([probe(t) for t in samples]))
    expected = torch.stack([probe.backward(t) for t in samples])
    assert_close(vmap(grad(probe))(samples), expected)

    t, factors = probe.zero.clone().requires_grad_(), torch.tensor([1.0, -2.0]).double()
    (found,) = torch.autograd.grad(probe(t), t, factors, is_grads_batched=True)
    assert_close(found, factors[:, None] * expected[0])
