"""Follow a slope until it vanishes, for every item of a batch, to working precision.

Every bound here is on a squared length, as a share of the slope's size. NaN counts as settled: it
comes from an input that is refused in any case.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.linalg import dot

MAX_STEPS = 2000
# Where nothing may be read back: so many secant steps, or Newton steps and products in each.
SECANT_BUDGET, NEWTON_BUDGET, PRODUCT_BUDGET = 96, 12, 6
PATIENCE = 3  # safe steps without progress that mean only rounding is left
NOISE_LIMIT = 0.1**2  # a larger residual is never put down to rounding

Advance = Callable[[Tensor, Tensor], Tensor]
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
    #: Given only if third derivatives are at most 1, and the size is 1, so that Newton's error
    #: is known. It takes whether the Hessian must have full precision.
    curvature: Callable[[bool], Curvature] | None = None


def negligible(dtype: torch.dtype) -> float:
    """The squared error that may be left."""
    return torch.finfo(dtype).eps ** 1.75


def _all(mask: Tensor) -> bool:
    """Whether a loop may end early, which it never does where nothing may be read back."""
    return checks.can_wait(mask) and bool(checks.unwrapped(mask).all())


def conjugate_gradients(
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
    slope_at: Callable[[Tensor], Slope], advance: Advance, state: Tensor, newton: bool = False
) -> Tensor:
    """The state without a slope: by Newton's method if asked for and possible, else by secants."""
    slope = slope_at(state := linalg.factored(state))
    newton = newton and slope.curvature is not None
    method, budget = (_newton, NEWTON_BUDGET) if newton else (_secants, SECANT_BUDGET)
    steps, remedy = budget, "call it outside deferred_checks, which limits its steps"
    if checks.can_wait(state):
        steps, remedy = MAX_STEPS, "regularise matrices with riemspd.nn.Shrinkage"
    state, settled = method(slope_at, advance, state, slope, steps)
    failed = ~settled[..., 0, 0]
    checks.refuse(
        failed,
        "A mean or median did not converge.",
        lambda: ValueError(
            f"The mean or median at index {list(linalg.first_index(failed))} did not converge in "
            f"{steps} steps in {state.dtype}. Drop outliers, use float64, or {remedy}."
        ),
    )
    return state


def _newton(
    slope_at: Callable[[Tensor], Slope], advance: Advance, state: Tensor, slope: Slope, steps: int
) -> tuple[Tensor, Tensor]:
    """A step that does not shorten the slope is taken back, and tried at a third of its length."""
    small = negligible(state.dtype)
    anchor, move, residual = state, slope.direction, dot(slope.direction, slope.direction)
    best, stalls = torch.full_like(residual, torch.inf), torch.zeros_like(residual)
    for remaining in reversed(range(steps)):
        assert slope.curvature is not None
        # So near the end, only rounding can keep a step from halving the slope.
        stalls = stalls + ((residual > best / 4) & (best <= NOISE_LIMIT))
        # A step leaves at most the square of the slope, and less if the last one left much less.
        rate = (256 * residual / best.square()).clamp(2**-12, 1).where(best.isfinite(), 1)
        better, best = residual < best, best.minimum(residual)
        settled = ~(rate * best * best > small) | (stalls >= 2)
        tolerance = (residual * residual.clamp(max=0.1)).clamp(min=small)
        solved = conjugate_gradients(
            slope.curvature(False), slope.direction, tolerance, PRODUCT_BUDGET
        )
        if _all(better):
            anchor, move = state, solved
        else:
            anchor = linalg.factored(torch.where(better, state, anchor))
            move = torch.where(better, solved, torch.where(settled, move, move / 3))
        state = advance(anchor, move)
        if not remaining or _all(settled):
            break
        slope = slope_at(state := linalg.factored(state))
        residual = dot(slope.direction, slope.direction)
    return state, settled


def _secants(
    slope_at: Callable[[Tensor], Slope], advance: Advance, state: Tensor, slope: Slope, steps: int
) -> tuple[Tensor, Tensor]:
    """Steps have the length of Barzilai and Borwein while they make progress, else the safe one."""
    eps, small = torch.finfo(state.dtype).eps, negligible(state.dtype)
    unit = slope.direction.detach() / slope.size
    best = stalled_at = dot(unit, unit)
    step, stalls, lowest = torch.ones_like(best), torch.zeros_like(best), slope.cost
    settled, bold = ~(best > small), torch.ones_like(best, dtype=torch.bool)
    radius = torch.full_like(best, torch.inf)
    for remaining in reversed(range(steps)):
        state = advance(state, step * slope.direction)
        if not remaining or _all(settled):
            break
        last, slope = slope, slope_at(state := linalg.factored(state))
        now, before = slope.direction.detach() / slope.size, last.direction.detach() / slope.size
        residual, previous, change = dot(now, now), dot(before, before), before - now
        progress, record, best = residual < previous, residual < best, best.minimum(residual)
        if slope.cost is not None and last.cost is not None and lowest is not None:
            progress = progress | (slope.cost < last.cost * (1 - 4 * eps))
            record = record | (slope.cost < lowest * (1 - 4 * eps))
            lowest = lowest.minimum(slope.cost)
            # After a step uphill, no other may be more than half as long until records are set.
            uphill = (slope.cost > last.cost * (1 + eps**0.5)) & (residual > NOISE_LIMIT)
            length = step * previous.sqrt()
            radius = torch.where(uphill, length / 2, radius * (1 + record / 4))

        # A safe step that fails is a stall, and any other that sets no record a small part of one.
        stalled = torch.where(progress | bold, ~record / 16, 1.0) * (residual <= NOISE_LIMIT)
        stalls = torch.where(residual < stalled_at / 4, 0, stalls) + stalled
        stalled_at = torch.where(stalled > 0, best, stalled_at)
        # The last step is short, and what its rate leaves after it is negligible.
        converged = ~((residual > eps**1.5) | (residual * residual > small * previous))
        settled = settled | converged | (stalls >= PATIENCE)

        # Each stall halves the safe step, so that one which does overshoot is not taken for noise.
        safe = slope.safe * 0.5 ** stalls.floor().clamp(max=PATIENCE)
        secant = (step * dot(before, change) / dot(change, change)).nan_to_num(1.0)
        secant = torch.where(secant > 0, secant, 1).clamp(max=slope.longest).maximum(safe / 16)
        step = torch.where(progress & ~settled, secant, secant.minimum(safe))
        step = step.minimum(radius * residual.rsqrt())
        bold = step > safe * 1.01
    return state, settled
