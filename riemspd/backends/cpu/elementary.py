"""Functions of lanes. Those for complex numbers compile to nothing on real ones."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from riemspd.backends.cpu import lanes
from riemspd.backends.cpu.blocks import jit
from riemspd.backends.cpu.lanes import Lanes, builtin, each, intrinsic, lowering

_select, _greater = lanes.instruction("select"), lanes.instruction("fcmp_ordered", ">")


def _larger(builder: Any, x: Any, y: Any) -> Any:
    return _select(builder, _greater(builder, x, y), x, y)


def _real_valued(emit: Callable) -> Any:
    return intrinsic(lambda typing, x: (Lanes(x.dtype.real, x.tile)(x), lowering(emit)))


real = _real_valued(lambda builder, x: x[:1])
abs2 = _real_valued(lanes.squared_modulus)
sqrt = _real_valued(builtin("sqrt"))


@intrinsic
def conj(typing: Any, x: Lanes) -> Any:
    return x(x), lowering(lanes.conjugated)


@intrinsic
def extent(typing: Any, x: Lanes) -> Any:
    """The largest real or imaginary part in a tile, in size: near its modulus, with no square."""

    def emit(builder: Any, x: Any) -> Any:
        sizes = builtin("fabs")(builder, x).reshape(-1, 1, 1, 1)
        return functools.reduce(functools.partial(_larger, builder), sizes)

    return Lanes(x.dtype.real)(x), lowering(emit)


@intrinsic
def total(typing: Any, x: Lanes) -> Any:
    """The sum over a tile."""

    def emit(builder: Any, x: Any) -> Any:
        entries = x.reshape(len(x), -1).T[..., None, None]
        return functools.reduce(functools.partial(lanes.add, builder), entries)

    return Lanes(x.dtype)(x), lowering(emit)


@intrinsic
def copysign(typing: Any, x: Lanes, sign: Lanes) -> Any:
    return x(x, x), lowering(builtin("copysign"))


@intrinsic
def larger(typing: Any, x: Lanes, y: Lanes) -> Any:
    """The larger of two values; ``y`` if either is NaN."""
    return x(x, x), lowering(_larger)


@intrinsic
def where(typing: Any, mask: Lanes, yes: types.Type, no: types.Type) -> Any:
    result = lanes.common(Lanes(mask.dtype), yes, no)

    def emit(builder: Any, mask: Any, *choices: Any) -> Any:
        return _select(builder, mask, *(lanes.padded(x, result.shape[0]) for x in choices))

    return result(mask, yes, no), lowering(emit)


@intrinsic
def bits(typing: Any, mask: Lanes) -> Any:
    """An integer whose bit i is lane i."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.width)), cgutils.intp_t)

    return types.intp(mask), emit


@intrinsic
def some(typing: Any, mask: Lanes) -> Any:
    """Whether any lane is true."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        return cgutils.is_true(builder, builder.bitcast(values[0], ir.IntType(mask.width)))

    return types.boolean(mask), emit


@intrinsic
def as_index(typing: Any, x: Lanes) -> Any:
    """The whole number that every lane holds."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        first = builder.extract_element(values[0], cgutils.int32_t(0))
        return builder.fptosi(first, cgutils.intp_t)

    return types.intp(x), emit


@intrinsic
def full(typing: Any, like: Any, number: types.Number) -> Any:
    """The real ``number`` in every lane, in the precision of ``like``."""

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        return lanes.operand(context, builder, values[1], number, like).item()

    return Lanes(like.dtype.real)(like, number), emit


@intrinsic
def precision(typing: Any, like: Any) -> Any:
    """The machine epsilon of ``like``, as a plain number."""
    eps = float(np.finfo(like.dtype.number).eps)
    return types.float64(like), lambda *_: ir.DoubleType()(eps)


def _limit(name: str) -> Any:
    @intrinsic
    def limit(typing: Any, like: Any) -> Any:
        kind, value = Lanes(like.dtype.real), float(getattr(np.finfo(like.dtype.number), name))
        return kind(like), lambda *_: kind.vector([value] * kind.width)

    return limit


epsilon, tiny = _limit("eps"), _limit("tiny")


def _exponent_field(builder: Any, kind: Lanes, x: Any) -> Any:
    integers = ir.VectorType(ir.IntType(kind.dtype.bits), kind.width)
    field = builder.bitcast(kind.vector([math.inf] * kind.width), integers)
    return builder.and_(builder.bitcast(x, integers), field)


@intrinsic
def power_of_two(typing: Any, x: Lanes) -> Any:
    """The power of two at or below a normal ``x``. Dividing by it rounds nothing."""

    def emit(builder: Any, value: Any) -> Any:
        return each(lambda v: builder.bitcast(_exponent_field(builder, x, v), x.vector), value)

    return x(x), lowering(emit)


@intrinsic
def _exponent(typing: Any, x: Lanes) -> Any:
    """The base-2 logarithm of ``power_of_two(x)``."""
    limits, integers = np.finfo(x.dtype.number), ir.VectorType(cgutils.int32_t, x.width)

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        field = _exponent_field(builder, x, values[0])
        biased = builder.trunc(builder.lshr(field, field.type([limits.nmant] * x.width)), integers)
        exponent = builder.sub(biased, integers([limits.maxexp - 1] * x.width))
        return builder.sitofp(exponent, x.vector)

    return x(x), emit


@jit
def _atanh_quotient(z: Any) -> Any:
    """2 atanh(z)/z, for |z| up to 1/4."""
    square, series = z * z, full(z, 0)
    for k in range(5 if precision(z) > 1e-10 else 12, -1, -1):
        series = series * square + 2 / (2 * k + 1)
    return series


@jit
def log_sum(offset: Any, x: Any) -> Any:
    """log(offset + x), for an offset of 0 or 1. With 1, it keeps the digits of a small x."""
    nearby = (offset + x) * math.sqrt(2)
    power = power_of_two(nearby)
    z = ((offset - power) + x) / ((offset + power) + x)
    return _exponent(nearby) * math.log(2) + z * _atanh_quotient(z)


@jit
def log_slope(a: Any, b: Any, log_gap: Any) -> Any:
    """(log a - log b)/(a - b), as 2 atanh((a - b)/(a + b)) where the given ``log_gap`` cancels."""
    near = abs(a - b) <= 0.25 * (a + b)
    inverse = 1 / where(near, a + b, a - b)
    return where(near, _atanh_quotient((a - b) * inverse), log_gap) * inverse
