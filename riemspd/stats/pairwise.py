"""Fill a table of distances block by block, in bounded memory."""

import math
import os
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from riemspd import _torch, linalg

BLOCK_ENTRIES = 2**22  # of the largest temporary
TRIANGLE_STRIPS = 16  # a symmetric table is cut this fine, as long as each strip is worth a call
RESOLVED = 2**-9  # the share of their length below which the rounding of two vectors shows

Distance = Callable[[Tensor, Tensor], Tensor]


def check_table_fits(x: Tensor, y: Tensor) -> tuple[int, ...]:
    """The shape of the table of all distances, if the device has the memory for it."""
    shape = (*torch.broadcast_shapes(x.shape[:-3], y.shape[:-3]), x.shape[-3], y.shape[-3])
    needed, memory = math.prod(shape) * torch.finfo(x.dtype).bits // 8, math.inf
    if _torch.traced(x):
        return shape
    if x.is_cuda:
        memory = torch.cuda.get_device_properties(x.device).total_memory
    elif x.is_cpu and hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory:
        raise MemoryError(
            f"The distances would have shape {shape} and take {needed / 1e9:,.1f} GB, but there "
            f"is {memory / 1e9:,.1f} GB of memory. Call cdist on one slice of x at a time."
        )
    return shape


def _fill(
    block: Callable[[slice, slice], Tensor],
    x: Tensor,
    y: Tensor | None,
    entries_per_pair: int,
    strip_pairs: int = 2048,
) -> Tensor:
    """The table that ``block(rows, columns)`` gives parts of. Without y, half is computed."""
    other = x if y is None else y
    *batch, height, width = shape = check_table_fits(x, other)
    pairs = max(1, BLOCK_ENTRIES // (entries_per_pair * max(1, math.prod(batch))))
    columns = max(1, min(width, pairs))
    rows = pairs // columns
    if y is None:
        rows = min(rows, max(1, height // TRIANGLE_STRIPS, strip_pairs // columns))
    # Keeping what every pair needs for its gradient would take n² times the table.
    recompute = height * width > pairs and linalg.differentiable(x, other)
    recompute = recompute and not _torch.transformed()

    table = None
    for i in range(0, max(height, 1), rows):
        for j in range(i if y is None else 0, max(width, 1), columns):
            down, across = slice(i, i + rows), slice(j, j + columns)
            if recompute:
                part = checkpoint(block, down, across, use_reentrant=False)
            else:
                part = block(down, across)
            table = part.new_zeros(shape) if table is None else table
            if y is None:
                part = part.triu(1 + i - j)
                table[..., across, down] += part.mT
            table[..., down, across] += part
    assert table is not None
    return table


def cdist(dist: Distance, x: Tensor, y: Tensor | None) -> Tensor:
    """``dist`` of every pair from ``(..., P, n, p)`` and ``(..., R, n, p)``, or x and itself."""
    other = x if y is None else y

    def block(rows: slice, columns: slice) -> Tensor:
        first = linalg.rearranged(x, lambda t: t[..., rows, None, :, :])
        return dist(first, linalg.rearranged(other, lambda t: t[..., None, columns, :, :]))

    return _fill(block, x, y, entries_per_pair=x.shape[-2] * x.shape[-1])


def chart_cdist(
    embed: Callable[[Tensor], Tensor], dist: Distance, x: Tensor, y: Tensor | None
) -> Tensor:
    """The same, where ``embed`` makes distances Euclidean: one matrix product for most pairs.

    It reads back which pairs that leaves out.
    """
    other = x if y is None else y
    batch = check_table_fits(x, other)[:-2]
    a = embed(x)
    b = a if y is None else embed(y)
    table = _rough_table(a, b, x, y)

    def gather(source: Tensor, index: Sequence[Tensor]) -> Tensor:
        return linalg.rearranged(source, lambda t: t.expand(*batch, *t.shape[-3:])[*index])

    for pairs in _left_out(table, y is None, max(1, BLOCK_ENTRIES // x.shape[-1] ** 2)):
        *lead, i, j = pairs
        start = linalg.widest(gather(a[..., None], (*lead, i)))
        found = linalg.frobenius(start - gather(b[..., None], (*lead, j)))
        (close,) = (found <= RESOLVED * linalg.frobenius(start.detach())).nonzero(as_tuple=True)
        found = found.to(table.dtype)
        if len(close):
            *outer, row, column = pairs[:, close]
            exact = dist(gather(x, (*outer, row)), gather(other, (*outer, column)))
            found = found.index_put((close,), exact)
        table[*lead, i, j] = found
        if y is None:
            table[*lead, j, i] = found
    return table


def _rough_table(a: Tensor, b: Tensor, x: Tensor, y: Tensor | None) -> Tensor:
    """(|a|² + |b|² - 2ab)^½ for the vectors of x and y, or infinity where that loses digits."""
    centre = linalg.widest(a.detach().mean(-2, keepdim=True).nan_to_num())

    def centred(v: Tensor) -> tuple[Tensor, Tensor]:
        v = v - centre
        return v, v.square().sum(-1, keepdim=True)

    a0, a2 = centred(a)
    b0, b2 = (a0, a2) if y is None else centred(b)
    left = torch.cat([-2 * a0, a2, torch.ones_like(a2)], -1)
    right = torch.cat([b0, torch.ones_like(b2), b2], -1).mT
    # Below the first term the sum cancels, below the second the vectors' rounding shows, and below
    # the third squares underflow. Such a pair's vectors are about equally long, so one of them can
    # speak for both.
    wide = torch.finfo(centre.dtype)
    size = torch.linalg.vector_norm(a.detach(), dim=-1, keepdim=True, dtype=centre.dtype)
    limit = a2.detach() * (2**-8 * wide.eps / torch.finfo(a.dtype).eps) + (RESOLVED * size).square()
    limit = limit + wide.tiny / wide.eps

    def block(rows: slice, columns: slice) -> Tensor:
        squares = left[..., rows, :] @ right[..., columns]
        return squares.masked_fill_(squares <= limit[..., rows, :], math.inf).sqrt_().to(a.dtype)

    return _fill(block, x, y, entries_per_pair=16, strip_pairs=2**16)


def _left_out(table: Tensor, symmetric: bool, size: int) -> Iterator[Tensor]:
    """The indices of the infinite entries, ``size`` at a time, as one row for each dimension."""
    height = max(1, BLOCK_ENTRIES // max(1, table[..., :1, :].numel()))
    for start in range(0, table.shape[-2], height):
        strip = table.detach()[..., start : start + height, :]
        if not strip.sum().isfinite():
            pairs = (~(strip < math.inf)).nonzero()
            pairs[:, -2] += start
            pairs = pairs[pairs[:, -2] < pairs[:, -1]] if symmetric else pairs
            yield from pairs.T.split(size, dim=1)
