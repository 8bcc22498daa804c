"""The metric that a set of matrices inherits from the Frobenius norm."""

from abc import abstractmethod

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.manifolds.metric import Metric
from riemspd.stats.descent import Slope


class EmbeddedMetric(Metric):
    """The metric ⟨U, V⟩ = tr UᴴV on a set of matrices ``(..., n, p)`` without a unit.

    A subclass defines ``project``, ``tangent``, ``logmap`` and ``expmap``. By default ``retr`` and
    ``transp`` project, the origin is the first columns of the identity, and the coordinates of a
    tangent vector are all of its entries.
    """

    unitless = True
    symmetric = False
    can_translate = False

    @abstractmethod
    def project(self, x: Tensor) -> Tensor:
        """The point nearest to any matrix x."""

    @abstractmethod
    def tangent(self, x: Tensor, u: Tensor) -> Tensor:
        """The tangent vector at x nearest to any matrix u."""

    @abstractmethod
    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity at x of the shortest geodesic that reaches y at time 1."""

    @abstractmethod
    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        """The inverse of ``logmap``."""

    def frame(self, x: Tensor, u: Tensor) -> Tensor:
        return u if u.shape == x.shape else torch.broadcast_tensors(x, u)[1]

    def unframe(self, x: Tensor, c: Tensor) -> Tensor:
        return self.tangent(x, c)

    def displacement(self, x: Tensor, y: Tensor) -> Tensor:
        return self.logmap(x, y)

    def displace(self, x: Tensor, c: Tensor) -> Tensor:
        return self.expmap(x, self.tangent(x, c))

    def restrict(self, c: Tensor) -> Tensor:
        return c

    def egrad2rgrad(self, x: Tensor, g: Tensor) -> Tensor:
        return self.tangent(x, g)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self.project(x + self.tangent(x, u))

    def average(self, x: Tensor, weights: Tensor) -> Tensor:
        return self.project(linalg.weighted_sum(x, weights))

    def downhill(self, centre: Tensor, x: Tensor, weights: Tensor) -> Slope:
        # Under positive curvature the cost has saddles and flat stretches, where the slope may grow
        # on the way down and long steps pay.
        steps = self.steps_to(centre, x)
        cost = linalg.weighted_sum(linalg.dot(steps.detach(), steps.detach()), weights.detach())
        return Slope(linalg.weighted_sum(steps, weights), 1.0, safe=1.0, longest=16.0, cost=cost)

    def dimension(self, n: int, p: int, complex_valued: bool) -> int:
        return n * p * (2 if complex_valued else 1)

    def flatten(self, c: Tensor) -> Tensor:
        v = c.flatten(-2)
        return torch.cat([v.real, v.imag], -1) if v.is_complex() else v

    def from_vector(self, v: Tensor, base: Tensor | None, confine: bool) -> Tensor:
        assert base is not None
        entries = torch.complex(*v.real.chunk(2, -1)) if v.is_complex() else v
        return self.displace(base, entries.unflatten(-1, base.shape[-2:]))
