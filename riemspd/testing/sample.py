"""One case to try a law on, and the rounding error that the case excuses."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from hypothesis import strategies as st
from torch import Tensor

from riemspd import linalg
from riemspd.manifolds import SPD, Correlation, Grassmann, Manifold, Stiefel
from riemspd.testing import strategies

_OPERATIONS = 32  # roundings for each row of a matrix, over the few calls that a law chains


class LawViolation(AssertionError):
    """A law does not hold. The message says which, and by how much."""


@dataclass
class Sample:
    """Three points x, y, z, two tangent vectors u, v at x, and a time t between 0 and 1."""

    manifold: Manifold
    x: Tensor
    y: Tensor
    z: Tensor
    u: Tensor
    v: Tensor
    t: float
    tolerance: float  # relative

    @property
    def points(self) -> Tensor:
        """x, y and z, stacked along a first dimension."""
        return torch.stack([self.x, self.y, self.z])

    @property
    def weights(self) -> Tensor:
        """Uneven weights for ``points``, which do not sum to 1."""
        return self.x.real.new_tensor([1, 2, self.t])

    @cached_property
    def length(self) -> float:
        """The metric's unit of length here: the size of a change as large as the points."""
        points = self.points
        if isinstance(self.manifold, Correlation):
            return 1 + largest(self.manifold.dist(points, self.manifold.origin_like(points)))
        if not isinstance(self.manifold, SPD):
            return math.sqrt(points.shape[-1])
        roots = linalg.diagonal(points).sqrt()
        changes = points, roots[..., :, None] * roots[..., None, :]
        return largest(*(self.manifold.norm(points, change) for change in changes))

    def representable(self, size: float) -> bool:
        """Whether numbers of about this size fit the dtype. Squares of tiny lengths may not."""
        info = torch.finfo(self.x.dtype)
        return not (size < info.tiny / info.eps or size > info.max * info.eps)

    def equal(self, claim: str, actual: Tensor, expected: Tensor, unit: float) -> None:
        """Require that two tensors differ by no more than the tolerance, counted in ``unit``."""
        if actual.shape != expected.shape or actual.dtype != expected.dtype:
            raise LawViolation(
                f"{claim} fails: got {actual.dtype} shaped {tuple(actual.shape)}, expected "
                f"{expected.dtype} shaped {tuple(expected.shape)}"
            )
        if not math.isfinite(unit):
            raise LawViolation(f"{claim} cannot be checked: the manifold returned {unit}")
        error = largest(linalg.widest(actual) - linalg.widest(expected)) / unit
        if not error <= self.tolerance:
            raise LawViolation(
                f"{claim} is off by {error:.2g} (relative), where rounding explains "
                f"{self.tolerance:.2g}"
            )

    def equal_matrices(self, claim: str, actual: Tensor, expected: Tensor) -> None:
        """Compare matrices, such as tangent vectors, against the size of the points."""
        self.equal(claim, actual, expected, largest(self.points, expected))

    def unique(self, point: Tensor) -> Tensor:
        """A matrix that is the same for all that stand for this point."""
        return point @ point.mH if isinstance(self.manifold, Grassmann) else point

    def equal_points(self, claim: str, actual: Tensor, expected: Tensor) -> None:
        """Compare points, whatever their bases."""
        self.equal_matrices(claim, self.unique(actual), self.unique(expected))

    def equal_lengths(self, claim: str, actual: Tensor, expected: Tensor, power: int = 1) -> None:
        """Compare lengths, or with ``power=2`` their products."""
        if power == 1 or self.representable(self.length**power):
            self.equal(claim, actual, expected, max(self.length**power, largest(expected)))

    def on_manifold(self, name: str, point: Tensor) -> None:
        """Require that the manifold accepts a point."""
        ok, reason = self.manifold.check_point_on_manifold(point, explain=True)
        if not ok:
            raise LawViolation(f"{name} is off the manifold: {reason}")


def largest(*tensors: Tensor) -> float:
    """The largest magnitude in any of the tensors; NaN if one holds it."""
    return torch.stack([x.detach().abs().max() for x in tensors]).max().item()


@st.composite
def samples(
    draw: st.DrawFn,
    manifold: Manifold,
    dtype: torch.dtype,
    near_origin: bool = False,
    size: tuple[int, int] | None = None,
) -> Sample:
    """Cases for any manifold. With ``near_origin``, they lie within about 1 of the origin."""
    eps, batch = torch.finfo(dtype).eps, draw(strategies.batch_shapes(max_side=2))
    if isinstance(manifold, (SPD, Correlation)):
        condition = draw(strategies.conditions(4.0 if near_origin else eps**-0.2))
        options: dict[str, Any] = {"batch": (3, *batch), "condition": condition, "dtype": dtype}
        options |= {} if size is None else {"n": size[0]}
        if isinstance(manifold, Correlation):
            x, y, z = draw(strategies.correlation_matrices(**options))
            scale, reach = 1.0, condition**-0.5
        else:
            scale = 1.0 if near_origin else draw(strategies.SCALES)
            x, y, z = draw(strategies.spd_matrices(scale=scale, **options))
            # A geodesic of an incomplete metric must stop short of the cone's boundary.
            reach = 1.0 if manifold.metric.complete else 0.25 / condition
        # A function of two matrices compounds their conditioning, and a logarithm is rounded
        # in proportion to its size.
        growth = condition * (condition + abs(math.log(scale)))
    else:
        # Near enough to each other that the shortest geodesic and the mean are unique.
        reach, growth = 2.0 if isinstance(manifold, Stiefel) else 1.0, 1.0
        x = draw(strategies.manifold_points(manifold, size, batch, dtype=dtype))
        if near_origin:
            x = manifold.origin_like(x).expand_as(x)
            x = manifold.retr(x, draw(strategies.tangent_vectors(manifold, x, max_length=0.5)))
        steps = strategies.tangent_vectors(manifold, x, (2,), max_length=0.75 * reach)
        y, z = manifold.retr(x, draw(steps))
    u, v = draw(strategies.tangent_vectors(manifold, x, (2,), max_length=reach))
    t = draw(st.sampled_from([0.3, 0.0, 1.0]) | st.floats(1e-3, 1))
    return Sample(manifold, x, y, z, u, v, t, _OPERATIONS * x.shape[-2] * eps * growth)
