"""A kernel's side of a job: claiming matrices, and moving them between tensors and blocks."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from riemspd.backends.cpu import layout
from riemspd.backends.cpu.blocks import (
    CHECKED,
    address_of,
    block_at,
    jit,
    keep_apart,
    real_part,
    transpose,
)
from riemspd.backends.cpu.elementary import bits
from riemspd.backends.cpu.lanes import Format, Lanes, intrinsic
from riemspd.backends.cpu.layout import HEADER, RECORD, TILE

# A job arrives as a pointer to a Format, which is how it tells a kernel what to compute in.
Job = Any


def _field(builder: Any, job: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(job, cgutils.intp_t.as_pointer()), [index])


@intrinsic
def read(typing: Any, job: Job, index: Any) -> Any:
    return types.intp(job, types.intp), lambda c, b, s, values: b.load(_field(b, *values))


@intrinsic
def _add(typing: Any, job: Job, index: Any, amount: Any) -> Any:
    """Add to a field atomically and return its old value."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        return builder.atomic_rmw("add", _field(builder, *values[:2]), values[2], "monotonic")

    return types.intp(job, types.intp, types.intp), emit


@intrinsic
def reals(typing: Any, job: Job) -> Any:
    """The same job, as that of its real operands."""
    kind = types.CPointer(job.dtype.real)
    return kind(job), lambda c, b, s, values: b.bitcast(values[0], c.get_value_type(kind))


def _tile_side(dtype: Format) -> int:
    return min(TILE, Lanes(dtype).width)


def _constant(value: Callable[[Format], int]) -> Any:
    return intrinsic(
        lambda typing, job: (types.intp(job), lambda *_: cgutils.intp_t(value(job.dtype)))
    )


