"""The way into ``backends.small``, for calls on a few real matrices that need no derivative."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd import _torch, checks
from riemspd.backends import table
from riemspd.backends.small.backend import EPSILON, MAX_COUNT, matrices, paired, stacked
from riemspd.backends.small.matrix import MAX_SIZE, Matrix, Unsure, require
from riemspd.linalg.memory import memory_of
from riemspd.linalg.tensors import as_tensor

_REAL = (torch.float32, torch.float64)


def on_few(formula: Callable[..., Any], *inputs: Any) -> Any:
    """``formula`` of each item's matrices as a tensor or a pair of them, or else None.

    None leaves the call to the general code, which also finds what is wrong with bad input.
    """
    if not _torch.plain_eager() or table.forced is not None or checks.deferring():
        return None
    try:
        arrays = list(map(_array, inputs))
        shape, dtype = arrays[0].shape, arrays[0].dtype
        alike = True
        for array in arrays[1:]:
            alike = alike and array.shape == shape
            require(array.shape[-1] == shape[-1])
            if array.dtype != dtype:
                return on_few(formula, *map(_widened, arrays))
        operands = map(_matrices, inputs, arrays)
        if alike:
            batch, results = shape[:-2], list(map(formula, *operands))
        else:
            batch, items = paired([array.shape[:-2] for array in arrays], list(operands))
            require(len(items) <= MAX_COUNT)
            results = [formula(*item) for item in items]
    except Unsure:
        return None
    if type(results[0]) is tuple:
        return [stacked([result[i] for result in results], batch, dtype) for i in (0, 1)]
    return stacked(results, batch, dtype)


def _widened(x: NDArray) -> NDArray:
    """x in float64, unless a singular matrix of it would then pass for a definite one."""
    wide = x.astype(np.float64)
    if x.dtype != wide.dtype:
        require(list(map(_definite, matrices(x))) == list(map(_definite, matrices(wide))))
    return wide


def _definite(x: Matrix) -> bool:
    try:
        x.padded_factor()
    except Unsure:
        return False
    return True


def _array(x: Any) -> NDArray:
    """x as an array of a few square matrices of floats."""
    if isinstance(x, Tensor):
        if not x.is_cpu or (x.requires_grad and torch.is_grad_enabled()):
            raise Unsure
        if x.dtype not in _REAL:
            require(not x.is_complex() and x.numel() <= MAX_SIZE**2)
            x = as_tensor(x)
        try:
            x = x.numpy()
        except (RuntimeError, TypeError):  # it has no plain memory
            raise Unsure from None
    elif type(x) is not np.ndarray or x.dtype not in EPSILON:
        require(x.size <= MAX_SIZE**2 if type(x) is np.ndarray else _short_list(x))
        return _array(as_tensor(x))
    shape = x.shape
    if len(shape) < 2 or shape[-2] != shape[-1] or shape[-1] > MAX_SIZE:
        raise Unsure
    if not 0 < x.size <= MAX_COUNT * shape[-1] ** 2:
        raise Unsure
    return x


def _matrices(x: Any, array: NDArray) -> list[Matrix]:
    memory = memory_of(x) if isinstance(x, Tensor) and x.__dict__ else None
    if memory is None:
        return matrices(array)
    memory.matrices = memory.matrices or matrices(array)
    return memory.matrices


def _short_list(x: Any) -> bool:
    """Whether x is a list that may be worth converting twice: a matrix, or a few of them."""
    return isinstance(x, (list, tuple)) and len(x) <= 2 * MAX_COUNT
