"""Run a kernel, or torch's own decompositions, on several threads at once."""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from riemspd import _torch, checks

# The entries in a batch that repay waking OpenMP's workers, and a pool of Python's.
_WORTH_OPENMP, _WORTH_A_POOL = 2**12, 2**18
_LONG = 2**20

Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def _find_openmp() -> ctypes.CDLL | None:
    """torch's OpenMP library, if it has the entry points that GNU's, LLVM's and Intel's share.

    torch's workers spin for a while after each of its operations, and would take the cores from
    a second pool. So they are borrowed.
    """
    library = ctypes.CDLL(_torch.LIBRARY)
    try:
        library.GOMP_parallel_start.argtypes = [Kernel, ctypes.c_void_p, ctypes.c_uint]
        library.GOMP_parallel_start.restype = library.GOMP_parallel_end.restype = None
        release_workers = functools.partial(library.omp_pause_resource_all, 1)
    except AttributeError:
        return None
    # A forked child would wait for ever for workers that it did not inherit.
    os.register_at_fork(before=release_workers)
    return library


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """The workers where OpenMP's cannot be borrowed. A forked process needs its own."""
    return ThreadPoolExecutor(os.cpu_count(), "riemspd")


_openmp = _find_openmp()


def useful_threads(entries: int, shares: int) -> int:
    """How many threads to run on so many ``entries``, which divide into at most ``shares``."""
    if shares < 2 or entries < (_WORTH_OPENMP if _openmp else _WORTH_A_POOL):
        return 1
    # A smaller team than torch's makes OpenMP end and restart its workers: a long job can wait.
    whole_team = _openmp and entries < _LONG
    return torch.get_num_threads() if whole_team else min(torch.get_num_threads(), shares)


def run_on_threads(work: Callable[[int], None], job: int, threads: int, memory: Any = None) -> None:
    """Call ``work(job)`` on this thread and up to ``threads - 1`` others, and wait for them.

    Each call must take shares of the job until none is left. The ``memory`` that they use stays
    alive as long as they run, even if this thread is interrupted.
    """
    if threads == 1:
        work(job)
    elif _openmp:
        # This thread's call is a plain one: a callback would swallow its KeyboardInterrupt.
        callback = work if isinstance(work, Kernel) else Kernel(work)
        start, end = _openmp.GOMP_parallel_start, _openmp.GOMP_parallel_end
        try:
            start(callback, job, threads)
            work(job)
        finally:
            end()
    else:
        submit = _pool(os.getpid()).submit
        helpers = [submit(lambda alive: work(job), memory) for _ in range(threads - 1)]
        work(job)
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def spread(function: Callable[[Tensor], Any], x: Tensor) -> Any:
    """``function(x)``, a tensor or a tuple of them, with a share of the batch on each thread.

    LAPACK takes one matrix at a time, and gains little from threads within it.
    """
    # Only within an OpenMP team does LAPACK refrain from starting threads of its own.
    if x.ndim < 3 or x.requires_grad or not _openmp:
        return function(x)
    if not (checks.can_look(x) and _torch.has_storage(x)) or _torch.transformed():
        return function(x)
    batch = x.shape[:-2]
    threads = useful_threads(x.numel() // 2, batch.numel())
    if not 1 < threads <= batch.numel():
        return function(x)
    shares = x.detach().flatten(0, -3).tensor_split(threads)
    waiting = iter(range(threads))
    results: list[Any] = [None] * threads

    def work(_: int) -> None:
        for i in waiting:
            try:
                results[i] = function(shares[i])
            except Exception as error:  # in a worker, ctypes would only print it
                results[i] = error

    run_on_threads(work, 0, threads)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return joined(results, batch)


def joined(results: list[Any], batch: tuple[int, ...]) -> Any:
    """One result for a ``batch`` from those of its pieces, each a tensor or a tuple of them."""
    if isinstance(results[0], Tensor):
        return torch.cat(results).unflatten(0, batch)
    return tuple(torch.cat(parts).unflatten(0, batch) for parts in zip(*results, strict=True))
