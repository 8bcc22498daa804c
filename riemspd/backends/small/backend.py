"""The decompositions of one matrix or a few, for the general code."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd import _torch
from riemspd.backends import plain
from riemspd.backends.small.matrix import MAX_SIZE, Matrix, Unsure, require

# Beyond so many matrices, a loop in Python loses: to the general code, and to one LAPACK call.
MAX_COUNT, _WORTHWHILE = 7, 4
_ONE_THREAD = 48  # NumPy wakes threads of its own for larger products
EPSILON = {np.dtype(kind): float(np.finfo(kind).eps) for kind in (np.float32, np.float64)}


def accepts(primitive: str, *tensors: Tensor) -> bool:
    x = tensors[0]
    real = x.dtype in (torch.float32, torch.float64)
    alike = len(tensors) == 1 or all(y.dtype is x.dtype and y.is_cpu for y in tensors[1:])
    return real and alike and x.is_cpu and _torch.has_storage(x)


def prefers(primitive: str, *tensors: Tensor) -> bool:
    n = tensors[0].shape[-2]
    return n <= MAX_SIZE and all(0 < x.numel() <= _WORTHWHILE * n * n for x in tensors)


def matrices(x: NDArray) -> list[Matrix]:
    """Each matrix of a float32 or float64 array."""
    eps, x = EPSILON[x.dtype], np.ascontiguousarray(x, np.float64)
    if x.ndim == 2:
        return [Matrix(x, eps)]
    if x.ndim > 3:
        x = x.reshape(-1, *x.shape[-2:])
    return [Matrix(x[i], eps) for i in range(len(x))]


def stacked(parts: Any, batch: tuple[int, ...], dtype: np.dtype) -> Tensor:
    """A tensor with memory of its own, from a result for each matrix."""
    array = np.array(parts if batch else parts[0], dtype, order="C")
    return torch.from_numpy(array.reshape(batch + array.shape[1:]) if len(batch) > 1 else array)


def _or_plain(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def attempt(x: Tensor, *others: Any) -> Any:
        try:
            return function(x.numpy(force=True), *others)
        except Unsure:
            return getattr(plain, function.__name__)(x, *others)

    return attempt


def _sound(x: NDArray) -> Tensor:
    return torch.from_numpy(np.zeros(x.shape[:-2], bool))


@_or_plain
def faulty(x: NDArray) -> Tensor:
    for matrix in matrices(x):
        matrix.entries()
    return _sound(x)


@_or_plain
def eigh(x: NDArray, vectors: bool, sort: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    values, rows = zip(*[matrix.spectrum(vectors) for matrix in matrices(x)], strict=True)
    basis = stacked(rows, x.shape[:-2], x.dtype).mT if vectors else None
    return stacked(values, x.shape[:-2], x.dtype), basis, _sound(x)


@_or_plain
def cholesky(x: NDArray, inverse: bool) -> tuple[Tensor, Tensor]:
    factors = [matrix.whitener() if inverse else matrix.factor() for matrix in matrices(x)]
    return stacked(factors, x.shape[:-2], x.dtype), _sound(x)


@_or_plain
def pencil(
    x: NDArray, y: Tensor, vectors: bool, *factors: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor]:
    batch, pairs = paired(
        [x.shape[:-2], y.shape[:-2]], [matrices(x), matrices(y.numpy(force=True))]
    )
    logs, rows = zip(*[a.relative_logs(b, vectors) for a, b in pairs], strict=True)
    basis = stacked(rows, batch, x.dtype).mT if vectors else None
    return stacked(logs, batch, x.dtype), basis, torch.from_numpy(np.zeros(batch, bool))


@_or_plain
def congruence(w: NDArray, x: Tensor, check: bool = False) -> tuple[Tensor, Tensor | None]:
    entries = x.numpy(force=True)
    require(max(w.shape[-2:]) <= _ONE_THREAD)
    for matrix in matrices(entries) if check else ():
        matrix.entries()
    with np.errstate(all="ignore"):
        half = w.swapaxes(-1, -2) @ entries @ w / 2
        out = half + half.swapaxes(-1, -2)
    return torch.from_numpy(out), _sound(out) if check else None


def paired(batches: list[tuple], operands: list[list[Matrix]]) -> tuple[tuple[int, ...], list]:
    """The broadcast batch shape, and the operands of each of its items."""
    batch, indices = _broadcast(*batches)
    return batch, [
        [operand[i] for operand, i in zip(operands, row, strict=True)] for row in indices
    ]


@functools.lru_cache(maxsize=256)
def _broadcast(*batches: tuple[int, ...]) -> tuple[tuple[int, ...], list[list[int]]]:
    try:
        grids = np.broadcast_arrays(*(np.arange(np.prod(b, dtype=int)).reshape(b) for b in batches))
    except ValueError:
        raise Unsure from None
    return grids[0].shape, np.stack(grids, -1).reshape(-1, len(grids)).tolist()
