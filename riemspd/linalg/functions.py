"""Functions of symmetric and Hermitian matrices: f(U diag(λ) Uᴴ) = U diag(f(λ)) Uᴴ."""

from __future__ import annotations  # torch 2.9 cannot trace those of inner functions

import math
from collections.abc import Callable

import torch
from torch import Tensor

from riemspd import checks
from riemspd.backends import primitives
from riemspd.backends.entries import magnitude
from riemspd.backends.shapes import batch_shape
from riemspd.backends.small.matrix import Matrix, symmetric
from riemspd.backends.tolerances import safe_floor
from riemspd.linalg.calculus.graphs import opaque
from riemspd.linalg.calculus.scalar import Exp, Floored, Log, Power, Scalar
from riemspd.linalg.decompositions.spectrum import Spectrum, decompose
from riemspd.linalg.entries import mean_eigenvalue
from riemspd.linalg.errors import check_square, check_symmetric, first_fault, refuse_matrices
from riemspd.linalg.few import on_few
from riemspd.linalg.tensors import TensorLike, as_tensor, extent, replace_where


def _apply(function: Scalar, x: TensorLike, formula: Callable | None = None) -> Tensor:
    """f(X), which for one matrix or a few is ``formula`` of each."""
    found = on_few(lambda matrix: symmetric(formula(matrix)), x) if formula is not None else None
    return _apply_checked(function, x) if found is None else found


def _power(x: TensorLike, p: float) -> Tensor:
    return _apply(Power(p), x, lambda matrix: matrix.power(p))


@checks.checked
def _apply_checked(function: Scalar, x: TensorLike) -> Tensor:
    return decompose(as_tensor(x), function.positive).apply(function)


def _check_finite(number: float, name: str) -> None:
    if not -math.inf < number < math.inf:
        raise ValueError(f"{name} must be finite, got {number}.")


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
        return _apply(Log(), x, Matrix.log)
    _check_finite(floor, "floor")
    return _apply(Floored(float(floor), Log()), x, lambda matrix: matrix.floored(floor).log())


def expm(x: TensorLike) -> Tensor:
    """The exponential of symmetric matrices, ``(..., n, n)``.

    >>> expm([[0.0, 0.0], [0.0, 0.0]]).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return _apply(Exp(), x, Matrix.exp)


def powm(x: TensorLike, p: Tensor | float) -> Tensor:
    """Xᵖ for positive definite matrices, ``(..., n, n)``, and a real exponent.

    ``p`` is a number, or a tensor that broadcasts against the batch and may be learned.

    >>> powm([[2.0, 0.0], [0.0, 4.0]], -1).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    if isinstance(p, Tensor):
        return _learned_power(as_tensor(x), p)
    _check_finite(p, "p")
    return _power(x, float(p))


@checks.checked
def _learned_power(x: Tensor, p: Tensor) -> Tensor:
    """exp(p log X), from one decomposition."""
    logarithm, logs, vectors = decompose(x, positive=True).map(Log())
    p = p.to(logs).reshape(*p.shape[: -2 if p.shape[-2:] == (1, 1) else None], 1)
    checks.refuse(~p.isfinite(), "p must be finite, but contains NaN or infinity.")
    return Spectrum(logarithm * p[..., None], logs * p.detach(), vectors).apply(Exp())


def sqrtm(x: TensorLike) -> Tensor:
    """The positive definite square root of positive definite matrices, ``(..., n, n)``.

    >>> sqrtm([[4.0, 0.0], [0.0, 9.0]]).tolist()
    [[2.0, 0.0], [0.0, 3.0]]
    """
    return _power(x, 0.5)


def invsqrtm(x: TensorLike) -> Tensor:
    """The inverse square root of positive definite matrices, ``(..., n, n)``.

    >>> invsqrtm([[4.0, 0.0], [0.0, 16.0]]).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    return _power(x, -0.5)


@checks.checked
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
        _check_finite(floor, "floor")
        if on_few(lambda matrix: matrix.margin(floor), x.detach()) is not None:
            return x
        (low,) = _needs_raising(x, floor=float(floor))
        inputs: tuple[Tensor, ...] = (x,)
    else:
        floor = floor.to(x.device, x.real.dtype)
        floor = floor if floor.ndim > 1 else floor.reshape(1, 1)
        if floor.shape[:-2] != x.shape[:-2]:
            x = x.expand(*batch_shape(x, floor), -1, -1)
        (low,), inputs = _needs_raising(x, floor), (x, floor)
    if not checks.maybe(low):
        return x

    def raised(x: Tensor, unit: Tensor | None = None) -> Tensor:
        if unit is None:
            return _apply(Floored(float(floor)), x)
        # Any positive unit serves where the floor is not, since the safe floor then takes over.
        unit = torch.where(unit > 0, unit, magnitude(x) * torch.finfo(x.dtype).eps)
        return unit * _apply(Floored(1.0), x / unit)

    with checks.explaining(lambda error: first_fault(x, positive=False) or error):
        return replace_where(x, low, raised, *inputs)


@opaque
def _needs_raising(x: Tensor, *floors: Tensor, floor: float = 0.0) -> tuple[Tensor]:
    """Which matrices may have an eigenvalue below the floor, or below what rounding resolves."""
    n, values = x.shape[-1], x.detach()
    lowest = mean_eigenvalue(values).abs() * (n * safe_floor(n, torch.finfo(x.dtype).eps))
    lowest = lowest.clamp(min=floors[0].detach() if floors else floor)
    low = primitives.below(values, lowest)
    if checks.maybe(low) and (floors or floor <= 0):
        least, most = extent(lowest)
        if not 0 < least <= most < math.inf:
            check_symmetric(x)
            for given in floors:
                checks.refuse(~given.isfinite(), "floor must be finite, but has NaN or infinity.")
            empty = (lowest <= 0) & (bool(floors) | (magnitude(values) == 0))
            refuse_matrices(x, empty[..., 0, 0], positive=True)
    return (low,)
