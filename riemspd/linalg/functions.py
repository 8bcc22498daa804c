"""Functions of symmetric matrices: f(U diag(λ) Uᵀ) = U diag(f(λ)) Uᵀ."""

import math

import torch
from torch import Tensor

from riemspd.backends.tolerances import safe_floor
from riemspd.linalg.checks import check_symmetric
from riemspd.linalg.dispatch import MAX_FACTOR, backend
from riemspd.linalg.entries import mean_eigenvalue
from riemspd.linalg.errors import MatrixError, check_square, explain
from riemspd.linalg.operation import patch
from riemspd.linalg.scalar import Exp, Floored, Log, Power, Scalar
from riemspd.linalg.spectrum import decompose
from riemspd.linalg.tensors import (
    TensorLike,
    anywhere,
    as_tensor,
    batch_shape,
    finite,
    smallest,
    uncompiled,
)


@uncompiled
def _apply(function: Scalar, x: TensorLike) -> Tensor:
    return decompose(as_tensor(x), function.positive).apply(function)


def _check_floor(floor: Tensor | float) -> None:
    if not (finite(floor) if isinstance(floor, Tensor) else math.isfinite(floor)):
        raise ValueError(f"floor must be finite, got {floor}.")


def logm(x: TensorLike, floor: float | None = None) -> Tensor:
    """The logarithm of positive definite matrices, ``(..., n, n)``.

    Args:
        x: The matrices.
        floor: If given, the result is ``logm(rectify(x, floor))``, from one decomposition.

    >>> logm(torch.diag(torch.tensor([1.0, 2.0])))
    tensor([[0.0000, 0.0000],
            [0.0000, 0.6931]])
    """
    if floor is None:
        return _apply(Log(), x)
    _check_floor(floor)
    return _apply(Floored(float(floor), Log()), x)


def expm(x: TensorLike) -> Tensor:
    """The exponential of symmetric matrices, ``(..., n, n)``.

    >>> expm([[0.0, 0.0], [0.0, 0.0]]).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return _apply(Exp(), x)


def powm(x: TensorLike, p: float) -> Tensor:
    """Xᵖ for positive definite matrices, ``(..., n, n)``, and a real number ``p``.

    >>> powm([[2.0, 0.0], [0.0, 4.0]], -1).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    if isinstance(p, Tensor) and p.requires_grad:
        raise TypeError("p is a constant. To learn an exponent, use expm(p * logm(x)).")
    if not math.isfinite(p):
        raise ValueError(f"p must be a finite number, got {p}.")
    return _apply(Power(float(p)), x)


def sqrtm(x: TensorLike) -> Tensor:
    """The positive definite square root of positive definite matrices, ``(..., n, n)``.

    >>> sqrtm([[4.0, 0.0], [0.0, 9.0]]).tolist()
    [[2.0, 0.0], [0.0, 3.0]]
    """
    return _apply(Power(0.5), x)


def invsqrtm(x: TensorLike) -> Tensor:
    """The inverse square root of positive definite matrices, ``(..., n, n)``.

    >>> invsqrtm([[4.0, 0.0], [0.0, 16.0]]).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    return _apply(Power(-0.5), x)


@uncompiled
def rectify(x: TensorLike, floor: Tensor | float) -> Tensor:
    """Raise the eigenvalues of symmetric matrices, ``(..., n, n)``, to a floor.

    The result is positive definite to working precision: where the floor would be lost in the
    rounding of the largest eigenvalue, the lowest that is not takes its place. A matrix with
    nothing below the floor costs one Cholesky factorisation and comes back as it is.

    Args:
        x: The matrices, which may be singular or indefinite.
        floor: A number, or a tensor shaped ``(..., 1, 1)``.

    >>> rectify([[2.0, 0.0], [0.0, -1.0]], 0.5).tolist()
    [[2.0, 0.0], [0.0, 0.5]]
    """
    x = as_tensor(x)
    check_square(x)
    if not isinstance(floor, Tensor):
        _check_floor(floor)
    else:
        floor = floor.to(x) if floor.ndim > 1 else floor.to(x).reshape(1, 1)
        if floor.shape[:-2] != x.shape[:-2]:
            x = x.expand(*batch_shape(x, floor), -1, -1)
    n, values = x.shape[-1], x.detach()
    lowest = mean_eigenvalue(values).abs() * (n * safe_floor(n, torch.finfo(x.dtype).eps))
    lowest = lowest.clamp(min=floor.detach() if isinstance(floor, Tensor) else floor)
    low = backend(MAX_FACTOR, x).below(values, lowest)
    if low is None:
        return x
    if not smallest(lowest) > 0:
        check_symmetric(x)
        _check_floor(floor)
        empty = (lowest[..., 0, 0] <= 0) & (isinstance(floor, Tensor) | (values == 0).all((-2, -1)))
        if anywhere(empty):
            explain(x, empty, positive=True)
    try:
        if isinstance(floor, Tensor):
            return patch(x, low, lambda x, unit: unit * _apply(Floored(1.0), x / unit), x, floor)
        return patch(x, low, lambda x: _apply(Floored(floor), x), x)
    except MatrixError:
        check_symmetric(x)  # to give the index in the whole batch
        raise
