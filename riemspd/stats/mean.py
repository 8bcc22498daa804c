"""The point where a slope vanishes, such as a Fréchet mean, with its implicit derivative."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.linalg import dot

MAX_STEPS = 2000
PATIENCE = 3  # safe steps without progress that mean only rounding is left
NOISE_LIMIT = 0.1  # a larger residual is never put down to rounding
# Where nothing may be read back: so many secant steps or Newton steps, and products with the
# Hessian for a step or for a gradient.
BUDGET, NEWTON_BUDGET, STEP_PRODUCTS, GRADIENT_PRODUCTS = 96, 16, 6, 32

Linear = Callable[[Tensor], Tensor]


class Curvature(NamedTuple):
    """The Hessian in the coordinates of a slope, and a cheap approximation of its inverse."""

    hessian: Linear
    rough_inverse: Linear


class Slope(NamedTuple):
    """The way downhill from an estimate. All but ``direction`` are constants, ``(..., 1, 1)``."""

    direction: Tensor
    #: The length beside which a direction is lost in rounding.
    size: Tensor | float
    #: A multiple of the direction that does not overshoot, and the largest worth trying.
    safe: Tensor | float
    longest: Tensor | float = 1.0
    #: What is minimised, if the direction may fail to shrink while that falls.
    cost: Tensor | None = None
    #: Given only if third derivatives are at most 1, so that Newton's error is known. It takes
    #: whether the Hessian must have full precision.
    curvature: Callable[[bool], Curvature] | None = None


class Descent(Protocol):
    """How to look for the centre of points ``(..., K, n, p)`` under weights ``(..., K)``."""

    def average(self, x: Tensor, weights: Tensor) -> Tensor: ...

    def downhill(self, centre: Tensor, x: Tensor, weights: Tensor) -> Slope: ...

    def advance(self, centre: Tensor, step: Tensor) -> Tensor: ...


def frechet_mean(descent: Descent, x: Tensor, weights: Tensor, n_iter: int | None) -> Tensor:
    """The centre to working precision, or after ``n_iter`` steps from the ``average``."""
    if n_iter is None:
        return _Centre(descent)(x, weights)
    mean = descent.average(x, weights)
    for i in range(n_iter):
        # A full first step is exact for matrices that commute; repeating it could diverge.
        mean = linalg.factored(mean)
        slope = descent.downhill(mean, x, weights)
        mean = descent.advance(mean, slope.direction * _level(slope.safe) if i else slope.direction)
    return mean


def _level(step: Tensor | float) -> Tensor | float:
    """Rounded down to a few levels, a step is a constant as far as derivatives go."""
    return step.log2().mul(4).floor().div(4).exp2() if isinstance(step, Tensor) else step


def _all(mask: Tensor) -> bool:
    """Whether a loop may end early, which it never does where nothing may be read back."""
    return checks.can_wait(mask) and bool(checks.unwrapped(mask).all())


def _conjugate_gradients(
    curvature: Curvature, target: Tensor, tolerance: Tensor | float, budget: int
) -> Tensor:
    """The z with Hz = target, to a squared residual below ``tolerance``."""
    solution, residual = torch.zeros_like(target), target
    direction = curvature.rough_inverse(residual)
    energy = dot(residual, direction)
    for _ in range(MAX_STEPS if checks.can_wait(target) else budget):
        image = curvature.hessian(direction)
        length = (energy / dot(direction, image)).nan_to_num(0.0, 0.0, 0.0)
        solution, residual = solution + length * direction, residual - length * image
        correction = curvature.rough_inverse(residual)
        if _all(~(dot(residual, residual) > tolerance)):
            return solution + correction
        previous, energy = energy, dot(residual, correction)
        direction = correction + (energy / previous).nan_to_num(0.0, 0.0, 0.0) * direction
    return solution


def descend(
    slope_at: Callable[[Tensor], Slope],
    advance: Callable[[Tensor, Tensor], Tensor],
    state: Tensor,
    newton: bool = False,
) -> Tensor:
    """Follow a slope until it vanishes for every item of the batch.

    While they make progress, steps are Newton's if asked for and the slope has a curvature, and
    else have the length of Barzilai and Borwein. Otherwise they are the safe ones.
    """
    # Every bound is on a squared length, as a share of the slope's size.
    eps = torch.finfo(state.dtype).eps
    small, negligible = eps**1.5, eps**1.75
    state = linalg.factored(state)
    slope = slope_at(state)
    newton = newton and slope.curvature is not None
    budget = MAX_STEPS if checks.can_wait(state) else NEWTON_BUDGET if newton else BUDGET

    before, lowest = slope.direction.detach(), slope.cost
    residual = best = stalled_at = dot(before / slope.size, before / slope.size)
    step, stalls = torch.ones_like(residual), torch.zeros_like(residual)
    # NaN settles too: it comes from an input that is refused in any case.
    settled = ~(residual > negligible)
    bold = progress = torch.ones_like(settled)
    for remaining in reversed(range(budget)):
        move = step * slope.direction
        if newton and slope.curvature is not None:
            tolerance = (residual * residual.clamp(max=0.1)).clamp(min=negligible)
            solved = _conjugate_gradients(slope.curvature(False), before, tolerance, STEP_PRODUCTS)
            move, bold = torch.where(progress, solved, move), progress
            settled = settled | (progress & (residual * residual <= negligible))
        state = advance(state, move)
        if not remaining or _all(settled):
            break
        state = linalg.factored(state)
        slope = slope_at(state)
        now, old = slope.direction.detach() / slope.size, before / slope.size
        residual, previous, change = dot(now, now), dot(old, old), old - now
        progress = residual < previous

        # A safe step that fails is a stall, and any other that sets no record a small part of one.
        stalled = torch.where(progress | bold, (residual >= best) / 16, 1.0)
        stalled, best = stalled * (residual <= NOISE_LIMIT**2), best.minimum(residual)
        if slope.cost is not None and lowest is not None:
            stalled = stalled * (slope.cost >= lowest * (1 - 4 * eps))
            lowest = lowest.minimum(slope.cost)
        stalls = torch.where(residual < stalled_at / 100, 0, stalls) + stalled
        stalled_at = torch.where(stalled > 0, best, stalled_at)
        converged = (residual <= small) & (residual * residual <= negligible * previous)
        settled = settled | converged | (stalls >= PATIENCE) | residual.isnan()

        # Each stall halves the safe step, so that one which does overshoot is not taken for noise.
        safe = slope.safe * 0.5 ** stalls.floor().clamp(max=PATIENCE)
        secant = (step * dot(old, change) / dot(change, change)).nan_to_num(1.0)
        secant = torch.where(secant > 0, secant, 1).clamp(max=slope.longest).maximum(safe / 16)
        step = torch.where(progress & ~settled & (not newton), secant, secant.minimum(safe))
        bold, before = step > safe * 1.01, slope.direction.detach()

    unsettled = ~settled[..., 0, 0]
    explain = functools.partial(_no_convergence, unsettled, state.dtype, budget)
    checks.refuse(unsettled, "A mean or median did not converge.", explain)
    return state


def _no_convergence(unsettled: Tensor, dtype: torch.dtype, steps: int) -> ValueError:
    where = (
        "" if steps == MAX_STEPS else "call it outside deferred_checks, which limits its steps, "
    )
    return ValueError(
        f"The mean or median at index {list(linalg.first_index(unsettled))} did not converge in "
        f"{steps} steps in {dtype}. Drop outliers, {where}regularise matrices with "
        "riemspd.nn.Shrinkage, or use float64."
    )


@dataclass
class _Centre(linalg.Operation):
    descent: Descent

    def _solve(self, start: Tensor, x: Tensor, weights: Tensor, newton: bool) -> Tensor:
        x = linalg.factored(x)
        slope_at = functools.partial(self.descent.downhill, x=x, weights=weights)
        return descend(slope_at, self.descent.advance, start, newton)

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        x, weights = inputs
        centre = self._solve(self.descent.average(x, weights), x, weights, newton=True)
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
            curvature, tolerance = slope.curvature(True), torch.finfo(grad.dtype).eps ** 1.75
            solution = _conjugate_gradients(curvature, target, tolerance, GRADIENT_PRODUCTS)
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
        centre = self._solve(start, *inputs, newton=False)
        for _ in range(2):
            slope = self.descent.downhill(centre, *inputs)
            centre = self.descent.advance(centre, slope.safe * slope.direction)
        return centre
