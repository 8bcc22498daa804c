"""The Bures-Wasserstein metric."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.backends import primitives
from riemspd.linalg import (
    cholesky,
    dot,
    gram,
    inverse_cholesky,
    lyapunov_root,
    matmul,
    solve_lyapunov,
)
from riemspd.manifolds.flat import NEAR, near
from riemspd.manifolds.metric import Metric
from riemspd.manifolds.spd.cone import LEAVES, bend, outside
from riemspd.stats.descent import Slope


def _twice_sym(x: Tensor) -> Tensor:
    return x + x.mH


def _aligned(low: Tensor, other: Tensor) -> Tensor:
    """The rotation of the factor ``other`` that is nearest to the factor ``low``."""
    return matmul(other, _turn(low, other))


def _turn(low: Tensor, other: Tensor) -> Tensor:
    return linalg.polar(matmul(other.mH, low))


def _procrustes(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The least difference R = MQ - L between factors of X = LLᴴ and Y = MMᴴ, and Q."""
    low, other = cholesky(x), cholesky(y)
    turn = _turn(low, other)
    residual, close = matmul(other, turn) - low, near(x, y)
    if checks.maybe(close):
        # Distant pairs are refined too where they cannot be left out, so they must be harmless.
        gap, rough = (close[..., None, None] * a for a in (linalg.sym(y - x), residual))
        residual = linalg.replace_where(residual, close, _refined, x, gap, rough)
    return residual, turn


def _refined(x: Tensor, gap: Tensor, residual: Tensor) -> Tensor:
    """R = ZL solves ZX + XZ = Y - X - RRᴴ, where a rough R enters only at second order."""
    low, spectrum = cholesky(x), linalg.decompose_definite(x)
    equal = (gap == 0).flatten(-2).all(-1)[..., None, None]
    residual = residual - equal * residual.detach()
    for _ in range(2):
        residual = matmul(solve_lyapunov(spectrum, gap - gram(residual)), low)
    return residual


def _likely_accurate(x: Tensor, y: Tensor) -> Tensor:
    """For which pairs ``_from_eigenvalues`` is worth trying, as far as their pivots tell."""
    pivots = linalg.diagonal(cholesky(x)) * linalg.diagonal(cholesky(y))
    return pivots.amax(-1) <= pivots.amin(-1) * _error_allowed(x.dtype) / 4


def _error_allowed(dtype: torch.dtype) -> float:
    """The relative error of ``_procrustes`` at its best, in units of float64's precision."""
    return (32 if torch.finfo(dtype).bits == 64 else 1) * torch.finfo(dtype).eps * 2.0**52


