"""Cholesky, QR and polar factors."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from riemspd.backends import plain as lapack
from riemspd.linalg.dispatch import MAX_FACTOR, backend
from riemspd.linalg.entries import identity_like, lower_half, sym
from riemspd.linalg.errors import MatrixError, check_square, explain
from riemspd.linalg.operation import Gradients, Operation
from riemspd.linalg.products import congruence, matmul
from riemspd.linalg.scalar import Power
from riemspd.linalg.spectrum import Spectrum
from riemspd.linalg.tensors import (
    TensorLike,
    as_tensor,
    differentiable,
    finite,
    first_index,
    full_precision,
    uncompiled,
)


@dataclass
class _Cholesky(Operation):
    inverse: bool

    def _factor(self, x: Tensor) -> Tensor:
        check_square(x)
        factor, failed = backend(MAX_FACTOR, x).cholesky(x, self.inverse)
        if failed is not None:
            explain(x, failed, positive=True)
        return factor

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        factor = self._factor(*inputs)
        return factor, (factor,)

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> Gradients:
        x, factor = saved
        if self.inverse:
            return (congruence(factor, lower_half(matmul(grad, factor.mT)).neg_(), check=False),)
        if backend(MAX_FACTOR, x) is lapack:
            inverse = torch.linalg.solve_triangular(factor, identity_like(x), upper=False)
        else:
            inverse = inverse_cholesky(x)
        return (congruence(inverse, lower_half(matmul(factor.mT, grad)), check=False),)

    def reference(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        self._factor(x.detach())
        low = torch.linalg.cholesky(sym(x))
        if self.inverse:
            return torch.linalg.solve_triangular(low, identity_like(x), upper=False)
        return low


def cholesky(x: TensorLike) -> Tensor:
    """The lower triangular L with X = LLᵀ, for positive definite matrices ``(..., n, n)``.

    A pivot that is lost in the rounding of the diagonal is an error, even if it came out positive.

    >>> cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    return _Cholesky(inverse=False)(as_tensor(x))


def inverse_cholesky(x: Tensor) -> Tensor:
    """L⁻¹ for X = LLᵀ: the triangular matrix that whitens X."""
    return _Cholesky(inverse=True)(x)


@uncompiled
def decompose_definite(x: Tensor) -> Spectrum:
    """The spectrum from the singular values of the Cholesky factor: slower, and more accurate."""
    vectors, roots, _ = backend(MAX_FACTOR, x).svd(cholesky(x.detach()))
    return Spectrum(x, roots.square(), vectors)


@uncompiled
@full_precision
def orthonormalize(x: Tensor) -> Tensor:
    """The Q of X = QR with a positive diagonal in R, for ``(..., n, m)`` with n ≥ m."""
    return (lapack if differentiable(x) else backend(MAX_FACTOR, x)).orthonormalize(x)


class _Polar(Operation):
    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        (x,) = inputs
        left, values, right = backend(MAX_FACTOR, x).svd(x)
        return matmul(left, right.mT), (left, values, right)

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> Gradients:
        x, left, values, right = saved
        turned = matmul(grad, right)
        inner = matmul(left.mT, turned)
        skew = (inner - inner.mT) / (values[..., :, None] + values[..., None, :])
        result = matmul(left, skew)
        if x.shape[-2] > x.shape[-1]:
            result = result + (turned - matmul(left, inner)) / values[..., None, :]
        return (matmul(result, right.mT),)

    def reference(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        left, values, right = lapack.svd(x.detach())
        size = values[..., :1]
        x = x / size[..., None]
        gram = Spectrum(x.mT @ x, (values / size).square(), right)
        rough = x @ gram.apply(Power(-0.5))
        return rough + (left @ right.mT - rough.detach())


def polar(x: Tensor) -> Tensor:
    """The matrix with orthonormal columns nearest to X, ``(..., n, m)`` with n ≥ m."""
    if not finite(x):
        index = first_index(~x.isfinite().flatten(-2).all(-1))
        raise MatrixError("contains NaN or infinity. Replace it with a finite matrix.", index)
    return _Polar()(x)
