"""The way into ``backends.small``, for calls on a few real matrices that need no derivative."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riemspd import _torch, checks
from riemspd.backends import table
from riemspd.backends.small.backend import EPSILON, MAX_COUNT, matrices, paired, stacked
from riemspd.backends.small.matrix import MAX_SIZE, Unsure
from riemspd.linalg.memory import memory_of

_REAL = (torch.float32, torch.float64)


def on_few(formula: Callable[..., Any], *inputs: Any) -> Any:
    """``formula`` of each item's matrices as a tensor or a tuple of them, or else None.

    None leaves the call to the general code, which also finds what is wrong with bad input.
    """
    if not _torch.plain_eager() or table.forced is not None or checks.deferring():
        return None
    operands, batches, kind = [], [], None
    for x in inputs:
        memory = None
        if type(x) is not np.ndarray:
            if not (isinstance(x, Tensor) and x.is_cpu and x.dtype in _REAL):
                return None
            if (x.requires_grad and torch.is_grad_enabled()) or not _torch.in_memory(x):
                return None
            memory = memory_of(x) if x.__dict__ else None
            x = x.numpy(force=x.requires_grad or x.is_neg())
        shape = x.shape
        if kind is None:
            kind = n, dtype = shape and shape[-1], x.dtype
            if dtype not in EPSILON or not shape or n > MAX_SIZE:
                return None
        if shape[-2:] != (n, n) or x.dtype != dtype or not 0 < x.size <= MAX_COUNT * n * n:
            return None
        if memory is not None and memory.matrices is None:
            memory.matrices = matrices(x)
        operands.append(matrices(x) if memory is None else memory.matrices)
        batches.append(shape[:-2])
    try:
        batch = batches[0]
        if batches.count(batch) == len(batches):
            results = list(map(formula, *operands))
        else:
            batch, items = paired(batches, operands)
            if len(items) > MAX_COUNT:
                return None
            results = [formula(*item) for item in items]
    except Unsure:
        return None
    if type(results[0]) is tuple:
        return [stacked(parts, batch, dtype) for parts in zip(*results, strict=True)]
    return stacked(results, batch, dtype)
