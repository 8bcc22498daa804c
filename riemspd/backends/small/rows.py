"""Operations on rows of a float64 array, as vector loops that are quick to compile.

Each covers the columns from ``start`` to ``stop``, rounded outwards to whole vectors. So rows
must be padded to a multiple of WIDTH.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from riemspd.backends.small.matrix import WIDTH

intrinsic: Any = extending.intrinsic

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_FAST = ("contract", "reassoc")


def _row_operation(rows: int, numbers: int, body: Callable[..., tuple]) -> Any:
    """``f(a, (row, ...), (number, ...), start, stop)``, which returns a sum over the columns.

    ``body`` takes the builder and a vector for each row and number. It gives a term of the sum
    or None, then new values for the first rows.
    """

    def emit(context: Any, builder: Any, signature: Any, values: tuple) -> Any:
        array = context.make_array(signature.args[0])(context, builder, values[0])
        step = builder.extract_value(array.shape, 1)
        starts = [builder.mul(i, step) for i in cgutils.unpack_tuple(builder, values[1])]
        constants = [_splat(builder, x) for x in cgutils.unpack_tuple(builder, values[2], numbers)]
        total = cgutils.alloca_once_value(builder, _VECTOR(None))
        first, width = builder.and_(values[3], cgutils.intp_t(-WIDTH)), cgutils.intp_t(WIDTH)
        with cgutils.for_range_slice(builder, first, values[4], width) as (column, _):
            places = [builder.gep(array.data, [builder.add(s, column)]) for s in starts]
            places = [builder.bitcast(place, _VECTOR.as_pointer()) for place in places]
            term, *results = body(builder, *[builder.load(p, align=8) for p in places], *constants)
            for result, place in zip(results, places, strict=False):
                builder.store(result, place, align=8)
            if term is not None:
                builder.store(builder.fadd(builder.load(total), term, flags=_FAST), total)
        lanes = [
            builder.extract_element(builder.load(total), cgutils.int32_t(i)) for i in range(WIDTH)
        ]
        while len(lanes) > 1:
            half = len(lanes) // 2
            lanes = [
                builder.fadd(*pair, flags=_FAST)
                for pair in zip(lanes[:half], lanes[half:], strict=True)
            ]
        return lanes[0]

    @intrinsic
    def operation(typing: Any, a: Any, indices: Any, factors: Any, start: Any, stop: Any) -> Any:
        scalars = types.UniTuple(types.float64, numbers) if numbers else factors
        return types.float64(
            a, types.UniTuple(types.intp, rows), scalars, types.intp, types.intp
        ), emit

    return operation


def _splat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, WIDTH)(None))


def _mix(builder: Any, total: Any, *pairs: Any) -> Any:
    """total + ab + cd + ..."""
    for a, b in zip(pairs[::2], pairs[1::2], strict=True):
        total = builder.fadd(total, builder.fmul(a, b, flags=_FAST), flags=_FAST)
    return total


#: Σ xy.
dot = _row_operation(2, 0, lambda b, x, y: (b.fmul(x, y, flags=_FAST),))
#: x = cy.
assign = _row_operation(2, 1, lambda b, x, y, c: (None, b.fmul(c, y)))
#: x += cy.
add = _row_operation(2, 1, lambda b, x, y, c: (None, _mix(b, x, c, y)))
#: x += cy + dz.
add_two = _row_operation(3, 2, lambda b, x, y, z, c, d: (None, _mix(b, x, c, y, d, z)))
#: x, y = cx + sy, cy - sx.
rotate = _row_operation(
    2,
    2,
    lambda b, x, y, c, s: (None, _mix(b, b.fmul(c, x), s, y), _mix(b, b.fmul(c, y), b.fneg(s), x)),
)