def _from_eigenvalues(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """‖L‖² + ‖M‖² - 2Σσ(MᴴL), which needs no vectors, and where that has lost no digits."""
    low, other = (linalg.widest(cholesky(points)) for points in (x, y))
    traces = (linalg.frobenius(low).square() + linalg.frobenius(other).square())[..., None]
    squares, _, failed = primitives.eigh(gram(matmul(other.mH, low)), False, False)
    roots = squares.sqrt()
    square = (traces - 2 * roots.sum(-1, keepdim=True))[..., 0]
    # Each eigenvalue errs by about eps times the largest, or by what underflows.
    largest = squares.amax(-1, keepdim=True) + torch.finfo(squares.dtype).tiny * 2.0**52
    error = (torch.linalg.vector_norm(largest / roots, dim=-1) + traces[..., 0]) / 2
    apart = square > traces[..., 0] * (NEAR**2 / 8)  # or the factors' own rounding would show
    return square, ~failed & apart & (error < _error_allowed(x.dtype) * square)


@dataclass
class _Distance(linalg.Operation):
    """The rotation is optimal, so the gradient need not follow it."""

    squared: bool

    def _size(self, residual: Tensor) -> Tensor:
        return dot(residual, residual)[..., 0, 0] if self.squared else linalg.frobenius(residual)

    def _carefully(self, x: Tensor, y: Tensor) -> Tensor:
        return self._size(_procrustes(x, y)[0])[..., None, None]

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        x, y = (linalg.factored(x, linalg.name_of(x)) for x in inputs)
        if not keep and checks.can_look(x) and checks.maybe(_likely_accurate(x, y)):
            square, accurate = _from_eigenvalues(x, y)
            value = (square if self.squared else square.sqrt()).to(x.real.dtype)[..., None, None]
            return linalg.replace_where(value, ~accurate, self._carefully, x, y)[..., 0, 0], ()
        residual, turn = _procrustes(x, y)
        return self._size(residual), (residual, turn)

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> linalg.Gradients:
        x, y, residual, turn = saved
        force = grad[..., None, None] * (residual if self.squared else _unit(residual) / 2)
        return (
            -linalg.sym(matmul(force, inverse_cholesky(x))) if needs[0] else None,
            linalg.sym(matmul(matmul(force, turn.mH), inverse_cholesky(y))) if needs[1] else None,
        )

    def reference(self, *inputs: Tensor) -> Tensor:
        return self._size(_procrustes(*inputs)[0])


def _unit(c: Tensor) -> Tensor:
    """c at length 1, or 0 for 0."""
    moving = (c != 0).flatten(-2).any(-1)[..., None, None]
    c = torch.where(moving, c, 1)
    return moving * c / linalg.frobenius(c)[..., None, None]


class BW(Metric):
    """The Bures-Wasserstein metric, (tr X + tr Y - 2 tr (X^½ Y X^½)^½)^½.

    It is the optimal-transport distance between centred Gaussians, and the least distance
    between factors of X and of Y. Parallel transport has no closed form, so ``transp`` is
    another isometry that carries the geodesic's velocity; it is not differentiable at X = Y.

    >>> from riemspd import SPD
    >>> SPD(BW()).dist([[1.0]], [[4.0]])
    tensor(1., dtype=torch.float64)
    """

    complete = False

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        return _Distance(squared=False)(x, y)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        return _Distance(squared=True)(x, y)

    def cdist(self, x: Tensor, y: Tensor | None) -> Tensor:
        for points in (x,) if y is None else (x, y):
            cholesky(linalg.detached(points))  # so that every block finds their factors
        return super().cdist(x, y)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return _twice_sym(matmul(_procrustes(x, y)[0], cholesky(x).mH))

    def _stretch(self, x: Tensor, u: Tensor) -> Tensor:
        """The T whose TXT is the end of the geodesic, as long as T is positive definite."""
        return linalg.add_identity(solve_lyapunov(linalg.decompose_definite(x), u), 1.0)

    def _unbent(self, stretch: Tensor) -> Tensor:
        failed = linalg.indefinite(stretch)
        message = f"A BW geodesic {LEAVES}"
        checks.refuse(failed, message, lambda: outside(linalg.first_index(failed), "BW"))
        return stretch

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return gram(matmul(self._unbent(self._stretch(x, u)), cholesky(x)))

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self.project(gram(matmul(bend(self._stretch(x, u)), cholesky(x))))

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        y = self.retr(x, u)
        root = lyapunov_root(linalg.decompose(y, positive=True), self.frame(x, v))
        return y, _twice_sym(matmul(root, y)) * 2**0.5

    def geodesic(self, t: Tensor, x: Tensor, y: Tensor) -> Tensor:
        low, other = cholesky(x), cholesky(y)
        factor = torch.lerp(low, _aligned(low, other), t.to(x.dtype))
        beyond = (t < 0) | (t > 1)
        if checks.maybe(beyond):
            stretch = linalg.sym(matmul(factor, inverse_cholesky(x)))
            self._unbent(torch.where(beyond, stretch, self.origin(x)))
        return gram(factor)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None) -> Tensor:
        solution = solve_lyapunov(linalg.decompose_definite(x), u)
        return dot(solution, u if v is None else v)[..., 0, 0] / 2

    def egrad2rgrad(self, x: Tensor, g: Tensor) -> Tensor:
        return _twice_sym(matmul(_twice_sym(g), x))

    def frame(self, x: Tensor, u: Tensor) -> Tensor:
        return lyapunov_root(linalg.decompose_definite(x), u) * 0.5**0.5

    def unframe(self, x: Tensor, c: Tensor) -> Tensor:
        return _twice_sym(matmul(self.frame(x, c), 2 * x))

    def displacement(self, x: Tensor, y: Tensor) -> Tensor:
        return self.frame(x, self.logmap(x, y))

    def displace(self, x: Tensor, c: Tensor) -> Tensor:
        return self.expmap(x, self.unframe(x, c))

    def confine(self, x: Tensor, c: Tensor) -> Tensor:
        return self.retr(x, self.unframe(x, c))

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        # Keep the coordinates, then turn them in the plane of the two ends' velocities.
        c, low, residual = self.frame(x, v), cholesky(x), _procrustes(x, y)[0]
        start = _unit(self.frame(x, _twice_sym(matmul(residual, low.mH))))
        end = _unit(self.frame(y, _twice_sym(matmul(residual, (low + residual).mH))))
        middle = start + end
        c = c - middle * dot(middle, c) / (1 + dot(start, end)) + 2 * end * dot(start, c)
        return self.unframe(y, c)

    def to_vector(self, x: Tensor, base: Tensor | None) -> Tensor:
        if base is not None:
            return super().to_vector(x, base)
        return self.flatten(linalg.add_identity(linalg.sqrtm(x), -1.0))

    def from_vector(self, v: Tensor, base: Tensor | None, confine: bool) -> Tensor:
        if base is not None:
            return super().from_vector(v, base, confine)
        root = linalg.add_identity(self.unflatten(v), 1.0)
        return gram(bend(root) if confine else self._unbent(root))

    def translate(self, x: Tensor, source: Tensor | None, target: Tensor | None) -> Tensor:
        # A point is the mean exactly when the transport maps from it average to the identity.
        if source is None:
            stretch = linalg.sqrtm(x)
        else:
            stretch = matmul(_aligned(cholesky(source), cholesky(x)), inverse_cholesky(source))
        return gram(stretch if target is None else matmul(stretch, cholesky(target)))

    def size(self, x: Tensor) -> Tensor:
        return (linalg.mean_eigenvalue(x.detach()) * x.shape[-1]).sqrt()

    def steps_to(self, centre: Tensor, x: Tensor) -> Tensor:
        # A step is a change of the centre's Cholesky factor.
        low = cholesky(centre)[..., None, :, :]
        return _aligned(low, cholesky(x)) - low

    def downhill(self, centre: Tensor, x: Tensor, weights: Tensor) -> Slope:
        return super().downhill(centre, x, weights)._replace(safe=1.0)

    def advance(self, centre: Tensor, step: Tensor) -> Tensor:
        return gram(cholesky(centre) + step)
