"""A numba number that holds one value for each of several matrices, as LLVM vectors.

With its operators, and ``where`` and ``some``, a kernel reads like the scalar textbook algorithm.
It is real or complex, and may be a small tile of entries, which broadcasts as in NumPy and stays
in registers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

# An intrinsic is defined on types and called on values, which a type checker cannot follow.
intrinsic: Any = extending.intrinsic

# While code is emitted, lanes are a NumPy array of LLVM vectors, shaped (parts, height, width).
# A real number has one part, and a complex one two.
Registers = Any


class Format(types.Type):
    """What a kernel is compiled for: NumPy's dtype ``number``, in vectors of so many bytes."""

    def __init__(self, number: str, vector_bytes: int) -> None:
        self.number, self.vector_bytes = number, vector_bytes
        self.parts = 2 if np.dtype(number).kind == "c" else 1
        self.bits = 8 * np.dtype(number).itemsize // self.parts
        super().__init__(f"{number}_{vector_bytes}")

    @property
    def real(self) -> "Format":
        return Format(f"float{self.bits}", self.vector_bytes)


register_model(Format)(models.OpaqueModel)


class Lanes(types.Type):
    """The numba type of a ``tile`` of vectors, or with ``mask`` of the result of a comparison."""

    def __init__(self, dtype: Format, tile: tuple = (1, 1), mask: bool = False) -> None:
        self.dtype, self.tile, self.mask = dtype, tile, mask
        self.shape, self.width = (dtype.parts, *tile), 8 * dtype.vector_bytes // dtype.bits
        self.scalar = ir.FloatType() if dtype.bits == 32 else ir.DoubleType()
        self.vector = ir.VectorType(ir.IntType(1) if mask else self.scalar, self.width)
        count = math.prod(self.shape)
        self.storage = self.vector if count == 1 else ir.ArrayType(self.vector, count)
        super().__init__(f"{'Mask' if mask else 'Lanes'}({dtype}, {tile[0]}x{tile[1]})")

    def unify(self, context: Any, other: types.Type) -> "Lanes | None":
        """A sum may start from one real zero, and become a complex tile."""
        return common(self, other) if isinstance(other, Lanes) and self.mask == other.mask else None

    def pack(self, builder: Any, registers: Registers) -> Any:
        """The LLVM value. Real registers gain an imaginary zero, and a tile is broadcast."""
        vectors = list(np.broadcast_to(padded(registers, self.shape[0]), self.shape).flat)
        return vectors[0] if len(vectors) == 1 else cgutils.pack_array(builder, vectors)

    def unpack(self, builder: Any, value: Any) -> Registers:
        vectors = [value] if self.storage is self.vector else cgutils.unpack_tuple(builder, value)
        return registers_of(vectors, self.shape)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.storage)


def registers_of(vectors: list, shape: tuple = (1, 1, 1)) -> Registers:
    return np.fromiter(vectors, object).reshape(shape)


def each(emit: Callable, *operands: Registers) -> Registers:
    """Emit an instruction for each register, with broadcasting."""
    return np.frompyfunc(emit, len(operands), 1)(*operands)


def padded(registers: Registers, parts: int) -> Registers:
    if len(registers) == parts:
        return registers
    return np.concatenate([registers, each(lambda x: x.type(None), registers)])


def conjugated(builder: Any, registers: Registers) -> Registers:
    return np.concatenate([registers[:1], each(builder.fneg, registers[1:])])


def common(*kinds: types.Type) -> Lanes:
    """The type that holds each of these lanes, beside which there may be plain numbers."""
    lanes = [kind for kind in kinds if isinstance(kind, Lanes)]
    tile = np.broadcast_shapes(*(kind.tile for kind in lanes))
    return Lanes(max(lanes, key=lambda kind: kind.shape[0]).dtype, tile, lanes[0].mask)


def operand(context: Any, builder: Any, value: Any, kind: types.Type, like: Any) -> Registers:
    """The registers of lanes, or of a plain number repeated in the precision of ``like``."""
    if isinstance(kind, Lanes):
        return kind.unpack(builder, value)
    lanes = Lanes(like.dtype.real)
    number = context.cast(builder, value, kind, getattr(types, lanes.dtype.number))
    first = builder.insert_element(lanes.vector(ir.Undefined), number, cgutils.int32_t(0))
    everywhere = ir.VectorType(cgutils.int32_t, lanes.width)(None)
    return registers_of([builder.shuffle_vector(first, first, everywhere)])


