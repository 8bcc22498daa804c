"""The Euclidean-Cholesky metric."""

from torch import Tensor

from riemspd import linalg
from riemspd.linalg import cholesky, diagonal, matmul
from riemspd.manifolds.correlation.elliptope import (
    CorrelationMetric,
    above_diagonal,
    from_above_diagonal,
    normalized,
    normalizing,
    normalizing_adjoint,
)
from riemspd.manifolds.flat import NEAR
from riemspd.manifolds.spd import LCM

_LCM = LCM()


def _pivots(x: Tensor) -> Tensor:
    return diagonal(cholesky(x))[..., None]


class ECM(CorrelationMetric):
    """The Euclidean-Cholesky metric: φ(LLᵀ) is L with each row divided by its diagonal entry.

    That leaves ones on the diagonal, which the chart drops.
    """

    def chart(self, x: Tensor) -> Tensor:
        low = cholesky(x)
        return low.tril(-1) / diagonal(low)[..., None]

    def inverse(self, y: Tensor) -> Tensor:
        low = linalg.add_identity(y.tril(-1), 1.0)
        return normalized(linalg.gram(low / low.detach().abs().amax(-1, keepdim=True)))

    def differential(self, x: Tensor, u: Tensor) -> Tensor:
        change = _LCM.differential(x, u)  # that of L, with the diagonal's relative
        return (change - cholesky(x) * diagonal(change)[..., None]).tril(-1) / _pivots(x)

    def inverse_differential(self, x: Tensor, w: Tensor) -> Tensor:
        half = matmul(_pivots(x) * w, cholesky(x).mT)
        return normalizing(x, half + half.mT)

    def adjoint(self, x: Tensor, g: Tensor) -> Tensor:
        return (2 * _pivots(x) * matmul(normalizing_adjoint(x, g), cholesky(x))).tril(-1)

    def close_difference(self, x: Tensor, y: Tensor) -> Tensor:
        change = _LCM.close_difference(x, y)
        return (change - cholesky(x) * diagonal(change).expm1()[..., None]).tril(-1) / _pivots(y)

    def is_close(self, x: Tensor, y: Tensor, difference: Tensor) -> Tensor:
        return (_pivots(y) / _pivots(x) - 1).abs().amax((-2, -1)) <= NEAR / 2

    def restrict(self, c: Tensor) -> Tensor:
        return c.tril(-1)

    def flatten(self, c: Tensor) -> Tensor:
        return above_diagonal(c.mT)

    def unflatten(self, v: Tensor) -> Tensor:
        return from_above_diagonal(v).mT
