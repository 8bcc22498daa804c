"""Compiling a kernel of signals, and sharing the trials among threads."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from riemspd.backends.compilation import cache_on_disk, jit_enabled
from riemspd.backends.threads import run_on_threads, useful_threads


@functools.cache
def _compiled(source: Callable, dtype: np.dtype, ranks: tuple[int, ...]) -> Any:
    real, whole = numba.from_dtype(dtype), numba.intp
    triple, pair = (numba.types.UniTuple(whole, count) for count in (3, 2))
    outputs = (numba.types.Array(real, rank, "C") for rank in ranks)
    with jit_enabled():
        options = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "nogil": True}
        kernel: Any = numba.njit(**options)(source)  # type: ignore[call-overload]
        cache_on_disk(kernel, source)
        kernel.compile((real[::1], triple, whole, pair, *outputs))
    return kernel


def run_on_trials(source: Callable, x: Tensor, *shapes: tuple[int, ...]) -> list[Tensor]:
    """The outputs of ``source(samples, strides, length, (first, last trial), *outputs)``.

    x holds real signals ``(..., C, T)`` with any strides. ``shapes`` are one trial's outputs'.
    """
    *batch, n, length = x.shape
    x = x.detach().resolve_neg().reshape(-1, n, length)
    span = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    flat, count = x.as_strided((span,), (1,)).numpy(), len(x)
    outputs = [np.empty((count, *shape), flat.dtype) for shape in shapes]
    kernel = _compiled(source, flat.dtype, tuple(out.ndim for out in outputs))
    steps, threads = x.stride(), useful_threads(x.numel(), count)
    waiting = iter(range(threads))

    def work(_: int) -> None:
        for i in waiting:
            kernel(
                flat, steps, length, (count * i // threads, count * (i + 1) // threads), *outputs
            )

    run_on_threads(work, 0, threads)
    return [torch.from_numpy(out.reshape(*batch, *out.shape[1:])) for out in outputs]
