"""The operations and statistics that every manifold has, written once."""

from __future__ import annotations  # torch 2.9 cannot trace those of inner functions

from typing import Any

import geoopt
from geoopt.manifolds.base import ScalingInfo
from torch import Tensor

from riemspd import checks, linalg
from riemspd.linalg import TensorLike
from riemspd.manifolds.arguments import per_matrix, refuse_argument, together, weighted_stack
from riemspd.manifolds.points import Points


def _keep(values: Tensor, keepdim: bool) -> Tensor:
    return values[..., None, None] if keepdim else values


class Manifold(Points):
    """A set of matrices ``(..., n, p)`` under a Riemannian metric, as a geoopt manifold.

    It checks the arguments and leaves the arithmetic to ``metric``. Every method broadcasts over
    leading dimensions, keeps the dtype and device, and also takes NumPy arrays and nested lists.
    A subclass gives its ``name``, and may say in ``remedy`` how to get a matrix onto it.

    Args:
        metric: A :class:`~riemspd.Metric`; for a new manifold, usually an
            :class:`~riemspd.EmbeddedMetric`.
    """

    __scaling__ = geoopt.Manifold.__scaling__.copy()
    name = "Matrix"

    @property
    def can_translate(self) -> bool:
        """Whether ``translate`` exists, so that a batch can be recentred."""
        return self.metric.can_translate

    def _arrived(self, x: Tensor) -> Tensor:
        """The end of a step, refused if rounding has taken it off the manifold."""
        return x

    def _shortcut(self, name: str, *inputs: Any, number: float | None = None) -> Tensor | None:
        """The result of an operation by some shorter way than the metric's, if there is one."""
        return None

    def _operate(self, name: str, **arguments: TensorLike | None) -> Tensor:
        found = self._shortcut(name, *arguments.values())
        if found is not None:
            return found
        return self._call(getattr(self.metric, name), True, 0, **arguments)

    def dist(self, x: TensorLike, y: TensorLike, *, keepdim: bool = False) -> Tensor:
        """The length of the geodesic from x to y, ``(...)``. Its gradient at x = y is 0."""
        return _keep(self._operate("dist", x=x, y=y), keepdim)

    def dist2(self, x: TensorLike, y: TensorLike, *, keepdim: bool = False) -> Tensor:
        """The squared distance, which is smooth at x = y."""
        return _keep(self._operate("dist2", x=x, y=y), keepdim)

    @__scaling__(ScalingInfo(1))
    def cdist(self, x: TensorLike, y: TensorLike | None = None) -> Tensor:
        """All distances, ``(..., P, R)``, from ``(..., P, n, p)`` to ``(..., R, n, p)`` or itself.

        >>> from riemspd import SPD
        >>> SPD().cdist(SPD().random(5, 3, 3)).shape
        torch.Size([5, 5])
        """

        def table(x: Tensor, y: Tensor | None) -> Tensor:
            if x.ndim < 3 or (y is not None and y.ndim < 3):
                raise ValueError("cdist needs stacks, (..., P, n, n). For one matrix, use dist.")
            return self.metric.cdist(x, y)

        return self._call(table, stacked=1, x=x, y=y)

    def inner(
        self, x: TensorLike, u: TensorLike, v: TensorLike | None = None, *, keepdim: bool = False
    ) -> Tensor:
        """The inner product at x of tangent vectors u and v, or of u with itself."""
        return _keep(self._operate("inner", x=x, u=u, v=v), keepdim)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        """``inner`` for optimisers: shaped ``(..., 1, 1)``, and without checking u and v."""
        return _keep(self._call(self.metric.inner, strict=False, x=x, u=u, v=v), True)

    def norm(self, x: TensorLike, u: TensorLike, *, keepdim: bool = False) -> Tensor:
        """The length at x of the tangent vector u."""
        return _keep(linalg.frobenius(self._call(self.metric.frame, x=x, u=u)), keepdim)

    def logmap(self, x: TensorLike, y: TensorLike) -> Tensor:
        """The velocity at x of the geodesic that reaches y at time 1."""
        return self._operate("logmap", x=x, y=y)

    def expmap(self, x: TensorLike, u: TensorLike) -> Tensor:
        """Where the geodesic from x with velocity u is at time 1. Leaving the set is an error."""
        found = self._shortcut("expmap", x, u)
        if found is not None:
            return found
        return self._call(lambda x, u: self._arrived(self.metric.expmap(x, u)), x=x, u=u)

    def retr(self, x: TensorLike, u: TensorLike) -> Tensor:
        """A step from x along u's tangent part: ``expmap`` to first order, and always a point."""
        return self._call(self.metric.retr, strict=False, x=x, u=u)

    def transp(self, x: TensorLike, y: TensorLike, v: TensorLike) -> Tensor:
        """Carry the tangent vector v along the geodesic from x to y."""
        return self._operate("transp", x=x, y=y, v=v)

    def retr_transp(self, x: TensorLike, u: TensorLike, v: TensorLike) -> tuple[Tensor, Tensor]:
        """An optimiser's step: ``retr(x, u)``, and v carried there."""
        return self._call(self.metric.retr_transp, strict=False, x=x, u=u, v=v)

    def egrad2rgrad(self, x: TensorLike, u: TensorLike) -> Tensor:
        """The Riemannian gradient at x, from the Euclidean gradient u."""
        return self._call(self.metric.egrad2rgrad, strict=False, x=x, u=u)

    def geodesic(self, t: TensorLike, x: TensorLike, y: TensorLike) -> Tensor:
        """The point at fraction t of the way from x to y.

        ``t`` is a number, or broadcasts against the batch: ``(...)`` or ``(..., 1, 1)``.

        >>> from riemspd import SPD
        >>> SPD().geodesic([0.0, 0.5, 1.0], [[1.0]], [[4.0]]).flatten()
        tensor([1.0000, 2.0000, 4.0000], dtype=torch.float64)
        """

        def geodesic(x: Tensor, y: Tensor) -> Tensor:
            return self.metric.geodesic(per_matrix(t, "t", x, y), x, y)

        between = isinstance(t, float) and 0 < t < 1
        found = self._shortcut("geodesic", x, y, number=t) if between else None  # type: ignore[arg-type]
        return self._call(geodesic, x=x, y=y) if found is None else found

    def mean(
        self,
        x: TensorLike,
        weights: TensorLike | None = None,
        dim: int = 0,
        *,
        n_iter: int | None = None,
    ) -> Tensor:
        """The Fréchet mean: the point with the least weighted sum of squared distances to x.

        Args:
            x: The points.
            weights: One for each position along ``dim``, or a tensor that broadcasts against the
                batch. They need not sum to 1.
            dim: The batch dimension to average over. The last one is -3.
            n_iter: For curved metrics, take this many steps from the arithmetic mean, and
                differentiate through them, rather than converge.

        >>> from riemspd import SPD
        >>> SPD().mean([[[1.0]], [[16.0]]], weights=[3, 1])
        tensor([[2.0000]], dtype=torch.float64)
        """
        if n_iter is not None and n_iter < 1:
            raise ValueError(f"n_iter must be at least 1, or None to converge, got {n_iter}.")
        return self._call(lambda x: self.metric.mean(*weighted_stack(x, weights, dim), n_iter), x=x)

    def median(self, x: TensorLike, weights: TensorLike | None = None, dim: int = 0) -> Tensor:
        """The geometric median: the point with the least weighted sum of distances to x.

        Outliers with less than half of the weight cannot move it far. The arguments are those of
        :meth:`mean`.

        >>> from riemspd import SPD
        >>> SPD().median([[[1.0]], [[2.0]], [[1e6]]])
        tensor([[2.0000]], dtype=torch.float64)
        """

        def median(x: Tensor) -> Tensor:
            x, shares = weighted_stack(x, weights, dim)
            if x.shape[-3] > 2:
                return self.metric.median(x, shares)
            # It is the heavier of two points. In a tie, all of the geodesic would do.
            heaviest = (shares == shares.amax(-1, keepdim=True)).to(shares)
            return self.metric.mean(x, heaviest / heaviest.sum(-1, keepdim=True), None)

        return self._call(median, x=x)

    @__scaling__(ScalingInfo(2))
    def variance(self, x: TensorLike, weights: TensorLike | None = None, dim: int = 0) -> Tensor:
        """The weighted mean of the squared distances to the :meth:`mean`."""

        def variance(x: Tensor) -> Tensor:
            x, shares = weighted_stack(x, weights, dim)
            mean = linalg.factored(self.metric.mean(x, shares, None)[..., None, :, :])
            return (shares * self.metric.dist2(mean, x)).sum(-1)

        return self._call(variance, x=x)

    @__scaling__(ScalingInfo(1))
    def to_vector(self, x: TensorLike, base: TensorLike | None = None) -> Tensor:
        """``logmap(base, x)`` in real orthonormal coordinates, so its norm is the distance.

        Args:
            x: The points.
            base: Where the tangent space touches; the origin by default.
        """
        return self._operate("to_vector", x=x, base=base)

    @__scaling__(ScalingInfo(v=-1))
    def from_vector(
        self,
        v: TensorLike,
        base: TensorLike | None = None,
        *,
        confine: bool = False,
        like: Tensor | None = None,
    ) -> Tensor:
        """The inverse of :meth:`to_vector`.

        Args:
            v: The coordinates, ``(..., dimension)``.
            base: As for ``to_vector``.
            confine: Bend as ``retr`` does, rather than refuse a vector that is too long.
            like: Without a base, any point of the kind wanted. It is needed if that is complex or
                not symmetric, which the length of v does not tell.
        """
        if base is None and like is not None and (like.is_complex() or not self.metric.symmetric):
            base = self.origin_like(like)
        return self._from_vector(v, base, confine)

    @checks.checked
    @linalg.full_precision
    def _from_vector(self, v: TensorLike, base: TensorLike | None, confine: bool) -> Tensor:
        given = together({"v": v} if base is None else {"v": v, "base": base}, self._check_narrow)
        vector = given["v"]  # which has the dtype of the points, and so tells if they are complex
        if vector.ndim == 0 or linalg.as_tensor(v).is_complex():
            raise ValueError("v must hold real vectors, as to_vector gives them.")
        failed = ~vector.isfinite().all(-1)
        refuse_argument(failed, "v", "contains NaN or infinity. Drop or repair it.")

        def from_vector(base: Tensor | None) -> Tensor:
            if base is not None and vector.shape[-1] != self.dimension(base.shape, base.dtype):
                raise ValueError(
                    f"v has {vector.shape[-1]} entries, but base has shape {tuple(base.shape)}, "
                    f"which needs {self.dimension(base.shape, base.dtype)}."
                )
            point = self.metric.from_vector(vector, base, confine)
            return self.metric.project(point) if confine else self._arrived(point)

        if base is not None:
            return self._call(from_vector, base=given["base"])
        if not self.metric.symmetric:
            raise ValueError(f"A vector does not tell a {self.name} point's shape: give a base.")
        linalg.refuse_hermitian(vector)
        with checks.explaining(lambda error: self._blame({}, error)):
            return from_vector(None)

    def translate(
        self, x: TensorLike, source: TensorLike | None = None, target: TensorLike | None = None
    ) -> Tensor:
        """Move points so that a batch whose mean was ``source`` has the mean ``target``.

        Both default to the origin. This is an isometry under AIRM, LEM and LCM. Under PEM and BW,
        where a shift could leave the cone, it is a congruence that cannot.

        >>> from riemspd import SPD
        >>> SPD().translate([[[2.0]], [[8.0]]], source=[[4.0]]).flatten()
        tensor([0.5000, 2.0000], dtype=torch.float64)
        """
        if not self.can_translate:
            raise ValueError(
                f"Points of the {self} cannot be recentred. Take to_vector at their mean instead."
            )
        if source is not None and target is None:
            return self._operate("translate", x=x, source=source, target=None)
        return self._call(self.metric.translate, x=x, source=source, target=target)

    @checks.checked
    def dilate(self, x: TensorLike, factor: TensorLike) -> Tensor:
        """Multiply the distance from the origin by ``factor``, bending as ``retr`` does."""
        x = linalg.as_tensor(x)
        vector = Manifold.to_vector(self, x)
        scaled = per_matrix(factor, "factor", x)[..., 0] * vector
        return Manifold.from_vector(self, scaled, confine=True, like=x)
