"""Fill a table of distances block by block, in bounded memory."""

from __future__ import annotations  # torch 2.9 cannot trace those of inner functions

import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from riemspd import _torch, checks, linalg

BLOCK_ENTRIES = 2**22  # of the largest temporary
STRIP_PAIRS = 2**17  # of a table of Euclidean distances, so that a strip stays in cache
RESOLVED = 2**-8  # the share of their length below which the rounding of two vectors shows

Distance = Callable[[Tensor, Tensor], Tensor]


def check_table_fits(x: Tensor, y: Tensor) -> tuple[int, ...]:
    """The shape of the table of all distances, if the device has the memory for it."""
    batch = x.shape[:-3]
    batch = batch if batch == y.shape[:-3] else torch.broadcast_shapes(batch, y.shape[:-3])
    shape = (*batch, x.shape[-3], y.shape[-3])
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

    It reads back which pairs that leaves in doubt.
    """
    other = x if y is None else y
    *batch, height, width = shape = check_table_fits(x, other)
    a = embed(x)
    b = a if y is None else embed(y)
    left, right, limit = _expanded(a, b)

    def gather(source: Tensor, index: Sequence[Tensor]) -> Tensor:
        return linalg.rearranged(source, lambda t: t.expand(*batch, *t.shape[-3:])[*index])

    def one_by_one(pairs: Tensor) -> Tensor:
        *lead, i, j = pairs
        start = linalg.widest(gather(a[..., None], (*lead, i)))
        found = linalg.frobenius(start - gather(b[..., None], (*lead, j)))
        close = _positions(found <= RESOLVED * linalg.frobenius(start.detach()))[0]
        if not len(close):
            return found.to(a.dtype)
        *lead, i, j = pairs[:, close]
        first, second = gather(x, (*lead, i)), gather(other, (*lead, j))
        if not checks.maybe(first != second):  # copies, whose vectors may differ by rounding
            return found.to(a.dtype).index_fill(0, close, 0)
        return found.to(a.dtype).index_put((close,), dist(first, second))

    table = left.new_empty(shape, dtype=a.dtype)
    strip = max(1, STRIP_PAIRS // max(1, width * math.prod(batch)))
    for top in range(0, max(height, 1), strip):
        rows, first = slice(top, top + strip), top if y is None else 0
        squares = left[..., rows, :] @ right[..., first:]
        doubtful = (squares > limit[..., rows, :]).logical_not_()
        if linalg.differentiable(squares):
            squares = squares.masked_fill(doubtful, 1)
        part = squares.sqrt_()
        table[..., rows, first:] = part
        if y is None:
            corner = part[..., :strip].triu(1)
            table[..., rows, rows] = corner + corner.mT
            table[..., top + strip :, rows] = part[..., strip:].mT
            doubtful = doubtful.clone() if linalg.differentiable(squares) else doubtful
            doubtful[..., :strip].triu_(1)
        pairs = _positions(doubtful)
        if pairs.shape[1]:
            pairs[-2] += top
            pairs[-1] += first
            for some in pairs.split(max(1, BLOCK_ENTRIES // x.shape[-1] ** 2), dim=1):
                *lead, i, j = some
                table[*lead, i, j] = found = one_by_one(some)
                if y is None:
                    table[*lead, j, i] = found
    return table


def _positions(mask: Tensor) -> Tensor:
    """Where a mask is true, as one row for each dimension."""
    if not checks.can_look(mask):
        return mask.nonzero().T
    flat = np.flatnonzero(mask.numpy())  # ten times as fast as torch on a sparse mask
    return torch.from_numpy(np.stack(np.unravel_index(flat, mask.shape)))


def _expanded(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Two factors of the table |a|² + |b|² - 2ab, and for each row where it has lost digits."""
    centre = linalg.widest(a.detach().mean(-2, keepdim=True).nan_to_num())

    def centred(v: Tensor) -> tuple[Tensor, Tensor]:
        v = v - centre
        square = torch.linalg.vecdot(v, v)[..., None]
        return v, square + square.detach() * 0  # NaN if it overflows, which leaves a pair in doubt

    a0, a2 = centred(a)
    b0, b2 = (a0, a2) if b is a else centred(b)
    left = torch.cat([-2 * a0, a2, torch.ones_like(a2)], -1)
    right = torch.cat([b0, torch.ones_like(b2), b2], -1).mT
    # Below the first term the sum cancels, below the second the vectors' rounding shows, and below
    # the third squares underflow. Such a pair's vectors are about equally long, so one of them can
    # speak for both.
    wide = torch.finfo(centre.dtype)
    size = torch.linalg.vector_norm(a.detach(), dim=-1, keepdim=True, dtype=centre.dtype)
    limit = a2.detach() * (2**-8 * wide.eps / torch.finfo(a.dtype).eps) + (RESOLVED * size).square()
    return left, right, limit + wide.tiny / wide.eps
