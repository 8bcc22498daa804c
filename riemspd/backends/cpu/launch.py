"""Describe tensors to a kernel, and run it.

All that follows from shapes and strides is planned once, which leaves a call little to do.
"""

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riemspd.backends.cpu import layout
from riemspd.backends.threads import Kernel, run_on_threads, useful_threads

_SCRATCH_BLOCKS = 6  # the most square blocks that any kernel takes
_SCRATCH_ROWS = 24  # and the most single rows, of at least TILE entries
_RUNS = 16  # for each thread: enough to balance their loads, and too few to contend for
_ALIGNMENT = 128  # bytes

Shape = tuple[int, ...]


@functools.cache
def _kernel(name: str, dtype: torch.dtype, lane_bytes: int) -> tuple[Any, Any]:
    from riemspd.backends.cpu.compiler import compile_kernel

    compiled = compile_kernel(name, str(dtype).removeprefix("torch."), lane_bytes)
    return Kernel(compiled.address), compiled


class _Plan(NamedTuple):
    kernel: Any
    job: Any  # the table, but for its addresses
    inputs: list[tuple[int, int, tuple[Shape, Shape] | None]]  # index, field, and a view to copy
    outputs: list[tuple[int, int, Shape, torch.dtype]]  # index, field, shape and dtype
    batch: Shape
    threads: int
    scratch: int


def _loops(batch: Shape, steps: Sequence[int]) -> list[tuple[int, int]]:
    """The fewest nested loops, each a count and a step, that visit an operand's matrices."""
    loops: list[tuple[int, int]] = []
    for count, step in zip(batch, steps, strict=True):
        if count > 1 and loops and loops[-1][1] == count * step:
            loops[-1] = loops[-1][0] * count, step
        elif count > 1:
            loops.append((count, step))
    # A record starts again once it has run through, so it needs no outer loop that stands still.
    return loops[1:] if len(loops) > 1 and loops[0][1] == 0 else loops


def _record(batch: Shape, shape: Shape, strides: Shape, dtype: torch.dtype) -> tuple[list, Any]:
    """An input's record, and the view to copy first if a record cannot describe it as it lies."""
    *own, rows, columns = shape
    steps = [0] * (len(batch) - len(own))
    steps += [stride if size > 1 else 0 for size, stride in zip(own, strides, strict=False)]
    by_rows = (rows == 1 or strides[-2] == columns) and (columns == 1 or strides[-1] == 1)
    transposed = not by_rows and strides[-2:] == (1, rows)
    loops, view = _loops(batch, steps), None
    if len(loops) > 2 or not (by_rows or transposed):
        varying = [i for i, step in enumerate(steps) if step] or [len(batch)]
        start, stop = varying[0], varying[-1] + 1
        view = (*batch[start:stop], rows, columns), (*steps[start:stop], *strides[-2:])
        loops = [(math.prod(batch[start:stop]), rows * columns), (math.prod(batch[stop:]), 0)]
        loops, transposed = _loops(*zip(*loops, strict=True)), False
    (outer, outer_step), (inner, inner_step) = [(1, 0), (1, 0), *loops][-2:]
    item, sides = dtype.itemsize, (columns, rows) if transposed else (rows, columns)
    steps = [outer, outer_step * item, inner, inner_step * item]
    return [0, *steps, rows * columns * item, *sides, transposed], view


@functools.lru_cache(maxsize=1024)
def _plan(name: str, inputs: tuple, outputs: tuple, option: int, most_threads: int) -> _Plan:
    from riemspd.backends.cpu.host import lane_bytes

    dtype = inputs[0][2]
    batch = np.broadcast_shapes(*(x[0][:-2] for x in inputs if x))
    count, table, reads, writes = math.prod(batch), [0] * layout.HEADER, [], []
    for i, x in enumerate(inputs):
        record, view = _record(batch, *x) if x else ([0] * layout.RECORD, None)
        reads += [(i, len(table) + layout.ADDRESS, view)] if x else []
        table += record
    for i, shape in enumerate(outputs):
        if shape:
            kind = dtype if len(shape) == 2 else dtype.to_real()
            writes.append((i, len(table) + layout.ADDRESS, batch + shape, kind))
            step = math.prod(shape) * kind.itemsize
            table += [0, 1, 0, count, step, step, *(1, *shape)[-2:], False]
        else:
            table += [0] * layout.RECORD

    matrices = [x[0][-2:] for x in inputs if x] + [shape for shape in outputs if shape]
    size = max(map(max, matrices))
    lanes = lane_bytes(size) // dtype.to_real().itemsize
    threads = useful_threads(count * sum(map(math.prod, matrices)), math.ceil(count / lanes))
    table[layout.RUN] = lanes * max(count // (lanes * threads * _RUNS), 1)
    table[layout.COUNT], table[layout.OPTION] = count, option
    entries = (_SCRATCH_BLOCKS * size + _SCRATCH_ROWS) * max(size + 1, layout.TILE)
    scratch = threads * entries * lanes * dtype.itemsize + _ALIGNMENT
    job = (ctypes.c_int64 * len(table))(*table)
    kernel = _kernel(name, dtype, lane_bytes(size))[0]
    return _Plan(kernel, job, reads, writes, batch, threads, scratch)


def launch(
    name: str,
    inputs: tuple[Tensor | None, ...],
    outputs: tuple[Shape | None, ...],
    option: int = 0,
    status: bool = True,
) -> list[Any]:
    """Run a kernel of ``programs``. Return its outputs, and with ``status`` which items failed.

    The inputs are ``(..., rows, columns)`` and broadcast. An output is given by the shape of one
    item: ``(rows, columns)`` in the first input's dtype, or ``(n,)`` of real numbers. None stands
    for an operand that is left out.
    """
    # Resolving torch's lazy signs may change strides, so it comes first.
    tensors: list[Any] = [
        x if x is None or not (x.is_conj() or x.is_neg()) else x.resolve_conj().resolve_neg()
        for x in inputs
    ]
    layouts = tuple([None if x is None else (x.shape, x.stride(), x.dtype) for x in tensors])
    plan = _plan(name, layouts, outputs, option, torch.get_num_threads())
    job, new_empty = type(plan.job).from_buffer_copy(plan.job), tensors[0].new_empty
    for i, field, view in plan.inputs:
        if view:
            tensors[i] = tensors[i].as_strided(*view).contiguous()
        job[field] = tensors[i].data_ptr()
    results: list[Any] = [None] * (len(outputs) + 1)
    for i, field, shape, dtype in plan.outputs:
        results[i] = new_empty(shape, dtype=dtype)
        job[field] = results[i].data_ptr()
    if status:
        results[-1] = new_empty(plan.batch, dtype=torch.bool)
        job[layout.STATUS] = results[-1].data_ptr()

    scratch = np.empty(plan.scratch, np.uint8)  # NumPy asks for huge pages, and torch does not
    start = ctypes.addressof(ctypes.c_char.from_buffer(scratch.data))
    job[layout.SCRATCH] = start + -start % _ALIGNMENT
    job[layout.SCRATCH_END] = start + plan.scratch
    memory = job, scratch, tensors, results
    run_on_threads(plan.kernel, ctypes.addressof(job), plan.threads, memory)
    if job[layout.DONE] < job[layout.COUNT]:
        raise RuntimeError(f"The {name} kernel stopped early; its error is printed above.")
    return results
