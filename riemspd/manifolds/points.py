"""The half of a manifold that knows which matrices are its points and tangent vectors."""

from collections.abc import Callable
from typing import Any, TypeVar

import geoopt
import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.linalg import TensorLike
from riemspd.manifolds.arguments import check_agreement, refuse_argument, together
from riemspd.manifolds.metric import Metric

R = TypeVar("R")
Verdict = tuple[bool, str | None]

TANGENTS = ("u", "v")  # every other argument is a point
TOLERANCE = 1e-3  # loose enough for points made in single precision and then widened


class Points(geoopt.Manifold):
    """Argument handling, checks, projections and special points; see :class:`Manifold`."""

    ndim = 2
    reversible = False

    #: What is wrong with a matrix that is no point, and how to mend it.
    remedy = "is not on the manifold. Apply projx to it first."
    #: Whether a positive multiple of a point is a point, so that data come in some unit.
    has_unit = False

    def __init__(self, metric: Metric) -> None:
        super().__init__()
        self.metric = metric

    def __eq__(self, other: object) -> bool:
        # geoopt refuses a point from one instance as a parameter on another, unless they are equal.
        return isinstance(other, Points) and (self.name, self.metric) == (other.name, other.metric)

    def __hash__(self) -> int:
        return hash(self.name)

    def _off_manifold(self, x: Tensor, tolerance: float) -> Tensor:
        """Which matrices are further from being points than ``tolerance``, ``(...)``."""
        return ~(linalg.frobenius(self.metric.project(x) - x) <= tolerance)

    def _off_tangent(self, x: Tensor, u: Tensor, tolerance: float) -> Tensor:
        """Which vectors are further from tangent than that share of their length, ``(...)``."""
        # What is left of vectors that cancel is rounding at the size of their point.
        noise = 16 * torch.finfo(x.dtype).eps * linalg.frobenius(x)
        normal = linalg.frobenius(self.metric.tangent(x, u) - u)
        return ~(normal <= tolerance * linalg.frobenius(u) + noise)

    def _point(self, x: Tensor, name: str) -> Tensor:
        """Refuse an argument that is no point; return what the metric is to be given."""
        refuse_argument(self._off_manifold(x.detach(), TOLERANCE), name, self.remedy)
        return x

    def _check_tangent(self, x: Tensor, u: Tensor, name: str) -> None:
        failed = self._off_tangent(x.detach(), u.detach(), TOLERANCE)
        refuse_argument(failed, name, "is not finite and tangent at x. Apply proju to it first.")

    def _check_narrow(self, x: Tensor, name: str) -> None:
        """Once widened, the rounding errors of a singular matrix would pass for eigenvalues."""
        if name not in TANGENTS:
            self.check(x, name)

    def _blame(self, given: dict[str, Tensor], error: Exception) -> Exception:
        """A better error for a failure inside the metric, given the arguments."""
        return error

    @checks.checked
    @linalg.full_precision
    def _call(
        self,
        function: Callable[..., R],
        strict: bool = True,
        stacked: int = 0,
        **arguments: TensorLike | None,
    ) -> R:
        """Call ``function`` on matrices of one size, dtype and device, in the order given.

        Unless ``strict`` it takes any matrices, as projections and optimisers must.
        """
        present = {name: x for name, x in arguments.items() if x is not None}
        given = together(present, self._check_narrow if strict else None)
        for name, x in given.items():
            self._assert_check_shape(x.shape, name)
        check_agreement(given, stacked)
        with checks.explaining(lambda error: self._blame(given, error)):
            ready: list[Tensor | None] = []
            for name in arguments:
                value = given.get(name)
                if value is not None and name not in TANGENTS:
                    value = self._point(value, name) if strict else linalg.factored(value, name)
                elif value is not None and strict:
                    self._check_tangent(given["x"], value, name)
                ready.append(value)
            return function(*ready)

    def check(self, x: TensorLike, name: str = "x") -> Tensor:
        """x as a tensor if it holds points, and else an error that says how to make it so."""
        return self._call(lambda point: point, True, 0, **{name: x})

    def at(self, x: TensorLike) -> Tensor:
        """A checked copy of the points x that keeps its decompositions from one call to the next.

        It is an ordinary tensor, accepted wherever a point is, and gradients flow back to x.

        >>> from riemspd import SPD
        >>> M = SPD("LEM")
        >>> base = M.at([[4.0]])
        >>> M.dist(base, [[1.0]]), M.dist(base, [[4.0]])
        (tensor(1.3863, dtype=torch.float64), tensor(0., dtype=torch.float64))
        """
        return self.check(linalg.as_tensor(x).clone())

    def projx(self, x: TensorLike) -> Tensor:
        """The point nearest to any matrix x."""
        return self._call(self.metric.project, strict=False, x=x)

    def proju(self, x: TensorLike, u: TensorLike) -> Tensor:
        """The tangent vector at x nearest to any matrix u."""
        return self._call(self.metric.tangent, strict=False, x=x, u=u)

    def dimension(self, size: int | tuple[int, ...], dtype: torch.dtype | None = None) -> int:
        """The length of ``to_vector`` for points of this dtype and shape, or n for ``(n, n)``."""
        shape = (size, size) if isinstance(size, int) else tuple(size)
        self._assert_check_shape(shape, "size")
        return self.metric.dimension(shape[-2], shape[-1], dtype is not None and dtype.is_complex)

    def origin_like(self, x: Tensor) -> Tensor:
        """One origin, with the size, dtype and device of the points x."""
        return self.metric.origin(x)

    def origin(self, *size: Any, dtype: Any = None, device: Any = None, seed: Any = 42) -> Tensor:
        """The origin, which is the identity or its first columns, in the shape ``size``."""
        shape = geoopt.utils.size2shape(*size)
        self._assert_check_shape(shape, "size")
        origin = self.metric.origin(torch.empty(shape[-2:], dtype=dtype, device=device))
        return geoopt.ManifoldTensor(origin.expand(shape).clone(), manifold=self)

    def random(self, *size: Any, dtype: Any = None, device: Any = None, **kwargs: Any) -> Tensor:
        """Random, well-conditioned points in the shape ``size``. A ``generator`` may be given."""
        shape = geoopt.utils.size2shape(*size)
        self._assert_check_shape(shape, "size")
        noise = torch.randn(shape, dtype=dtype, device=device, **kwargs)
        return geoopt.ManifoldTensor(self._from_noise(noise).contiguous(), manifold=self)

    def _from_noise(self, noise: Tensor) -> Tensor:
        return self.projx(noise)

    def check_point_on_manifold(self, x: TensorLike, **options: Any) -> Any:
        """Whether x holds points; with ``explain=True``, also why not."""
        return super().check_point_on_manifold(linalg.as_tensor(x), **options)

    def check_vector_on_tangent(self, x: TensorLike, u: TensorLike, **options: Any) -> Any:
        """Whether x holds points, and u tangent vectors at them."""
        return super().check_vector_on_tangent(*together({"x": x, "u": u}).values(), **options)

    def _check_shape(self, shape: tuple[int, ...], name: str) -> Verdict:
        if len(shape) < 2:
            return False, f"{name} must hold matrices, (..., n, p), but has shape {tuple(shape)}."
        return True, None

    @linalg.full_precision
    def _check_point_on_manifold(
        self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> Verdict:
        problem = "contains NaN or infinity."
        ok, reason = _verdict(~x.isfinite().flatten(-2).all(-1), "x", problem)
        if not ok:
            return ok, reason
        tolerance = rtol if self.has_unit else atol + rtol  # atol would pass anything in volts
        return _verdict(self._off_manifold(x.detach(), tolerance), "x", self.remedy)

    @linalg.full_precision
    def _check_vector_on_tangent(
        self, x: Tensor, u: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> Verdict:
        failed = self._off_tangent(x.detach(), u.detach(), rtol)
        return _verdict(failed, "u", f"is not finite and tangent to rtol={rtol}.")


def _verdict(failed: Tensor, name: str, problem: str) -> Verdict:
    if failed.is_meta or not failed.any():
        return True, None
    return False, str(linalg.MatrixError(problem, linalg.first_index(failed), name))
