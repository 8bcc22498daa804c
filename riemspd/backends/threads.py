"""Run a kernel, or torch's own decompositions, on several threads at once."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from riemspd import _torch, checks

_WORTH_SPREADING = 2**13  # entries in a batch

Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# torch's workers spin for a while after each of its operations, and would take the cores from
# a second pool. So borrow them, through the entry point that GNU, LLVM and Intel OpenMP share.
_openmp = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if _openmp is not None:
    _openmp.argtypes = [Kernel, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    _openmp.restype = None

_HOME = os.getpid()


def run_on_threads(kernel: Callable[[int], None], job: int, threads: int) -> None:
    """Call ``kernel(job)`` on each of ``threads`` threads, without the GIL, and wait for them."""
    if threads == 1:
        kernel(job)
    elif _openmp is not None and os.getpid() == _HOME:  # OpenMP's workers do not survive a fork
        # A smaller team than torch's would make OpenMP end and restart its workers.
        _openmp(kernel, job, torch.get_num_threads(), 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(kernel, [job] * threads))


def spread(function: Callable[[Tensor], Any], x: Tensor) -> Any:
    """``function(x)``, a tensor or a tuple of them, with a share of the batch on each thread.

    LAPACK takes one matrix at a time, and gains little from threads within it.
    """
    if x.ndim < 3 or x.numel() < _WORTH_SPREADING or x.requires_grad:
        return function(x)
    threads, batch = torch.get_num_threads(), x.shape[:-2]
    plain_memory = checks.can_look(x) and _torch.has_storage(x) and not _torch.transformed()
    if not (1 < threads <= batch.numel() and plain_memory):
        return function(x)
    shares = x.detach().flatten(0, -3).tensor_split(threads)
    waiting = iter(range(threads))
    results: list[Any] = [None] * threads

    def work(_: int) -> None:
        for i in waiting:
            try:
                results[i] = function(shares[i])
            except BaseException as error:  # ctypes would only print it
                results[i] = error

    run_on_threads(Kernel(work), 0, threads)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    if isinstance(results[0], Tensor):
        return torch.cat(results).unflatten(0, batch)
    return tuple(torch.cat(parts).unflatten(0, batch) for parts in zip(*results, strict=True))