def lowering(emit: Callable) -> Callable:
    """numba's code generator for ``emit(builder, *registers) -> registers``."""

    def lower(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        result, pairs = signature.return_type, zip(values, signature.args, strict=True)
        operands = [operand(context, builder, value, kind, result) for value, kind in pairs]
        return result.pack(builder, emit(builder, *operands))

    return lower


def instruction(name: str, *leading: str) -> Callable:
    """The ``emit`` that applies one of the builder's methods to each register."""
    return lambda builder, *x: each(lambda *v: getattr(builder, name)(*leading, *v), *x)


def builtin(name: str) -> Callable:
    """The ``emit`` that applies one of LLVM's own functions to each register."""

    def call(builder: Any, *values: Any) -> Any:
        vector = values[0].type
        kind = ir.FunctionType(vector, [vector] * len(values))
        full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), values)

    return lambda builder, *x: each(lambda *values: call(builder, *values), *x)


def _fusable(name: str) -> Callable:
    # Fusing a multiply with an add is the only liberty taken with IEEE arithmetic.
    return lambda b, *x: each(lambda *v: getattr(b, name)(*v, flags=("contract",)), *x)


_plus, _minus, times = _fusable("fadd"), _fusable("fsub"), _fusable("fmul")


def add(builder: Any, x: Registers, y: Registers) -> Registers:
    parts = max(len(x), len(y))
    return _plus(builder, padded(x, parts), padded(y, parts))


def _subtract(builder: Any, x: Registers, y: Registers) -> Registers:
    parts = max(len(x), len(y))
    return _minus(builder, padded(x, parts), padded(y, parts))


def _multiply(builder: Any, x: Registers, y: Registers) -> Registers:
    if len(x) == 1 or len(y) == 1:
        return times(builder, x, y)
    straight, crossed = times(builder, x, y), times(builder, x, y[::-1])
    return np.stack([_minus(builder, *straight), _plus(builder, *crossed)])


def squared_modulus(builder: Any, x: Registers) -> Registers:
    squares = times(builder, x, x)
    return squares if len(x) == 1 else _plus(builder, squares[:1], squares[1:])


def _divide(builder: Any, x: Registers, y: Registers) -> Registers:
    if len(y) == 2:
        x, y = _multiply(builder, x, conjugated(builder, y)), squared_modulus(builder, y)
    return each(builder.fdiv, x, y)


def _binary(symbols: list[Callable], emit: Callable, compares: bool = False) -> None:
    """Overload operators for lanes, which may meet a plain number on either side."""

    def typer(left: Any, right: Any) -> Lanes | None:
        if not any(isinstance(k, Lanes) for k in (left, right)):
            return None
        lanes = common(left, right)
        return Lanes(lanes.dtype, mask=True) if compares else lanes

    for symbol in symbols:
        type_callable(symbol)(lambda context: typer)
        for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(symbol, *kinds)(lowering(emit))


def _unary(symbol: Callable, emit: Callable) -> None:
    type_callable(symbol)(lambda context: lambda x: x if isinstance(x, Lanes) else None)
    lower_builtin(symbol, Lanes)(lowering(emit))


_binary([operator.add, operator.iadd], add)
_binary([operator.sub, operator.isub], _subtract)
_binary([operator.mul, operator.imul], _multiply)
_binary([operator.truediv], _divide)
_binary([operator.and_, operator.iand], instruction("and_"))
_binary([operator.or_, operator.ior], instruction("or_"))
_binary([operator.gt], instruction("fcmp_ordered", ">"), compares=True)
_binary([operator.le], instruction("fcmp_ordered", "<="), compares=True)
_unary(operator.neg, instruction("fneg"))
_unary(operator.invert, instruction("not_"))
_unary(abs, builtin("fabs"))  # of real lanes


@lower_cast(Lanes, Lanes)
def _widen(context: Any, builder: Any, source: Lanes, target: Lanes, value: Any) -> Any:
    return target.pack(builder, source.unpack(builder, value))
