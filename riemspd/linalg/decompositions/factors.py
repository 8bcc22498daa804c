"""Cholesky, QR and polar factors."""

from __future__ import annotations  # torch 2.9 cannot trace those of inner functions

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from riemspd import checks
from riemspd.backends import plain, primitives
from riemspd.backends.entries import sym
from riemspd.backends.small.matrix import Matrix
from riemspd.backends.table import on_capable_device
from riemspd.linalg.calculus.graphs import opaque
from riemspd.linalg.calculus.operation import Gradients, Operation
from riemspd.linalg.calculus.scalar import Power
from riemspd.linalg.decompositions.spectrum import Spectrum
from riemspd.linalg.entries import lower_half
from riemspd.linalg.errors import MatrixError, check_square, refuse_matrices
from riemspd.linalg.few import on_few
from riemspd.linalg.memory import detached, recall, remembered, remembers
from riemspd.linalg.products import congruence, matmul
from riemspd.linalg.tensors import (
    TensorLike,
    as_tensor,
    differentiable,
    extent,
    first_index,
    full_precision,
)


def _factor(x: Tensor, inverse: bool) -> Tensor:
    """The Cholesky factor or its inverse as a constant, from the memory of x if it is there."""

    def find() -> tuple[Tensor]:
        if inverse and remembers(x):
            return (primitives.invert(_factor(x, False)),)
        factor, failed = primitives.cholesky(x.detach(), inverse)
        refuse_matrices(x, failed, positive=True)
        return (factor,)

    return remembered(x, "inverse" if inverse else "cholesky", find)[0]


@dataclass
class _Cholesky(Operation):
    inverse: bool

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        factor = _factor(inputs[0], self.inverse).detach()  # an alias, for autograd to mark
        return factor, (factor,)

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> Gradients:
        x, factor = saved
        if self.inverse:
            return (congruence(factor, lower_half(matmul(grad, factor.mH)).neg_(), check=False),)
        (inverse,) = recall(x, "inverse") or (primitives.invert(factor),)
        return (congruence(inverse, lower_half(matmul(factor.mH, grad)), check=False),)

    def reference(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        _factor(x, False)
        low = torch.linalg.cholesky_ex(sym(x))[0]
        return plain.invert(low) if self.inverse else low


def cholesky(x: TensorLike) -> Tensor:
    """The lower triangular L with X = LLᵀ, for positive definite matrices ``(..., n, n)``.

    A pivot that is lost in the rounding of the diagonal is an error, even if it came out positive.

    >>> cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    found = None if isinstance(x, Tensor) and remembers(x) else on_few(Matrix.factor, x)
    return _checked_cholesky(as_tensor(x)) if found is None else found


@checks.checked
def _checked_cholesky(x: Tensor) -> Tensor:
    check_square(x)
    return _Cholesky(inverse=False)(x)


def inverse_cholesky(x: Tensor) -> Tensor:
    """L⁻¹ for X = LLᴴ: the triangular matrix that whitens X."""
    return _Cholesky(inverse=True)(x)


def decompose_definite(x: Tensor) -> Spectrum:
    """The spectrum from the singular values of the Cholesky factor: slower, and more accurate."""
    return Spectrum(x, *remembered(x, "singular", lambda: _squared_factor(detached(x))))


@opaque
def _squared_factor(x: Tensor) -> tuple[Tensor, Tensor]:
    vectors, roots, _ = primitives.svd(cholesky(x))
    return roots.square(), vectors


@full_precision
def orthonormalize(x: Tensor) -> Tensor:
    """The Q of X = QR with a positive diagonal in R, for ``(..., n, m)`` with n ≥ m.

    >>> orthonormalize(torch.tensor([[3.0], [4.0]]))
    tensor([[0.6000],
            [0.8000]])
    """
    return on_capable_device(plain.orthonormalize)(x) if differentiable(x) else _orthonormal(x)[0]


@opaque
def _orthonormal(x: Tensor) -> tuple[Tensor]:
    return (primitives.orthonormalize(x),)


class _Polar(Operation):
    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        (x,) = inputs
        left, values, right = primitives.svd(x)
        return matmul(left, right.mH), (left, values, right)

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> Gradients:
        x, left, values, right = saved
        turned = matmul(grad, right)
        inner = matmul(left.mH, turned)
        skew = (inner - inner.mH) / (values[..., :, None] + values[..., None, :])
        result = matmul(left, skew)
        if x.shape[-2] > x.shape[-1]:
            result = result + (turned - matmul(left, inner)) / values[..., None, :]
        return (matmul(result, right.mH),)

    def reference(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        left, values, right = primitives.svd(x.detach())
        size = values.amax(-1, keepdim=True)
        x = x / size[..., None]
        gram = Spectrum(matmul(x.mH, x), (values / size).square(), right)
        rough = matmul(x, gram.apply(Power(-0.5)))
        return rough + (matmul(left, right.mH) - rough.detach())


def polar(x: Tensor) -> Tensor:
    """The matrix with orthonormal columns nearest to X, ``(..., n, m)`` with n ≥ m."""
    low, high = extent(x.real)
    if x.is_complex() or not -math.inf < low <= high < math.inf:
        failed, problem = ~x.isfinite().flatten(-2).all(-1), "contains NaN or infinity."
        checks.refuse(
            failed,
            f"A matrix {problem}",
            lambda: MatrixError(f"{problem} Replace it with a finite matrix.", first_index(failed)),
        )
    return _Polar()(x)
