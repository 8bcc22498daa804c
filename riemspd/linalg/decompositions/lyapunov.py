"""The Lyapunov operator S ↦ XS + SX of a positive definite X: its inverse, and the root of that."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from riemspd.backends import primitives
from riemspd.backends.entries import add_identity, sym
from riemspd.backends.table import on_capable_device, widest
from riemspd.linalg.calculus.operation import Gradients, Operation
from riemspd.linalg.calculus.scalar import Power
from riemspd.linalg.decompositions.spectrum import Spectrum
from riemspd.linalg.products import congruence, matmul
from riemspd.linalg.tensors import full_precision


def _sums(values: Tensor) -> Tensor:
    return values[..., :, None] + values[..., None, :]


class _Solve(Operation):
    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        _, values, vectors, u = inputs
        solution = primitives.weigh(vectors, u, 1 / _sums(values))
        return solution, (solution,)

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> Gradients:
        _, values, vectors, _, solution = saved
        to_u = primitives.weigh(vectors, grad, 1 / _sums(values))
        return -2 * sym(matmul(to_u, solution)) if needs[0] else None, None, None, to_u

    def reference(self, *inputs: Tensor) -> Tensor:
        # Differentiating RR = X² shows that the solution is the differential of the square root.
        x, values, vectors, u = inputs
        size = values.amax(-1, keepdim=True)
        x, values, _ = Spectrum(x, values, vectors).scaled(1 / size)
        square = Spectrum(matmul(x, x), values.square(), vectors)
        return square.differential(Power(0.5), u) / size[..., None]


class _Root(Operation):
    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        _, values, vectors, u = inputs
        return primitives.weigh(vectors, u, _sums(values).rsqrt()), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        _, values, vectors, u = inputs
        roots, to_x = _sums(values).sqrt(), None
        if needs[0]:
            g, e = (congruence(vectors, a, check=False) / roots for a in (grad, u))
            # What is left of the divided difference of z^-½ between λi + λj and λk + λj.
            table = 1 / (roots[..., :, None, :] + roots[..., None, :, :])
            inner = (table * g[..., :, None, :] * e.conj()[..., None, :, :]).sum(-1)
            to_x = congruence(vectors.mH, -2 * inner, check=False)
        return to_x, None, None, primitives.weigh(vectors, grad, 1 / roots) if needs[3] else None

    @on_capable_device
    def reference(self, *inputs: Tensor) -> Tensor:
        # z^-½ = (1/π) ∫ √s / (z + s) d(log s), by the trapezoid rule on a sinh-spaced grid.
        x, vectors, u = (widest(inputs[i])[..., None, :, :] for i in (0, 2, 3))
        values = widest(inputs[1])[..., None, :]
        centre = (values.amin(-1, keepdim=True) * values.amax(-1, keepdim=True)).sqrt()
        step, grid = 0.03, torch.arange(-74, 75, dtype=values.dtype, device=x.device)[:, None]
        shifts = centre * torch.exp(16 * torch.sinh(step * grid))
        weights = shifts.sqrt() * (16 * step / math.pi) * torch.cosh(step * grid)
        shifted = add_identity(x, shifts[..., None] / 2), values + shifts / 2, vectors
        return (weights[..., None] * _Solve()(*shifted, u)).sum(-3).to(inputs[0].dtype)


@full_precision
def solve_lyapunov(x: Spectrum, u: Tensor) -> Tensor:
    """The S with XS + SX = U."""
    return _Solve()(*x, u)


@full_precision
def lyapunov_root(x: Spectrum, u: Tensor) -> Tensor:
    """The linear map of U that, applied twice, is :func:`solve_lyapunov`."""
    return _Root()(*x, u)
