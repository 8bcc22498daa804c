"""Sums over the entries of matrices, which need no decomposition."""

import math

import torch
from torch import Tensor

from riemspd.backends import plain
from riemspd.backends.entries import diagonal, magnitude
from riemspd.linalg.tensors import differentiable, extent


def mean_eigenvalue(x: Tensor) -> Tensor:
    """tr X / n, shaped ``(..., 1, 1)``.

    >>> mean_eigenvalue(torch.tensor([[1.0, 5.0], [5.0, 3.0]]))
    tensor([[2.]])
    """
    return diagonal(x).mean(-1)[..., None, None]


def lower_half(x: Tensor) -> Tensor:
    """The lower triangle with its diagonal halved: the T with T + Tᴴ = X, for Hermitian X."""
    low = x.tril()
    low.diagonal(0, -2, -1).mul_(0.5)
    return low


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The real Frobenius inner product Re tr AᴴB, ``(..., 1, 1)``."""
    products = (a.conj() * b).real if a.is_complex() or b.is_complex() else a * b
    return products.sum((-2, -1), keepdim=True)


def weighted_sum(x: Tensor, weights: Tensor) -> Tensor:
    """Σ wₖXₖ for ``(..., K, n, n)`` and real ``(..., K)``."""
    if not (differentiable(weights) or torch.compiler.is_compiling()) and weights.stride(-1) == 0:
        return x.sum(-3) * weights[..., :1, None]
    flat = x.flatten(-2)
    multiply = torch.matmul if torch.compiler.is_compiling() else plain.product
    if x.is_complex():
        weights = weights.to(x.dtype)
    if x.ndim > 3 and weights.ndim > 1 and x.shape[-4] == 1:
        total = multiply(weights, flat[..., 0, :, :])  # several sums of the same matrices
    else:
        total = multiply(weights[..., None, :], flat)[..., 0, :]
    return total.unflatten(-1, x.shape[-2:])


def frobenius(x: Tensor) -> Tensor:
    """The Frobenius norm, ``(...)``, also where its square would overflow or underflow."""
    if x.is_complex():
        x = torch.view_as_real(x.resolve_conj()).flatten(-2)
    norm = torch.linalg.vector_norm(x, dim=(-2, -1))
    limits, (low, high) = torch.finfo(x.dtype), extent(norm)
    if low > math.sqrt(limits.tiny / limits.eps) and high < math.inf:
        return norm
    # At zero, which has no direction, every derivative is taken to be 0.
    size = magnitude(x)
    scaled = torch.where(size == 0, 1, x / size.clamp(min=limits.tiny))
    return size.clamp(min=limits.tiny).mul(size != 0)[..., 0, 0] * torch.linalg.matrix_norm(scaled)
