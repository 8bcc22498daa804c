"""Fill a table of distances block by block, in bounded memory."""

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from riemspd import _torch, linalg

BLOCK_ENTRIES = 2**22  # of the largest temporary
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


def _blocks(height: int, width: int, pairs: int) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of blocks with at most so many pairs. An empty table has one too."""
    columns = max(1, min(width, pairs))
    rows = max(1, pairs // columns)
    for i in range(0, max(height, 1), rows):
        for j in range(0, max(width, 1), columns):
            yield slice(i, min(i + rows, height)), slice(j, min(j + columns, width))


def cdist(dist: Distance, x: Tensor, y: Tensor | None) -> Tensor:
    """``dist`` of every pair from ``(..., P, n, p)`` and ``(..., R, n, p)``, or x and itself."""
    other = x if y is None else y
    *batch, height, width = shape = check_table_fits(x, other)
    pairs = BLOCK_ENTRIES // max(1, x.shape[-2] * x.shape[-1] * math.prod(batch))
    # Keeping what every pair needs for its gradient would take n² times the table.
    if height * width > 2 * pairs and linalg.differentiable(x, other) and not _torch.transformed():
        dist = functools.partial(checkpoint, dist, use_reentrant=False)
    if y is None and height > 2:
        return _symmetric_cdist(dist, x, shape, pairs)

    table = None
    for rows, columns in _blocks(height, width, pairs):
        part = dist(_column(x, rows), _row(other, columns))
        table = part.new_zeros(shape) if table is None else table
        table[..., rows, columns] = part
    assert table is not None
    return table if y is not None else table.triu(1) + table.triu(1).mT


def _column(x: Tensor, items: slice) -> Tensor:
    return linalg.rearranged(x, lambda t: t[..., items, None, :, :])


def _row(x: Tensor, items: slice) -> Tensor:
    return linalg.rearranged(x, lambda t: t[..., None, items, :, :])


def _windows(x: Tensor, start: int, count: int, length: int) -> Tensor:
    """Matrix ``start + i + j`` of x at position ij, for so many i and j, without a copy."""

    def windows(t: Tensor) -> Tensor:
        t = t[..., start : start + count + length - 1, :, :]
        if not _torch.transformed():
            return t.unfold(-3, length, 1).movedim(-1, -3)
        return torch.stack([t[..., i : i + length, :, :] for i in range(count)], -4)

    return linalg.rearranged(x, windows)


def _symmetric_cdist(dist: Distance, x: Tensor, shape: tuple[int, ...], pairs: int) -> Tensor:
    """Each pair once: with the points on a ring, each meets the half of them that follow it."""
    count, table = shape[-1], None
    ring = linalg.rearranged(x, lambda t: torch.cat([t, t[..., : count // 2, :, :]], -3))
    blocks = list(_blocks(count, (count - 1) // 2, pairs))
    if count % 2 == 0:  # opposite points would meet twice
        last = slice(count // 2 - 1, count // 2)
        blocks += [(rows, last) for rows, _ in _blocks(count // 2, 1, pairs)]
    steps = torch.arange(count, device=x.device)
    for rows, columns in blocks:
        height, width = rows.stop - rows.start, columns.stop - columns.start
        part = dist(_column(x, rows), _windows(ring, rows.start + columns.start + 1, height, width))
        table = part.new_zeros(shape) if table is None else table
        i = steps[rows, None]
        j = (i + steps[columns] + 1) % count
        table[..., i, j] = table[..., j, i] = part
    assert table is not None
    return table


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
    table = _rough_table(a, b, y is None)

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


def _rough_table(a: Tensor, b: Tensor, symmetric: bool) -> Tensor:
    """(|a|² + |b|² - 2ab)^½ for two stacks of vectors, or infinity where that loses digits."""
    centre = linalg.widest(a.detach().mean(-2, keepdim=True).nan_to_num())

    def centred(v: Tensor) -> tuple[Tensor, Tensor]:
        v = v - centre
        return v, v.square().sum(-1, keepdim=True)

    a0, a2 = centred(a)
    b0, b2 = (a0, a2) if symmetric else centred(b)
    left = torch.cat([-2 * a0, a2, torch.ones_like(a2)], -1)
    right = torch.cat([b0, torch.ones_like(b2), b2], -1).mT
    # Below the first term the sum cancels, below the second the vectors' rounding shows, and below
    # the third squares underflow. Such a pair's vectors are about equally long, so one of them can
    # speak for both.
    wide = torch.finfo(centre.dtype)
    size = torch.linalg.vector_norm(a.detach(), dim=-1, keepdim=True, dtype=centre.dtype)
    limit = a2.detach() * (2**-8 * wide.eps / torch.finfo(a.dtype).eps) + (RESOLVED * size).square()
    limit = limit + wide.tiny / wide.eps

    *batch, height, width = shape = check_table_fits(a[..., None], b[..., None])
    table, pairs = None, BLOCK_ENTRIES // (16 * max(1, math.prod(batch)))
    for rows, columns in _blocks(height, width, pairs):
        if symmetric and columns.start <= rows.start:
            columns = slice(min(rows.start, columns.stop), columns.stop)
        squares = left[..., rows, :] @ right[..., columns]
        part = squares.masked_fill_(squares <= limit[..., rows, :], math.inf).sqrt_().to(a.dtype)
        if symmetric:
            part = part.triu(1 + rows.start - columns.start)
        table = part.new_zeros(shape) if table is None else table
        table[..., rows, columns] += part
        if symmetric:
            table[..., columns, rows] += part.mT
    assert table is not None
    return table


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
