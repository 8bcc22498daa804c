"""Running a kernel: where it can, its tile, its warps, and its operands' layout."""

import functools
import importlib.util
import itertools
import math
import warnings
from typing import Any

import torch
from torch import Tensor

MIN_TILE, MAX_TILE = 16, 64  # the least that tl.dot takes, and the most that registers hold
_BYTES_PER_WARP = 1024  # of a tile: eight registers in each thread
_MAX_WARPS = 8  # more would leave a thread fewer than _MAX_REGISTERS
_MAX_REGISTERS = 255  # the hardware's limit. Unless told it, ptxas spills well below.
_AMPERE = (8, 0)  # the oldest generation that Triton supports


@functools.cache
def runs_on(device: torch.device) -> bool:
    """Whether Triton is installed, and can compile the kernels for this device."""
    if device.type != "cuda" or torch.version.hip or not importlib.util.find_spec("triton"):
        return False
    if torch.cuda.get_device_capability(device) < _AMPERE:
        return False
    try:
        importlib.import_module("riemspd.backends.triton.programs")
        # This builds Triton's own launcher, which takes a C compiler and Python's headers.
        importlib.import_module("triton.runtime").driver.active.get_current_target()
    except Exception as error:
        message = f"Triton cannot run here, so riemspd uses the slower torch.linalg: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return False
    return True


def packed(x: Tensor) -> Tensor:
    """The same values as a kernel reads them: in row order, with no pending negation."""
    return x.resolve_neg().contiguous()


def repeating(x: Tensor | None, batch: tuple[int, ...]) -> tuple[Tensor | None, int]:
    """An operand of a broadcast ``batch``, and after how many matrices it repeats."""
    if x is None:
        return None, 0
    own = tuple(itertools.dropwhile(lambda size: size == 1, x.shape[:-2]))
    if own == batch[len(batch) - len(own) :]:  # broadcast only in front, which needs no copy
        return packed(x), math.prod(own)
    return packed(x.expand(*batch, -1, -1)), math.prod(batch)


def _warps(name: str, entries: int, itemsize: int) -> int:
    return min(entries * itemsize // _BYTES_PER_WARP, _MAX_WARPS)


def launch(
    name: str, batch: tuple[int, ...], sides: tuple[int, ...], *operands: Any, **options: bool
) -> None:
    """Run a kernel of ``programs`` on each item of a batch. ``sides`` is (n,) or (n, m)."""
    from riemspd.backends.triton import programs  # imports Triton

    tiles = [max(MIN_TILE, 1 << (side - 1).bit_length()) for side in sides]
    warps = _warps(name, tiles[0] * tiles[-1], operands[0].element_size())
    with torch.cuda.device_of(operands[0]):
        # If the compiler fused a product into a sum across threads, each would round that sum in
        # its own way, and they could disagree on a branch. The kernels call tl.fma themselves.
        getattr(programs, name)[(math.prod(batch),)](
            *operands,
            *sides,
            *tiles,
            **options,
            num_warps=warps,
            enable_fp_fusion=False,
            maxnreg=_MAX_REGISTERS,
        )
