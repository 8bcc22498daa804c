"""A numba number that holds one value for each of several matrices, as an LLVM vector.

With its operators, ``where`` and ``some``, a kernel reads like the scalar textbook algorithm.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from riemspd.backends.cpu.layout import LANE_BYTES

# An intrinsic is defined on types and called on values, which a type checker cannot follow.
intrinsic: Any = extending.intrinsic


class Lanes(types.Type):
    """The numba type of a vector of floats, or with ``mask`` of the result of comparing two."""

    def __init__(self, dtype: types.Float, mask: bool = False) -> None:
        self.dtype, self.mask = dtype, mask
        self.width = LANE_BYTES * 8 // dtype.bitwidth
        self.scalar = ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
        self.vector = ir.VectorType(ir.IntType(1) if mask else self.scalar, self.width)
        super().__init__(f"{'Mask' if mask else 'Lanes'}({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def broadcast(context: Any, builder: Any, value: Any, kind: types.Type, lanes: Lanes) -> Any:
    """Emit ``value`` as a vector, repeating it if it is a plain number."""
    if isinstance(kind, Lanes):
        return value
    number = context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(lanes.vector(ir.Undefined), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lanes.width)(None))


def _floats(*kinds: types.Type) -> Lanes | None:
    return next((k for k in kinds if isinstance(k, Lanes) and not k.mask), None)


def _binary(symbols: list[Callable], emit: Callable, compares: bool = False) -> None:
    """Overload operators for lanes, which may meet a plain number on either side."""

    def typer(left: Any, right: Any) -> Lanes | None:
        if not any(isinstance(k, Lanes) for k in (left, right)):
            return None
        lanes = _floats(left, right) or left
        return Lanes(lanes.dtype, mask=True) if compares else lanes

    def lower(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        lanes = Lanes(signature.return_type.dtype)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(broadcast(context, builder, v, k, lanes) for v, k in pairs))

    for symbol in symbols:
        type_callable(symbol)(lambda context: typer)
        for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(symbol, *kinds)(lower)


def _unary(symbol: Callable, emit: Callable) -> None:
    type_callable(symbol)(lambda context: lambda x: x if isinstance(x, Lanes) else None)
    lower_builtin(symbol, Lanes)(lambda context, builder, signature, x: emit(builder, *x))


def _llvm(name: str) -> Callable:
    def emit(builder: Any, *values: Any) -> Any:
        vector = values[0].type
        kind = ir.FunctionType(vector, [vector] * len(values))
        full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), values)

    return emit


# Fusing a multiply with an add is the only liberty taken with IEEE arithmetic.
_FUSE = ("contract",)
_binary([operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=_FUSE))
_binary([operator.sub, operator.isub], lambda b, x, y: b.fsub(x, y, flags=_FUSE))
_binary([operator.mul, operator.imul], lambda b, x, y: b.fmul(x, y, flags=_FUSE))
_binary([operator.truediv], lambda b, x, y: b.fdiv(x, y))
_binary([operator.and_, operator.iand], lambda b, x, y: b.and_(x, y))
_binary([operator.or_, operator.ior], lambda b, x, y: b.or_(x, y))
_binary([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), compares=True)
_binary([operator.le], lambda b, x, y: b.fcmp_ordered("<=", x, y), compares=True)
_unary(operator.neg, lambda b, x: b.fneg(x))
_unary(operator.invert, lambda b, x: b.not_(x))
_unary(abs, _llvm("fabs"))


@intrinsic
def sqrt(typing: Any, x: Lanes) -> Any:
    return x(x), lambda context, builder, signature, values: _llvm("sqrt")(builder, *values)


@intrinsic
def copysign(typing: Any, x: Lanes, sign: Lanes) -> Any:
    return x(x, x), lambda context, builder, signature, values: _llvm("copysign")(builder, *values)


@intrinsic
def larger(typing: Any, x: Lanes, y: Lanes) -> Any:
    """The larger of two values; ``y`` if either is NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return x(x, x), emit


@intrinsic
def where(typing: Any, mask: Lanes, yes: types.Type, no: types.Type) -> Any:
    lanes = Lanes(mask.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        choices = zip(values[1:], (yes, no), strict=True)
        return builder.select(values[0], *(broadcast(context, builder, *c, lanes) for c in choices))

    return lanes(mask, yes, no), emit


@intrinsic
def some(typing: Any, mask: Lanes) -> Any:
    """Whether any lane is true."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(mask.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), emit


@intrinsic
def full(typing: Any, like: Any, number: types.Number) -> Any:
    """``number`` in every lane, in the precision of ``like``."""
    lanes = Lanes(like.dtype)
    return lanes(like, number), lambda c, b, s, values: broadcast(c, b, values[1], number, lanes)


def _limit(name: str) -> Any:
    @intrinsic
    def limit(typing: Any, like: Any) -> Any:
        lanes = Lanes(like.dtype)
        value = float(getattr(np.finfo(like.dtype.name), name))
        return lanes(like), lambda *_: lanes.vector([value] * lanes.width)

    return limit


epsilon, tiny = _limit("eps"), _limit("tiny")


@intrinsic
def power_of_two(typing: Any, x: Lanes) -> Any:
    """The power of two at or below a normal ``x``. Dividing by it rounds nothing."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        integers = ir.VectorType(ir.IntType(x.dtype.bitwidth), x.width)
        exponent = builder.bitcast(x.vector([float("inf")] * x.width), integers)
        bits = builder.and_(builder.bitcast(values[0], integers), exponent)
        return builder.bitcast(bits, x.vector)

    return x(x), emit
