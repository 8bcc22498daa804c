"""A numba matrix whose entries are lanes: one block of the batch, laid out ``[i, j, lane]``.

An index is an integer, or a strip of a few in a row, which gives a tile of entries. A strip that
runs past its stop repeats its last index, so loops need no remainders.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

from riemspd.backends.cpu import lanes
from riemspd.backends.cpu.host import strip_lengths
from riemspd.backends.cpu.lanes import Format, Lanes, intrinsic


class _Routine(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        # numba would compile it again for each constant that it is called with.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


def jit(function: Callable) -> Any:
    """Decorate a function that only kernels call: it compiles once a format, with no wrappers."""
    options = dict.fromkeys(("nopython", "no_cpython_wrapper", "no_cfunc_wrapper"), True)
    return _Routine(function, targetoptions={**options, "error_model": "numpy"})


CHECKED = bool(numba.config.BOUNDSCHECK)  # type: ignore[attr-defined]

_FIELDS = ("data", "rows", "columns", "row_step", "column_step")  # steps count vectors


class Block(types.Type):
    """The numba type of a strided view: ``a[i, j]``, or ``v[j]`` for the first row."""

    def __init__(self, dtype: Format, conjugate: bool = False) -> None:
        self.dtype, self.conjugate = dtype, conjugate and dtype.parts == 2
        super().__init__(f"Block({dtype}{', conjugate' * self.conjugate})")


@register_model(Block)
class _BlockModel(models.StructModel):
    def __init__(self, manager: Any, block: Block) -> None:
        data = types.CPointer(Lanes(block.dtype.real))
        sizes = [(name, types.intp) for name in _FIELDS[1:]]
        super().__init__(manager, block, [("data", data), *sizes])


for _name in _FIELDS[1:]:
    make_attribute_wrapper(Block, _name, _name)


class _Strip(types.Type):
    def __init__(self, tile: tuple[int, int]) -> None:
        self.tile = tile
        super().__init__(f"Strip({tile[0]}x{tile[1]})")


@register_model(_Strip)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, strip: _Strip) -> None:
        super().__init__(manager, strip, ir.ArrayType(cgutils.intp_t, max(strip.tile)))


def _strips(name: str) -> Any:
    """``name(block, start, stop)``, and the constant ``block.name``, which is its length."""

    @intrinsic
    def strip(typing: Any, block: Block, start: Any, stop: Any) -> Any:
        length = strip_lengths(block.dtype.vector_bytes)[name]

        def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
            first, last = values[1], builder.sub(values[2], cgutils.intp_t(1))
            later = [builder.add(first, cgutils.intp_t(k)) for k in range(1, length)]
            clamped = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in later]
            return cgutils.pack_array(builder, [first, *clamped])

        kind = _Strip((1, length) if name == "wide" else (length, 1))
        return kind(block, types.intp, types.intp), emit

    @lower_getattr(Block, name)
    def constant(context: Any, builder: Any, block: Block, value: Any) -> Any:
        return cgutils.intp_t(strip_lengths(block.dtype.vector_bytes)[name])

    return strip


# The first two run down a tile and the last across it, whichever index of a block they stand for.
tall, short, wide = _strips("tall"), _strips("short"), _strips("wide")


@infer_getattr
class _StripLengths(AttributeTemplate):
    key = Block

    def generic_resolve(self, block: Block, name: str) -> Any:  # type: ignore[override]
        return types.intp if name in strip_lengths(block.dtype.vector_bytes) else None


def _entries(block: Block, index: Any) -> Lanes:
    indices: Any = index if isinstance(index, types.BaseTuple) else [index]
    return lanes.common(*(Lanes(block.dtype, getattr(i, "tile", (1, 1))) for i in indices))


def _pointers(context: Any, builder: Any, signature: Any, values: tuple) -> lanes.Registers:
    kind, index = signature.args[:2]
    block = cgutils.create_struct_proxy(kind)(context, builder, value=values[0])

    def offsets(value: Any, index: types.Type, size: Any, step: Any) -> lanes.Registers:
        positions = cgutils.unpack_tuple(builder, value) if isinstance(index, _Strip) else [value]
        for position in positions if CHECKED else ():
            cgutils.do_boundscheck(context, builder, position, size)
        shape = (1, *getattr(index, "tile", (1, 1)))
        return lanes.registers_of([builder.mul(position, step) for position in positions], shape)

    if isinstance(index, types.BaseTuple):
        (i, j), (row, column) = cgutils.unpack_tuple(builder, values[1]), signature.args[1]
    else:
        (i, j), (row, column) = (cgutils.intp_t(0), values[1]), (types.intp, index)
    parts = kind.dtype.parts
    return lanes.each(
        lambda i, j, k: builder.gep(block.data, [builder.add(builder.add(i, j), k)], inbounds=True),
        offsets(i, row, block.rows, block.row_step),
        offsets(j, column, block.columns, block.column_step),
        lanes.registers_of([cgutils.intp_t(k) for k in range(parts)], (parts, 1, 1)),
    )


@type_callable(operator.getitem)
def _type_get(context: Any) -> Any:
    return lambda block, index: _entries(block, index) if isinstance(block, Block) else None


@type_callable(operator.setitem)
def _type_set(context: Any) -> Any:
    def typer(block: Any, index: Any, value: Any) -> Any:
        return types.none if isinstance(block, Block) and not block.conjugate else None

    return typer


@lower_builtin(operator.getitem, Block, types.Any)
def _get(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
    registers = lanes.each(builder.load, _pointers(context, builder, signature, values))
    if signature.args[0].conjugate:
        registers = lanes.conjugated(builder, registers)
    return signature.return_type.pack(builder, registers)


@lower_builtin(operator.setitem, Block, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
    pointers = _pointers(context, builder, signature, values)
    registers = lanes.operand(context, builder, values[2], signature.args[2], signature.args[0])
    assert len(registers) <= len(pointers), "a real block cannot hold a complex number"
    lanes.each(builder.store, lanes.padded(registers, len(pointers)), pointers)
    return context.get_dummy_value()


@intrinsic
def block_at(typing: Any, like: Any, address: Any, rows: Any, columns: Any, step: Any) -> Any:
    """The block at ``address``, in the dtype of ``like``, with rows ``step`` entries apart."""
    block = Block(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        data = builder.inttoptr(values[1], Lanes(like.dtype).vector.as_pointer())
        parts = cgutils.intp_t(like.dtype.parts)
        fields = [data, *values[2:4], builder.mul(values[4], parts), parts]
        return cgutils.make_anonymous_struct(builder, fields, context.get_value_type(block))

    return block(like, *[types.intp] * 4), emit


@intrinsic
def address_of(typing: Any, block: Block) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        return builder.ptrtoint(builder.extract_value(values[0], 0), cgutils.intp_t)

    return types.intp(block), emit


def _view(retype: Callable[[Block], Block], order: tuple[int, ...]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        fields = [builder.extract_value(values[0], i) for i in order]
        return cgutils.make_anonymous_struct(builder, fields, values[0].type)

    return intrinsic(lambda typing, block: (retype(block)(block), emit))


transpose = _view(lambda a: a, (0, 2, 1, 4, 3))
adjoint = _view(lambda a: Block(a.dtype, not a.conjugate), (0, 2, 1, 4, 3))
real_part = _view(lambda a: Block(a.dtype.real), (0, 1, 2, 3, 4))


@intrinsic
def keep_apart(typing: Any) -> Any:
    """Keep the calling function from being inlined or unrolled, which only slows compilation."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> None:
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("optsize")

    return types.none(), emit
