"""The off-log metric."""

import numpy as np
import torch
from torch import Tensor

from riemspd import linalg
from riemspd.manifolds.correlation.elliptope import CorrelationMetric, capped, hollow, normalized
from riemspd.manifolds.correlation.newton import Equation, divide
from riemspd.manifolds.spd import LEM

_LEM = LEM()
# Half of Gauss's rule on [0, 1]. Its error is below κ·eps for every condition number κ.
_RULE = [
    ((1 + float(node)) / 2, float(weight))
    for node, weight in zip(*np.polynomial.legendre.leggauss(12), strict=True)
    if node > 0
]


def _diagonal_response(c: linalg.Spectrum) -> Tensor:
    """How the diagonal of C answers to that of log C: ∫ Cᵗ ∘ C¹⁻ᵗ dt."""
    terms = (w * c.apply(linalg.Power(t)) * c.apply(linalg.Power(1 - t)) for t, w in _RULE)
    return sum(terms, next(terms))


class _UnitDiagonal(Equation):
    """exp(Y + D) has a unit diagonal. Its logarithm is nearly linear in D, so that is solved."""

    budget = 12

    def start(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x[..., 0])

    def linearize(self, x: Tensor, diagonal: Tensor) -> tuple[Tensor, Tensor]:
        spectrum = linalg.decompose(x + torch.diag_embed(diagonal), positive=False)
        c = spectrum.map(linalg.Exp())
        variances = linalg.diagonal(c.matrix)
        # Far from the root, move towards Archakov and Hansen's step, which never overshoots.
        logs = variances.log()
        miss = (logs.amax(-1) - logs.amin(-1)).detach()[..., None, None]
        caution = miss / (miss + 4)
        return variances * logs, _diagonal_response(c).lerp(torch.diag_embed(variances), caution)

    def advance(self, diagonal: Tensor, step: Tensor) -> Tensor:
        return diagonal - step


class OLM(CorrelationMetric):
    """The off-log metric: φ(C) is log C without its diagonal."""

    def chart(self, x: Tensor) -> Tensor:
        return hollow(linalg.logm(x))

    def inverse(self, y: Tensor) -> Tensor:
        return normalized(linalg.expm(y + torch.diag_embed(_UnitDiagonal().solve(y))))

    def confine(self, x: Tensor, c: Tensor) -> Tensor:
        return self.inverse(capped(self.chart(x) + c))

    def differential(self, x: Tensor, u: Tensor) -> Tensor:
        return hollow(_LEM.differential(x, u))

    def inverse_differential(self, x: Tensor, w: Tensor) -> Tensor:
        response = _diagonal_response(linalg.decompose(x, positive=True))
        free = _LEM.inverse_differential(x, w)
        correction = torch.diag_embed(divide(linalg.diagonal(free), response))
        return hollow(free - _LEM.inverse_differential(x, correction))

    def adjoint(self, x: Tensor, g: Tensor) -> Tensor:
        return self.inverse_differential(x, hollow(g))

    def displacement(self, x: Tensor, y: Tensor) -> Tensor:
        return hollow(_LEM.displacement(x, y))

    def to_vector(self, x: Tensor, base: Tensor | None) -> Tensor:
        # The coordinates leave the diagonal out in any case.
        return self.flatten(linalg.logm(x) if base is None else linalg.logm(x) - linalg.logm(base))
