"""Metrics that are Euclidean in a chart."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.manifolds.metric import Metric
from riemspd.stats.median import Euclidean, geometric_median
from riemspd.stats.pairwise import chart_cdist

NEAR = 1 / 8  # the relative difference below which subtracting results would lose digits
# Gauss's nodes and weights on [0, 1], exact in float64 between near points.
_RULE = [
    ((float(node) + 1) / 2, float(weight) / 2)
    for node, weight in zip(*np.polynomial.legendre.leggauss(5), strict=True)
]


def near(x: Tensor, y: Tensor) -> Tensor:
    """Which pairs of positive definite matrices are close in every direction, ``(...)``."""
    x, y = linalg.detached(x), linalg.detached(y)
    # Comparing the diagonals rules out nearly all other pairs, at little cost.
    screen = (linalg.diagonal(y) / linalg.diagonal(x)).sub_(1).abs_().amax(-1)
    gap = linalg.replace_where(screen[..., None, None], screen <= NEAR, _whitened_gap, x, y)
    return gap[..., 0, 0] <= NEAR


def _whitened_gap(x: Tensor, y: Tensor) -> Tensor:
    gap = linalg.congruence(linalg.inverse_cholesky(x).mH, y - x, check=False)
    return torch.linalg.matrix_norm(gap, keepdim=True)


class FlatMetric(Metric):
    """The metric ‖φ(X) - φ(Y)‖ of a chart φ from positive definite to symmetric matrices.

    A subclass defines ``chart`` and ``inverse``. Their differentials and ``adjoint`` default to
    automatic differentiation; closed forms are faster. If the chart's values fill some other
    linear space, it also defines ``restrict``, ``flatten``, ``unflatten`` and ``dimension``.

    >>> class HalfLog(FlatMetric):
    ...     def chart(self, x):
    ...         return linalg.logm(x) / 2
    ...     def inverse(self, y):
    ...         return linalg.expm(2 * y)
    >>> from riemspd import SPD
    >>> SPD(HalfLog()).mean([[[1.0]], [[4.0]]])
    tensor([[2.]], dtype=torch.float64)
    """

    @abstractmethod
    def chart(self, x: Tensor) -> Tensor:
        """φ(X)."""

    @abstractmethod
    def inverse(self, y: Tensor) -> Tensor:
        """φ⁻¹(Y)."""

    def differential(self, x: Tensor, u: Tensor) -> Tensor:
        """The derivative of φ at X along U."""
        x, u = (a.contiguous() for a in torch.broadcast_tensors(x, u))
        return torch.func.jvp(self.chart, (x,), (u,))[1]

    def inverse_differential(self, x: Tensor, w: Tensor) -> Tensor:
        """The derivative of φ⁻¹ at φ(X) along W."""
        y, w = (a.contiguous() for a in torch.broadcast_tensors(self.chart(x), w))
        return torch.func.jvp(self.inverse, (y,), (w,))[1]

    def adjoint(self, x: Tensor, g: Tensor) -> Tensor:
        """The adjoint of ``inverse_differential``, applied to a Euclidean gradient G."""
        y, g = torch.broadcast_tensors(self.chart(x), g)
        return self.restrict(torch.func.vjp(self.inverse, y)[1](g)[0])

    def difference(self, x: Tensor, y: Tensor) -> Tensor:
        """φ(Y) - φ(X)."""
        start = self.chart(x)
        return self.chart(y) - start

    def is_close(self, x: Tensor, y: Tensor, difference: Tensor) -> Tensor:
        """For which pairs, ``(...)``, their ``difference`` has lost digits."""
        return near(x, y)

    def close_difference(self, x: Tensor, y: Tensor) -> Tensor:
        """φ(Y) - φ(X) for those, without cancellation: by default, the integral of dφ.

        It needs no derivative. It may be given any pairs, and then only must not raise.
        """
        gap = linalg.sym(y - x)
        if not checks.maybe(gap != 0):
            return gap
        terms = [weight * self.differential(x + t * gap, gap) for t, weight in _RULE]
        return sum(terms[1:], terms[0])

    def frame(self, x: Tensor, u: Tensor) -> Tensor:
        return self.differential(x, u)

    def unframe(self, x: Tensor, c: Tensor) -> Tensor:
        return self.inverse_differential(x, c)

    def displacement(self, x: Tensor, y: Tensor) -> Tensor:
        rough = self.difference(x, y)
        constant = rough.detach()
        close = self.is_close(x, y, constant)
        if not checks.maybe(close):
            return rough
        x, y = linalg.detached(x), linalg.detached(y)
        exact = linalg.replace_where(constant, close, self.close_difference, x, y)
        return exact + (rough - constant) if linalg.differentiable(rough) else exact

    def displace(self, x: Tensor, c: Tensor) -> Tensor:
        return self.inverse(self.chart(x) + c)

    def geodesic(self, t: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return self.inverse(torch.lerp(self.chart(x), self.chart(y), t.to(x.dtype)))

    def chart_of(self, point: Tensor | None, like: Tensor) -> Tensor:
        """φ of a point, or for None of the origin."""
        return self.chart(self.or_origin(point, like))

    def to_vector(self, x: Tensor, base: Tensor | None) -> Tensor:
        if base is not None:
            return self.flatten(self.difference(base, x))
        return self.flatten(self.chart(x)) - self.flatten(self.chart_of(None, x))

    def translate(self, x: Tensor, source: Tensor | None, target: Tensor | None) -> Tensor:
        return self.confine(self.or_origin(target, x), self.chart(x) - self.chart_of(source, x))

    def mean(self, x: Tensor, weights: Tensor, n_iter: int | None) -> Tensor:
        # Of centred points only rounding is left, which need not be symmetric.
        return self.inverse(self.restrict(linalg.weighted_sum(self.chart(x), weights)))

    def median(self, x: Tensor, weights: Tensor) -> Tensor:
        return self.inverse(self.restrict(geometric_median(Euclidean(), self.chart(x), weights)))

    def cdist(self, x: Tensor, y: Tensor | None) -> Tensor:
        if linalg.transformed() or not checks.can_wait(x):
            for points in (x,) if y is None else (x, y):
                self.chart(linalg.detached(points))  # so that every block finds their factors
            return super().cdist(x, y)
        return chart_cdist(lambda points: self.flatten(self.chart(points)), self.dist, x, y)
