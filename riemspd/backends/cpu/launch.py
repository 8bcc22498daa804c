"""Describe tensors to a kernel, and run it."""

import functools
import math
from array import array
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from riemspd.backends.cpu import layout
from riemspd.backends.threads import Kernel, run_on_threads

_SCRATCH_BLOCKS = 5  # the most square blocks that any kernel takes
_SCRATCH_ROWS = 8  # and the most single rows
_RUNS = 32  # for each thread: enough to balance their loads, and too few to contend for


@functools.cache
def _kernel(name: str, dtype: torch.dtype) -> tuple[Any, Any]:
    from riemspd.backends.cpu.compiler import compile_kernel

    compiled = compile_kernel(name, str(dtype).removeprefix("torch."))
    return Kernel(compiled.address), compiled


def _broadcast(x: Tensor, batch: Sequence[int]) -> tuple[Tensor, int]:
    """The distinct matrices of x in ``batch``, and for how many items in a row each one serves."""
    if x.ndim == 2:
        return x, 1
    x = x.expand(*batch, -1, -1)
    varying = [i for i, size in enumerate(batch) if size > 1 and x.stride(i) > 0]
    start, stop = (varying[0], varying[-1] + 1) if varying else (0, 0)
    index = (0,) * start + (slice(None),) * (stop - start) + (0,) * (len(batch) - stop)
    return x[index], math.prod(batch[stop:])


def launch(
    name: str,
    batch: Sequence[int],
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor | None],
    option: bool = False,
) -> Tensor | None:
    """Run a kernel of ``programs`` over a batch, and return which items failed, if any did.

    Operands are ``(..., rows, columns)``, all of one dtype, and inputs broadcast to ``batch``.
    """
    assert inputs[0] is not None
    count, size = math.prod(batch), 1
    failed = inputs[0].new_zeros((*batch, 1, 1))
    table, alive = [0] * layout.HEADER, []
    for x in (*inputs, *outputs, failed):
        if x is None:
            table += [0] * layout.RECORD
            continue
        x, repeat = (x, 1) if x.shape[:-2] == batch else _broadcast(x, batch)
        rows, columns = x.shape[-2:]
        transposed = not x.is_contiguous() and x.mT.is_contiguous()
        if transposed:
            rows, columns = columns, rows
        else:
            x = x.contiguous()
        alive.append(x := x.resolve_neg())
        table += [x.data_ptr(), x.numel() // (rows * columns), repeat, rows, columns, transposed]
        size = max(size, rows, columns)

    lanes = layout.LANE_BYTES // failed.element_size()
    threads = torch.get_num_threads() if count > lanes else 1
    table[layout.RUN] = lanes * max(count // (lanes * threads * _RUNS), 1)
    each = (_SCRATCH_BLOCKS * size + _SCRATCH_ROWS) * (size + 1) * layout.LANE_BYTES
    memory = failed.new_empty(threads * each + layout.LANE_BYTES, dtype=torch.uint8)
    table[layout.SCRATCH] = memory.data_ptr() + -memory.data_ptr() % layout.LANE_BYTES
    table[layout.SCRATCH_END] = memory.data_ptr() + len(memory)
    table[layout.COUNT], table[layout.OPTION] = count, option
    job = array("q", table)
    run_on_threads(_kernel(name, failed.dtype)[0], job.buffer_info()[0], threads)
    if job[layout.DONE] < count:
        raise RuntimeError(f"The {name} kernel stopped early; its error is printed above.")
    return failed[..., 0, 0] > 0 if job[layout.FAILED] else None
