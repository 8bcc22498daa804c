"""The log-scaled metric."""

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.manifolds.correlation.elliptope import (
    CorrelationMetric,
    capped,
    normalized,
    normalizing,
    normalizing_adjoint,
    scaled,
    stretch,
)
from riemspd.manifolds.correlation.newton import Equation, divide
from riemspd.manifolds.flat import NEAR


class _UnitRowSums(Equation):
    """The rows of ΔCΔ sum to 1, so those of its logarithm sum to 0. Steps are relative."""

    budget = 24

    def start(self, x: Tensor) -> Tensor:
        return x.abs().sum(-1).rsqrt()

    def linearize(self, x: Tensor, diagonal: Tensor) -> tuple[Tensor, Tensor]:
        balanced = scaled(x, diagonal)
        return balanced.sum(-1) - 1, linalg.add_identity(balanced, 1.0)

    def advance(self, diagonal: Tensor, step: Tensor) -> Tensor:
        # Shortened so that every entry stays positive.
        return diagonal * (1 - step / (1.25 * step.amax(-1, keepdim=True)).clamp(min=1))


def _balanced(x: Tensor) -> tuple[Tensor, linalg.Spectrum]:
    """The diagonal of Δ, and ΔCΔ."""
    linalg.cholesky(linalg.detached(x))  # Δ exists only if C is positive definite
    factors = _UnitRowSums().solve(x)
    balanced = scaled(x, factors)
    spectrum = linalg.remembered(x, "balanced", lambda: linalg.decompose(balanced, True)[1:])
    return factors, linalg.Spectrum(balanced, *spectrum)


def _contrasts(n: int, like: Tensor) -> Tensor:
    """Helmert's orthonormal basis of the vectors that sum to zero, ``(n, n - 1)``."""
    rows = torch.arange(n, dtype=like.dtype, device=like.device)[:, None]
    columns = rows[1:].T
    signs = (rows < columns).to(like.dtype) - (rows == columns) * columns
    return signs * (columns * (columns + 1)).rsqrt()


class LSM(CorrelationMetric):
    """The log-scaled metric: φ(C) = log ΔCΔ, for the diagonal Δ > 0 that gives zero row sums."""

    def chart(self, x: Tensor) -> Tensor:
        return _balanced(x)[1].apply(linalg.Log())

    def inverse(self, y: Tensor) -> Tensor:
        return normalized(linalg.expm(y))

    def confine(self, x: Tensor, c: Tensor) -> Tensor:
        return self.inverse(capped(self.chart(x) + c))

    def differential(self, x: Tensor, u: Tensor) -> Tensor:
        factors, balanced = _balanced(x)
        change = scaled(u, factors)
        rates = divide(change.sum(-1), linalg.add_identity(balanced.matrix, 1.0))
        return balanced.differential(linalg.Log(), change - stretch(balanced.matrix, rates))

    def inverse_differential(self, x: Tensor, w: Tensor) -> Tensor:
        factors, balanced = _balanced(x)
        change = balanced.map(linalg.Log()).differential(linalg.Exp(), w)
        return normalizing(x, scaled(change, 1 / factors))

    def adjoint(self, x: Tensor, g: Tensor) -> Tensor:
        factors, balanced = _balanced(x)
        g = scaled(normalizing_adjoint(x, g), 1 / factors)
        return self.restrict(balanced.map(linalg.Log()).differential(linalg.Exp(), g))

    def is_close(self, x: Tensor, y: Tensor, difference: Tensor) -> Tensor:
        return torch.linalg.matrix_norm(difference) <= NEAR / 2

    def restrict(self, c: Tensor) -> Tensor:
        means = (c := linalg.sym(c)).mean(-1, keepdim=True)
        return c - (means + means.mT) + means.mean(-2, keepdim=True)

    def flatten(self, c: Tensor) -> Tensor:
        return linalg.vech(linalg.congruence(_contrasts(c.shape[-1], c), c, check=False))

    def unflatten(self, v: Tensor) -> Tensor:
        inner = linalg.unvech(v)
        return linalg.congruence(_contrasts(inner.shape[-1] + 1, v).mT, inner, check=False)
