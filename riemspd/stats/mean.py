"""The point where a slope vanishes, such as a Fréchet mean, with its implicit derivative."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.stats.descent import Slope, conjugate_gradients, descend, negligible

GRADIENT_PRODUCTS = 32  # with the Hessian, where nothing may be read back


class Descent(Protocol):
    """How to look for the centre of points ``(..., K, n, p)`` under weights ``(..., K)``."""

    def start(self, x: Tensor, weights: Tensor, /) -> Tensor: ...

    def downhill(self, centre: Tensor, x: Tensor, weights: Tensor, /) -> Slope: ...

    def advance(self, centre: Tensor, step: Tensor, /) -> Tensor: ...


def centre_of(descent: Descent, x: Tensor, weights: Tensor) -> Tensor:
    """The point without a slope, to working precision."""
    return _Centre(descent)(x, weights)


def approach(descent: Descent, mean: Tensor, x: Tensor, weights: Tensor, n_iter: int) -> Tensor:
    """An estimate of the mean after so many more steps, differentiated through them."""
    for i in range(n_iter):
        # A full first step is exact for matrices that commute; repeating it could diverge.
        mean = linalg.factored(mean)
        slope = descent.downhill(mean, x, weights)
        mean = descent.advance(mean, slope.direction * _level(slope.safe) if i else slope.direction)
    return mean


def _level(step: Tensor | float) -> Tensor | float:
    """Rounded down to a few levels, a step is a constant as far as derivatives go."""
    return step.log2().mul(4).floor().div(4).exp2() if isinstance(step, Tensor) else step


@dataclass
class _Centre(linalg.Operation):
    descent: Descent

    def _solve(self, start: Tensor, x: Tensor, weights: Tensor, newton: bool) -> Tensor:
        descent = self.descent
        return descend(lambda at: descent.downhill(at, x, weights), descent.advance, start, newton)

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        x, weights = linalg.factored(inputs[0]), inputs[1]
        centre = self._solve(self.descent.start(x, weights), x, weights, newton=True)
        return centre, (centre,)

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> linalg.Gradients:
        # The slope stays zero as the data move, which takes one solve with the Hessian.
        with torch.enable_grad():
            inputs = [x.detach().requires_grad_(n) for x, n in zip(saved, needs, strict=False)]
            offset = torch.zeros_like(saved[-1], requires_grad=True)
            centre = linalg.factored(self.descent.advance(saved[-1].detach(), offset))
            slope = self.descent.downhill(centre, *inputs)

        def to_offset(value: Tensor, cotangent: Tensor) -> Tensor:
            return torch.autograd.grad(value, offset, cotangent, retain_graph=True)[0]

        def remainder(z: Tensor) -> Slope:
            return Slope(target + to_offset(slope.direction, z), 1.0, slope.safe, longest=2.0**10)

        target = to_offset(centre, grad)
        size = linalg.frobenius(target)[..., None, None].clamp(min=torch.finfo(grad.dtype).tiny)
        target = target / size
        if slope.curvature is None:
            solution = descend(remainder, torch.add, target)
        else:
            curvature, tolerance = slope.curvature(True), negligible(grad.dtype)
            solution = conjugate_gradients(curvature, target, tolerance, GRADIENT_PRODUCTS)
        return linalg.gradients(slope.direction, solution * size, needs, inputs, graph=False)

    def reference(self, *inputs: Tensor) -> Tensor:
        # Derivatives settle along with the value, provided that it starts off in every direction.
        constants = [x.detach() for x in inputs]
        centre, _ = self.forward(False, *constants)
        n, p = centre.shape[-2:]
        nudge = torch.arange(n * p, device=centre.device).square().cos().reshape(n, p).to(centre)
        if centre.is_complex():
            nudge = nudge + 1j * nudge.flip(-1)
        size = self.descent.downhill(centre, *constants).size
        start = self.descent.advance(centre, nudge * size / (10 * n))
        centre = self._solve(start, linalg.factored(inputs[0]), inputs[1], newton=False)
        for _ in range(2):
            slope = self.descent.downhill(centre, *inputs)
            centre = self.descent.advance(centre, slope.safe * slope.direction)
        return centre
