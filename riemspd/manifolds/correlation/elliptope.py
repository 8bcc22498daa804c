"""What the metrics on correlation matrices share."""

import math

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.manifolds.flat import FlatMetric


def hollow(x: Tensor) -> Tensor:
    """X with zeros on its diagonal."""
    return x * (1 - linalg.identity_like(x))


def scaled(x: Tensor, factors: Tensor) -> Tensor:
    """ΔXΔ for the diagonal Δ of these factors, ``(..., n)``."""
    return x * (factors[..., :, None] * factors[..., None, :])


def stretch(x: Tensor, rates: Tensor) -> Tensor:
    """AX + XA for the diagonal A of these rates: the derivative of ``scaled``."""
    return x * (rates[..., :, None] + rates[..., None, :])


def normalized(x: Tensor) -> Tensor:
    """The correlations of a covariance, with a diagonal of exactly 1."""
    roots = linalg.diagonal(x).rsqrt()
    return torch.where(linalg.identity_like(x).bool(), 1, scaled(x, roots))


def normalizing(x: Tensor, change: Tensor) -> Tensor:
    """The derivative of ``normalized`` at a correlation matrix."""
    return hollow(change - stretch(x, linalg.diagonal(change) / 2))


def normalizing_adjoint(x: Tensor, g: Tensor) -> Tensor:
    """The adjoint of ``normalizing``."""
    g = hollow(g)
    return g - torch.diag_embed((g * x).sum(-1))


def capped(y: Tensor) -> Tensor:
    """A logarithm, shrunk if it is far beyond those of matrices definite to working precision."""
    widest = -2 * math.log(torch.finfo(y.dtype).eps)

    def shrunk(y: Tensor) -> Tensor:
        values = linalg.eigvalsh(y)
        return y * (widest / (values[..., -1] - values[..., 0]).clamp(min=widest))[..., None, None]

    return linalg.replace_where(y, linalg.frobenius(y.detach()) > widest / 2, shrunk, y)


class CorrelationMetric(FlatMetric):
    """A flat metric on correlation matrices, whose chart takes the identity to zero.

    By default the chart's values are symmetric matrices with a zero diagonal.
    """

    unitless = True

    def project(self, x: Tensor) -> Tensor:
        variances = linalg.diagonal(x)
        x = scaled(linalg.sym(x), torch.where(variances > 0, variances, 1).rsqrt())
        return normalized(super().project(linalg.add_identity(hollow(x), 1.0)))

    def tangent(self, x: Tensor, u: Tensor) -> Tensor:
        return hollow(super().tangent(x, u))

    def restrict(self, c: Tensor) -> Tensor:
        return hollow(linalg.sym(c))

    def chart_of(self, point: Tensor | None, like: Tensor) -> Tensor:
        return like.new_zeros(like.shape[-2:]) if point is None else self.chart(point)

    def to_vector(self, x: Tensor, base: Tensor | None) -> Tensor:
        return self.flatten(self.chart(x) if base is None else self.difference(base, x))

    def dimension(self, n: int, p: int, complex_valued: bool) -> int:
        return n * (n - 1) // 2

    def flatten(self, c: Tensor) -> Tensor:
        return above_diagonal(c).mul_(math.sqrt(2))

    def unflatten(self, v: Tensor) -> Tensor:
        upper = from_above_diagonal(v / math.sqrt(2))
        return upper + upper.mT


def above_diagonal(x: Tensor) -> Tensor:
    """The entries above the diagonal, row by row."""
    n = x.shape[-1]
    rows, columns = torch.triu_indices(n, n, 1, device=x.device).unbind()
    return x.flatten(-2).gather(-1, (rows * n + columns).expand(*x.shape[:-2], -1))


def from_above_diagonal(v: Tensor) -> Tensor:
    """The strictly upper triangular matrix of those entries."""
    return torch.nn.functional.pad(linalg.unvech(v, preserve_norm=False).triu(), (1, 0, 0, 1))
