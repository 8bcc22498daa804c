"""Subspaces, each given by any orthonormal basis."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from riemspd import linalg
from riemspd.backends import plain, primitives
from riemspd.linalg import Spectrum, matmul
from riemspd.linalg.calculus.scalar import Scalar
from riemspd.manifolds.orthonormal import Orthonormal, OrthonormalMetric, generic_like, rotated

# The weights and the 2t(1 - t) of Gauss's rule on [0, 1], whose nodes pair up.
_RULE = [
    (float(weight), (1 - float(node) ** 2) / 2)
    for node, weight in zip(*np.polynomial.legendre.leggauss(22), strict=True)
    if node > 0
]


class _AngleOverSine(Scalar):
    """θ/sin θ as a function of c = cos θ. It is the integral of 1/(1 - 2t(1 - t)(1 - c))."""

    def _fractions(self, cosines: Tensor) -> Iterator[tuple[float, float, Tensor]]:
        return ((weight, rate, 1 / (1 - rate + rate * cosines)) for weight, rate in _RULE)

    def __call__(self, values: Tensor) -> Tensor:
        # Rounding can take a cosine beyond 1, where the function goes on along its tangent.
        within = values.clamp(max=1)
        return 1 / torch.sinc(within.acos() / torch.pi) - (values - within) / 3

    def slopes(self, a: Tensor, b: Tensor) -> Tensor:
        pairs = zip(self._fractions(a), self._fractions(b), strict=True)
        return sum(-weight * rate * f * g for (weight, rate, f), (_, _, g) in pairs)  # type: ignore[return-value]

    def taylor(self, centre: Tensor, order: int) -> Tensor:
        return sum(w * f * (-rate * f) ** order for w, rate, f in self._fractions(centre))  # type: ignore[return-value]


class _Positive(Scalar):
    """1 above zero and 0 below: the projector on the leading eigenvectors."""

    def __call__(self, values: Tensor) -> Tensor:
        return (values > 0).to(values.dtype)

    def slopes(self, a: Tensor, b: Tensor) -> Tensor:
        return ((self(a) - self(b)) / (a - b)).nan_to_num(0.0)

    def taylor(self, centre: Tensor, order: int) -> Tensor:
        return torch.zeros_like(centre)

    def smooth(self, low: Tensor, high: Tensor) -> Tensor:
        return (low > 0) == (high > 0)


class _Alignment(NamedTuple):
    """The rotation Q that brings Y nearest to X, and XᴴYQ, whose eigenvalues are cosines."""

    rotation: Tensor
    cosines: Spectrum


@linalg.opaque
def _svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return primitives.svd(x.detach())


def _align(x: Tensor, y: Tensor) -> _Alignment:
    overlap = matmul(x.mH, y)
    left, cosines, right = _svd(overlap)
    if not linalg.differentiable(overlap):
        rotation = matmul(right, left.mH)
    else:
        # At a right angle the rotation has no derivative. This takes the side that the value took.
        lift = (torch.finfo(x.dtype).eps ** 0.5 - cosines).clamp(min=0)
        rotation = linalg.polar(overlap + matmul(left * lift[..., None, :], right.mH)).mH
    return _Alignment(rotation, Spectrum(linalg.sym(matmul(overlap, rotation)), cosines, left))


def _leading(gram: Tensor, count: int) -> Tensor:
    """The projector on the eigenvectors of the ``count`` largest eigenvalues."""
    values, vectors = linalg.eigh(gram.detach())
    size = values.shape[-1]
    kept = torch.arange(size, device=gram.device) >= size - count
    edge = values[..., max(size - count - 1, 0) :][..., :2].mean(-1, keepdim=True) * (count < size)
    return Spectrum(gram, values - edge, vectors).apply(
        _Positive(), kept.to(values.dtype).expand_as(values)
    )


class PrincipalAngles(OrthonormalMetric):
    """The metric of :class:`Grassmann`."""

    def tangent(self, x: Tensor, u: Tensor) -> Tensor:
        return u - plain.product(x, plain.product(x.mH, u))

    def frame(self, x: Tensor, u: Tensor) -> Tensor:
        return self.tangent(x, u)  # the rest of U only changes the basis

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return super().retr(x, self.tangent(x, u))

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        # The sines come from the difference, since cosines cannot tell tiny angles apart. The
        # second projection removes what the first left because X is orthonormal only to rounding.
        sines = self.tangent(x, self.tangent(x, y - x))
        rotation, cosines = _align(x, y)
        return matmul(sines, matmul(rotation, cosines.apply(_AngleOverSine())))

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return linalg.orthonormalize(rotated(x, self.tangent(x, u), x))

    def carry(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return rotated(x, self.tangent(x, u), self.tangent(x, v))

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        rotation, (cosines, values, vectors) = _align(x, y)
        inverse = Spectrum(cosines, values + 1, vectors).apply(linalg.Power(-1.0))
        facing, v = matmul(y, rotation), self.tangent(x, v)
        return matmul(v - matmul(x + facing, matmul(inverse, matmul(facing.mH, v))), rotation.mH)

    def average(self, x: Tensor, weights: Tensor) -> Tensor:
        """The leading subspace of Σ wXXᴴ."""
        roots = torch.where(weights > 0, weights, 1).sqrt() * (weights > 0)
        columns = (x * roots[..., None, None]).movedim(-3, -2).flatten(-2)
        (n, p), anchor = x.shape[-2:], generic_like(x)
        if n <= columns.shape[-1]:
            return linalg.polar(matmul(_leading(linalg.gram(columns), p), anchor))
        mixture = matmul(_leading(linalg.gram(columns.mH), p), matmul(columns.mH, anchor))
        return linalg.polar(matmul(columns, mixture))

    def mean(self, x: Tensor, weights: Tensor, n_iter: int | None) -> Tensor:
        return _canonical(super().mean(x, weights, n_iter))

    def median(self, x: Tensor, weights: Tensor) -> Tensor:
        return _canonical(super().median(x, weights))


def _canonical(x: Tensor) -> Tensor:
    """A basis that depends on the span alone, so that coordinates at it do too."""
    return matmul(x, linalg.polar(matmul(x.mH, generic_like(x))))


class Grassmann(Orthonormal):
    """Subspaces of dimension p, each given by a basis ``(..., n, p)`` of orthonormal columns.

    The distance is the norm of the principal angles, whatever the bases. Tangent vectors at X have
    XᴴU = 0. Points may be real or complex, and the methods are those of :class:`~riemspd.Manifold`.
    A point that a method returns may come in any basis, so compare points by ``dist``.

    >>> M = Grassmann()
    >>> M.dist([[1.0], [0.0]], [[-1.0], [1e-12]])
    tensor(1.0000e-12, dtype=torch.float64)
    >>> M.projx(torch.randn(10, 8, 2)).shape  # the spans of any matrices
    torch.Size([10, 8, 2])
    """

    name = "Grassmann"

    def __init__(self) -> None:
        super().__init__(PrincipalAngles())
