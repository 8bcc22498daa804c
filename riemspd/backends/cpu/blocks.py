"""A numba matrix whose entries are lanes: one block of the batch, laid out ``[i, j, lane]``."""

import operator
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import (
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from riemspd.backends.cpu.lanes import Lanes, broadcast, intrinsic

# For functions that only kernels call: compiled once for each precision, with no wrappers.
jit: Any = register_jitable(error_model="numpy", no_cfunc_wrapper=True)

CHECKED = bool(numba.config.BOUNDSCHECK)  # type: ignore[attr-defined]

_FIELDS = ("data", "rows", "columns", "row_step", "column_step")


class Block(types.Type):
    """The numba type of a strided view: ``a[i, j]``, or ``v[j]`` for the first row."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Block({dtype})")


@register_model(Block)
class _BlockModel(models.StructModel):
    def __init__(self, manager: Any, block: Block) -> None:
        sizes = [(name, types.intp) for name in _FIELDS[1:]]
        super().__init__(manager, block, [("data", types.CPointer(Lanes(block.dtype))), *sizes])


for _name in _FIELDS[1:]:
    make_attribute_wrapper(Block, _name, _name)


def _pointer(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
    block = cgutils.create_struct_proxy(signature.args[0])(context, builder, value=values[0])
    if isinstance(signature.args[1], types.Integer):
        i, j = cgutils.intp_t(0), values[1]
    else:
        i, j = cgutils.unpack_tuple(builder, values[1])
    if CHECKED:
        cgutils.do_boundscheck(context, builder, i, block.rows)
        cgutils.do_boundscheck(context, builder, j, block.columns)
    offset = builder.add(builder.mul(i, block.row_step), builder.mul(j, block.column_step))
    return builder.gep(block.data, [offset], inbounds=True)


@type_callable(operator.getitem)
def _type_get(context: Any) -> Any:
    return lambda block, index: Lanes(block.dtype) if isinstance(block, Block) else None


@type_callable(operator.setitem)
def _type_set(context: Any) -> Any:
    return lambda block, index, value: types.none if isinstance(block, Block) else None


@lower_builtin(operator.getitem, Block, types.Any)
def _get(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
    return builder.load(_pointer(context, builder, signature, values))


@lower_builtin(operator.setitem, Block, types.Any, types.Any)
def _set(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
    lanes = Lanes(signature.args[0].dtype)
    value = broadcast(context, builder, values[2], signature.args[2], lanes)
    builder.store(value, _pointer(context, builder, signature, values))
    return context.get_dummy_value()


@intrinsic
def block_at(typing: Any, like: Any, address: Any, rows: Any, columns: Any, step: Any) -> Any:
    """The block at ``address``, in the precision of ``like``, with rows ``step`` entries apart."""
    block = Block(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        data = builder.inttoptr(values[1], Lanes(like.dtype).vector.as_pointer())
        fields = [data, *values[2:], cgutils.intp_t(1)]
        return cgutils.make_anonymous_struct(builder, fields, context.get_value_type(block))

    return block(like, *[types.intp] * 4), emit


@intrinsic
def address_of(typing: Any, block: Block) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        return builder.ptrtoint(builder.extract_value(values[0], 0), cgutils.intp_t)

    return types.intp(block), emit


@intrinsic
def transpose(typing: Any, block: Block) -> Any:
    """A transposed view."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        fields = [builder.extract_value(values[0], i) for i in (0, 2, 1, 4, 3)]
        return cgutils.make_anonymous_struct(builder, fields, values[0].type)

    return block(block), emit


@intrinsic
def keep_apart(typing: Any) -> Any:
    """Keep the calling function from being inlined or unrolled, which only slows compilation."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> None:
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("optsize")

    return types.none(), emit
