"""What a metric provides, and what follows from four methods."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.linalg.calculus.scalar import Floored
from riemspd.stats import pairwise
from riemspd.stats.descent import Slope
from riemspd.stats.mean import approach, centre_of
from riemspd.stats.median import geometric_median


def _raised(x: Tensor) -> Tensor:
    return linalg.decompose(x, positive=False).apply(Floored(0.0))


class Metric(linalg.Describable, ABC):
    """A Riemannian metric, described in an orthonormal frame at each point.

    A subclass says how to write a tangent vector in that frame (``frame``, ``unframe``) and gives
    the logarithm and exponential in it (``displacement``, ``displace``). The rest has defaults,
    which suit positive definite matrices. If the metric is Euclidean in some chart, subclass
    :class:`FlatMetric` instead, and for other kinds of point :class:`EmbeddedMetric`.

    Methods take tensors that a :class:`Manifold` has checked, and broadcast. A ``base``,
    ``source`` or ``target`` of None is the origin.
    """

    #: Whether every geodesic stays in the manifold for ever.
    complete = True
    #: Whether distances are the same in every unit.
    unitless = False
    #: Whether points and tangent vectors are symmetric matrices.
    symmetric = True
    #: Whether ``translate`` moves the mean of a batch along with it.
    can_translate = True

    @property
    def name(self) -> str:
        """The name of the class."""
        return type(self).__name__

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        plain = all(isinstance(value, (int, float, str)) for value in vars(self).values())
        return self is other or (plain and type(other) is type(self) and vars(other) == vars(self))

    def __hash__(self) -> int:
        return hash(type(self))

    @abstractmethod
    def frame(self, x: Tensor, u: Tensor) -> Tensor:
        """The tangent vector u at x, as a matrix whose Frobenius norm is its length."""

    @abstractmethod
    def unframe(self, x: Tensor, c: Tensor) -> Tensor:
        """The inverse of ``frame``."""

    @abstractmethod
    def displacement(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of y at x, in the frame at x."""

    @abstractmethod
    def displace(self, x: Tensor, c: Tensor) -> Tensor:
        """The inverse of ``displacement``."""

    def confine(self, x: Tensor, c: Tensor) -> Tensor:
        """``displace``, bent where necessary to stay in the manifold."""
        return self.displace(x, c)

    def project(self, x: Tensor) -> Tensor:
        """The nearest point: a symmetric x, raised if it is not definite to working precision."""
        failed = linalg.indefinite(x)
        if not checks.maybe(failed):
            return x
        linalg.refuse_matrices(x, ~(linalg.magnitude(x)[..., 0, 0] > 0), positive=True)
        with checks.explaining(lambda error: linalg.first_fault(x, positive=False) or error):
            return linalg.replace_where(x, failed, _raised, x)

    def tangent(self, x: Tensor, u: Tensor) -> Tensor:
        """The tangent vector at x nearest to any matrix u."""
        return linalg.sym(u if u.shape == x.shape else torch.broadcast_tensors(x, u)[1])

    def restrict(self, c: Tensor) -> Tensor:
        """The nearest matrix to c among those that ``frame`` gives."""
        return linalg.sym(c)

    def origin(self, like: Tensor) -> Tensor:
        """One origin with the size, dtype and device of ``like``."""
        return torch.eye(*like.shape[-2:], dtype=like.dtype, device=like.device)

    def or_origin(self, point: Tensor | None, like: Tensor) -> Tensor:
        """The point, or for None the origin."""
        return linalg.factored(self.origin(like)) if point is None else point

    def dimension(self, n: int, p: int, complex_valued: bool) -> int:
        """The length of ``flatten`` for points ``(n, p)``."""
        return n * n if complex_valued else n * (n + 1) // 2

    def flatten(self, c: Tensor) -> Tensor:
        """A matrix in the frame as a real vector of the same norm."""
        return linalg.coordinates(c)

    def unflatten(self, v: Tensor) -> Tensor:
        """The inverse of ``flatten``, where v has been cast to the dtype of the points."""
        return linalg.from_coordinates(v.real, v.is_complex())

    def adjoint(self, x: Tensor, g: Tensor) -> Tensor:
        """The adjoint of ``unframe``: it writes a Euclidean gradient in the frame."""
        x, g = torch.broadcast_tensors(x, g)
        pullback = torch.func.vjp(lambda c: self.unframe(x, c), torch.zeros_like(g))[1]
        return pullback(g)[0]

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        return linalg.frobenius(self.displacement(x, y))

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        c = self.displacement(x, y)
        return self._product(x, c, c)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None) -> Tensor:
        c = self.frame(x, u)
        return self._product(x, c, c if v is None else self.frame(x, v))

    def _product(self, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        """The inner product of two matrices in the frame at x."""
        return linalg.dot(a, b)[..., 0, 0]

    def cdist(self, x: Tensor, y: Tensor | None) -> Tensor:
        return pairwise.cdist(self.dist, x, y)

    def egrad2rgrad(self, x: Tensor, g: Tensor) -> Tensor:
        return self.unframe(x, self.adjoint(x, linalg.sym(g)))

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self.unframe(x, self.displacement(x, y))

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self.displace(x, self.frame(x, u))

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self.project(self.confine(x, self.frame(x, self.tangent(x, u))))

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self.unframe(y, self.frame(x, v))

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        # Momentum needs only some isometry, and the frames give the cheapest.
        y = self.retr(x, u)
        return y, self.unframe(linalg.factored(y), self.frame(x, self.tangent(x, v)))

    def geodesic(self, t: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return self.displace(x, t * self.displacement(x, y))

    def to_vector(self, x: Tensor, base: Tensor | None) -> Tensor:
        return self.flatten(self.displacement(self.or_origin(base, x), x))

    def to_floored_vector(self, x: Tensor, floor: float) -> Tensor:
        """``to_vector`` at the identity, after raising the eigenvalues to ``floor``."""
        return self.to_vector(linalg.rectify(x, floor), None)

    def from_vector(self, v: Tensor, base: Tensor | None, confine: bool) -> Tensor:
        c = self.unflatten(v)
        return (self.confine if confine else self.displace)(self.or_origin(base, c), c)

    def translate(self, x: Tensor, source: Tensor | None, target: Tensor | None) -> Tensor:
        c = self.displacement(self.or_origin(source, x), x)
        return self.confine(self.or_origin(target, x), c)

    def mean(self, x: Tensor, weights: Tensor, n_iter: int | None) -> Tensor:
        """The mean of ``(..., K, n, p)`` under weights ``(..., K)`` that sum to 1."""
        if n_iter is None:
            return centre_of(self, x, weights)
        return approach(self, self.average(x, weights), x, weights, n_iter)

    def median(self, x: Tensor, weights: Tensor) -> Tensor:
        """The median of the same."""
        return geometric_median(self, x, weights)

    def average(self, x: Tensor, weights: Tensor) -> Tensor:
        """The arithmetic mean, or a point near it, from which ``n_iter`` steps are taken."""
        return linalg.weighted_sum(x, weights)

    def start(self, x: Tensor, weights: Tensor) -> Tensor:
        """Where the search for the exact mean or median starts. It needs no derivative."""
        return self.average(x, weights)

    def size(self, x: Tensor) -> Tensor | float:
        """The distance that is as large as x itself, as a constant shaped ``(..., 1, 1)``."""
        if self.unitless:
            return 1.0
        return linalg.frobenius(self.frame(x, x).detach())[..., None, None] / x.shape[-1] ** 0.5

    def steps_to(self, centre: Tensor, x: Tensor) -> Tensor:
        """The steps to points ``(..., K, n, p)``, whose norms are their distances."""
        return self.displacement(linalg.with_factors_of(centre, centre[..., None, :, :]), x)

    def downhill(self, centre: Tensor, x: Tensor, weights: Tensor) -> Slope:
        """The step from an estimate towards the mean."""
        direction = linalg.weighted_sum(self.steps_to(centre, x), weights)
        return Slope(direction, self.size(centre), safe=0.5)

    def advance(self, centre: Tensor, step: Tensor) -> Tensor:
        """The estimate after a step, which may be any matrix."""
        return self.confine(centre, self.restrict(step))