_item_bytes = _constant(lambda dtype: dtype.parts * dtype.bits // 8)
_vector_bytes = _constant(lambda dtype: dtype.vector_bytes)
_tile = _constant(_tile_side)
_width = _constant(lambda dtype: Lanes(dtype).width)  # the items in a block


@intrinsic
def _write_byte(typing: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        byte = builder.trunc(values[1], cgutils.int8_t)
        builder.store(byte, builder.inttoptr(values[0], cgutils.voidptr_t))

    return types.none(types.intp, types.intp), emit


@intrinsic
def _record(typing: Any, job: Job, operand: Any, field: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        start = builder.add(builder.mul(values[1], cgutils.intp_t(RECORD)), cgutils.intp_t(HEADER))
        return builder.load(_field(builder, values[0], builder.add(start, values[2])))

    return types.intp(job, types.intp, types.intp), emit


@intrinsic
def _move_tile(typing: Any, job: Job, sources: Any, start: Any, targets: Any, end: Any) -> Any:
    """Transpose a tile whose rows are at ``sources[i] + start``, to ``targets[i] + end``."""
    side = _tile_side(job.dtype)
    run = ir.VectorType(Lanes(job.dtype).scalar, side)
    picks = ir.VectorType(cgutils.int32_t, side)
    zipped = [i // 2 + i % 2 * side for i in range(2 * side)]
    halves = picks(zipped[:side]), picks(zipped[side:])

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        def pointers(addresses: Any, offset: Any) -> list:
            starts = cgutils.unpack_tuple(builder, addresses)[:side]
            return [builder.inttoptr(builder.add(a, offset), run.as_pointer()) for a in starts]

        runs = [builder.load(p, align=1) for p in pointers(*values[1:3])]
        for _ in range(side.bit_length() - 1):
            pairs = zip(runs[: side // 2], runs[side // 2 :], strict=True)
            runs = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        for value, pointer in zip(runs, pointers(*values[3:]), strict=True):
            builder.store(value, pointer, align=1)

    return types.none(job, sources, types.intp, targets, types.intp), emit


@intrinsic
def _move_one(typing: Any, job: Job, source: Any, target: Any) -> Any:
    pointer = Lanes(job.dtype).scalar.as_pointer()

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        value = builder.load(builder.inttoptr(values[1], pointer))
        builder.store(value, builder.inttoptr(values[2], pointer))

    return types.none(job, types.intp, types.intp), emit


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    """Ask for the cache line at an address, which need not be valid."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        read_into_l2 = map(cgutils.int32_t, (0, 2, 1))
        builder.call(prefetch, [builder.inttoptr(values[0], cgutils.voidptr_t), *read_into_l2])

    return types.none(types.intp), emit


@jit
def scratch(job: Job, rows: int, columns: int) -> Any:
    """A new block, private to the calling thread."""
    # Rows a large power of two apart would compete for the same cache sets.
    step = columns + (columns % (2 * TILE) == 0)
    size = rows * step * _width(job) * _item_bytes(job)
    address = _add(job, layout.SCRATCH, size)
    if address + size > read(job, layout.SCRATCH_END):
        raise MemoryError("A kernel asked for more scratch memory than its launcher set aside.")
    return block_at(job, address, rows, columns, step)


@jit
def block_for(job: Job, operand: int) -> Any:
    """A new block with the shape of an operand and, so that it moves whole, the same order."""
    block = scratch(job, _record(job, operand, layout.ROWS), _record(job, operand, layout.COLUMNS))
    return transpose(block) if _record(job, operand, layout.TRANSPOSED) else block


@jit
def wanted(job: Job, operand: int) -> bool:
    """Whether the caller passed this operand."""
    return _record(job, operand, layout.BYTES) > 0


@jit
def claim(job: Job) -> int:
    """The first item of a run of blocks that no thread has taken yet, or -1."""
    first = _add(job, layout.NEXT, read(job, layout.RUN))
    return first if first < read(job, layout.COUNT) else -1


@jit
def _matrix(job: Job, operand: int, item: int) -> int:
    # Lanes past the end of the batch repeat its last item, so they need no special care.
    item, inner = min(item, read(job, layout.COUNT) - 1), _record(job, operand, layout.INNER)
    address = _record(job, operand, layout.ADDRESS)
    if item >= inner:
        outer = item // inner % _record(job, operand, layout.OUTER)
        address, item = address + outer * _record(job, operand, layout.OUTER_STEP), item % inner
    return address + item * _record(job, operand, layout.INNER_STEP)


@jit
def _check_tile(job: Job, operand: int, block: Any, outer: tuple, there: int, here: int) -> None:
    start, size = _record(job, operand, layout.ADDRESS), _record(job, operand, layout.BYTES)
    item, row = _item_bytes(job), block.columns * block.column_step
    run = min(_tile(job), size // item if block.row_step == row else row)
    end = start + size
    for count, step in ((layout.OUTER, layout.OUTER_STEP), (layout.INNER, layout.INNER_STEP)):
        end += (_record(job, operand, count) - 1) * _record(job, operand, step)
    if min(outer) + there < start or max(outer) + there + run * item > end:
        raise IndexError("A tile lies outside its tensor.")
    if here < 0 or here // _vector_bytes(job) + run > block.rows * block.row_step:
        raise IndexError("A tile lies outside its block.")


@jit
def _transfer(job: Job, operand: int, first: int, block: Any, inward: bool) -> None:
    """Move real numbers: a complex entry is two of them in a row, in a tensor as in a block."""
    keep_apart()
    if _record(job, operand, layout.TRANSPOSED):
        block = transpose(block)
    item, rows, columns = _item_bytes(job), block.rows, block.columns * block.column_step
    size = _record(job, operand, layout.BYTES)
    if rows != _record(job, operand, layout.ROWS) or rows * columns * item != size:
        raise IndexError("A block does not have the layout of its operand.")
    # A block without padding is one long row.
    if block.row_step == columns:
        rows, columns = 1, rows * columns
    side = _tile(job)
    if columns < side:
        for lane in range(_width(job)):
            x, y = _matrix(job, operand, first + lane), address_of(block) + lane * item
            if CHECKED:
                _check_tile(job, operand, block, (x, x), 0, 0)
            for _ in range(columns):
                _move_one(job, x if inward else y, y if inward else x)
                x, y = x + item, y + _vector_bytes(job)
        return
    for lane in range(0, _width(job), side):
        at, s = first + lane, _vector_bytes(job)
        outer = (
            _matrix(job, operand, at), _matrix(job, operand, at + 1),
            _matrix(job, operand, at + 2), _matrix(job, operand, at + 3),
            _matrix(job, operand, at + 4), _matrix(job, operand, at + 5),
            _matrix(job, operand, at + 6), _matrix(job, operand, at + 7),
        )  # fmt: skip
        ahead, b = _matrix(job, operand, at + side), address_of(block) + lane * item
        inner = (b, b + s, b + 2 * s, b + 3 * s, b + 4 * s, b + 5 * s, b + 6 * s, b + 7 * s)
        for i in range(rows):
            for start in range(0, columns, side):
                j = min(start, columns - side)  # the last tile overlaps the one before
                there, here = (i * columns + j) * item, (i * block.row_step + j) * s
                # The processor cannot foresee these short streams, so fetch the next ones in order.
                for line in range(0, side * side * item, 64):
                    _prefetch(ahead + side * there + line)
                if CHECKED:
                    _check_tile(job, operand, block, outer, there, here)
                if inward:
                    _move_tile(job, outer, there, inner, here)
                else:
                    _move_tile(job, inner, here, outer, there)


@jit
def load(job: Job, operand: int, first: int, block: Any) -> None:
    """Fill ``block`` with an operand's matrices from item ``first`` on."""
    _transfer(reals(job), operand, first, real_part(block), True)


@jit
def changes(job: Job, operand: int, first: int) -> bool:
    """Whether an operand's matrices from ``first`` on differ from the thread's last block."""
    width, inner = _width(job), _record(job, operand, layout.INNER)
    if first % read(job, layout.RUN) == 0:
        return True
    cyclic = width % (inner * _record(job, operand, layout.OUTER)) == 0
    same_run = (first - width) // inner == (first + width - 1) // inner
    return not (cyclic or (same_run and _record(job, operand, layout.INNER_STEP) == 0))


@jit
def refresh(job: Job, operand: int, first: int, block: Any) -> None:
    """``load`` a block that the kernel leaves as it is, unless it holds these matrices already."""
    if changes(job, operand, first):
        load(job, operand, first, block)


@jit
def store(job: Job, operand: int, first: int, block: Any) -> None:
    """Write ``block`` to an operand's matrices from item ``first`` on, if they are wanted."""
    if wanted(job, operand):
        _transfer(reals(job), operand, first, real_part(block), False)


@jit
def finish(job: Job, first: int, sound: Any) -> int:
    """Flag the items that are not ``sound``, and return the first item of the next block."""
    failed, stop = bits(~sound), min(first + _width(job), read(job, layout.COUNT))
    for item in range(first, stop if read(job, layout.STATUS) else 0):
        _write_byte(read(job, layout.STATUS) + item, failed >> (item - first) & 1)
    if stop % read(job, layout.RUN) and stop < read(job, layout.COUNT):
        return stop
    _add(job, layout.DONE, read(job, layout.RUN))
    return claim(job)
