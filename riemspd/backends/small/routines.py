"""The compiled routines. Each works on padded rows, so that its loops run in whole vectors."""

import math
from collections.abc import Callable
from typing import Any

import numba
from numba import boolean, float64, intp

from riemspd.backends.compilation import cache_on_disk, jit_enabled
from riemspd.backends.small.rows import add, add_two, assign, dot, rotate

_EPS = 2.0**-52
_ROWS, _GIVEN = float64[:, ::1], numba.types.Array(float64, 2, "C", readonly=True)
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "nogil": True}
_OPTIONS |= {"_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}  # quicker to compile


def _compiled(*signature: Any) -> Callable[[Callable], Any]:
    def compile_now(source: Callable) -> Any:
        with jit_enabled():
            routine: Any = numba.njit(**_OPTIONS)(source)
            cache_on_disk(routine, source)
            routine.compile(signature)
        routine.disable_compile()
        return routine

    return compile_now


@_compiled(_GIVEN, _ROWS, float64)
def symmetrize(x: Any, out: Any, asymmetry: float) -> float:
    """Write x's symmetric part to out, and return its largest entry, or NaN if faulty."""
    size = gap = poison = 0.0
    for i in range(len(x)):
        for j in range(i + 1):
            difference = x[j, i] - x[i, j]
            out[i, j] = out[j, i] = entry = x[i, j] + 0.5 * difference
            size = abs(entry) if abs(entry) > size else size
            gap = abs(difference) if abs(difference) > gap else gap
            poison += 0 * difference
    return size if gap + poison <= asymmetry * size else math.nan


@_compiled(_ROWS, intp, intp)
def eliminate(a: Any, n: int, target: int) -> float:
    """Eliminate in the n rows from ``target``, with the multipliers in the first n rows.

    For 0, that replaces X by R, where X = RᵀR, and returns the least share of a diagonal entry
    left as a pivot. Otherwise it replaces a lower triangular B by R⁻ᵀB.
    """
    least = 1.0
    for k in range(n if target == 0 else 0):
        a[n, k] = a[k, k]
    for k in range(n):
        row, pivot = target + k, a[k, k]
        if target == 0:
            if not pivot > 0:
                return 0.0
            least = pivot / a[n, k] if pivot / a[n, k] < least else least
            pivot = math.sqrt(pivot)
            for j in range(k):
                a[k, j] = 0
        stop = k + 1 if target else n
        assign(a, (row, row), (1 / pivot,), 0, stop)
        for i in range(k + 1, n):
            add(a, (target + i, row), (-a[k, i],), 0 if target else i, stop)
    return least


@_compiled(_ROWS, _ROWS, _ROWS, intp)
def sinh_pencil(x: Any, y: Any, a: Any, n: int) -> float:
    """Write (C/g - gC⁻¹)/2 to the first of 4n + 3 zero rows, and return g, which balances it.

    C is R⁻ᵀYR⁻¹, and x and y hold the factors R of X and of Y.
    """
    root, inverse = 2 * n + 3, 3 * n + 3
    for i in range(n):
        a[inverse + i, i] = 1
        for j in range(i, n):
            a[i, j], a[root + j, i] = x[i, j], y[i, j]
    eliminate(a, n, root)
    for i in range(n):
        for j in range(i, n):
            a[i, j] = a[root + j, i]
    eliminate(a, n, inverse)
    above = below = 0.0
    for i in range(n):
        above += dot(a, (root + i, root + i), (), 0, n)
        below += dot(a, (inverse + i, inverse + i), (), 0, n)
    gain = math.sqrt(above / below)
    for i in range(n):
        for j in range(i + 1):
            a[i, j] = dot(a, (root + i, root + j), (), 0, j + 1) * (0.5 / gain)
    for k in range(n):
        for i in range(k + 1):
            add(a, (i, inverse + k), (-0.5 * gain * a[inverse + k, i],), 0, i + 1)
    for i in range(n):
        for j in range(i):
            a[j, i] = a[i, j]
    return gain


@_compiled(_ROWS, intp, float64, boolean)
def tridiagonalize(a: Any, n: int, scale: float, vectors: bool) -> None:
    """Reduce the first n rows over ``scale``, by Householder reflections from the last row up.

    Rows n and n + 1 get the diagonal and the couplings, and with ``vectors`` the rows from
    n + 3 on, which must be zero, get the basis.
    """
    d, e, w, basis = n, n + 1, n + 2, n + 3
    for i in range(n):
        assign(a, (i, i), (1 / scale,), 0, n)
    for k in range(n - 1, -1, -1):
        a[d, k] = a[k, k]
        for j in range(k, n):
            a[k, j] = a[w, j] = 0
        square = dot(a, (k, k), (), 0, k)
        if square < _EPS**4:
            assign(a, (k, k), (0.0,), 0, k)
            continue
        # Scaled so that the reflection is I - vvᵀ.
        norm = math.copysign(math.sqrt(square), a[k, k - 1])
        a[e, k - 1], a[k, k - 1] = -norm, a[k, k - 1] + norm
        assign(a, (k, k), (1 / math.sqrt(norm * a[k, k - 1]),), 0, k)
        for i in range(k):
            a[w, i] = dot(a, (i, k), (), 0, k)
        add(a, (w, k), (-0.5 * dot(a, (w, k), (), 0, k),), 0, k)
        for i in range(k):
            add_two(a, (i, k, w), (-a[w, i], -a[k, i]), 0, k)
    for k in range(n if vectors else 0):
        for i in range(basis, basis + k):
            add(a, (i, k), (-dot(a, (i, k), (), 0, k),), 0, k)
        a[basis + k, k] = 1


@_compiled(_ROWS, intp, float64, boolean)
def diagonalize(a: Any, n: int, scale: float, vectors: bool) -> bool:
    """Finish ``tridiagonalize`` by QR sweeps, sort, and return whether they converged."""
    d, e, basis, width = n, n + 1, n + 3, n if vectors else 0
    stop, sweeps = n - 1, 30 * n
    while stop > 0 and sweeps > 0:
        start = stop
        while start and abs(a[e, start - 1]) > _EPS / 4 * (
            abs(a[d, start - 1]) + abs(a[d, start]) + _EPS
        ):
            start -= 1
        if start == stop:
            stop -= 1
            continue
        half, square = 0.5 * (a[d, stop - 1] - a[d, stop]), a[e, stop - 1] * a[e, stop - 1]
        shift = a[d, stop] - square / (half + math.copysign(math.sqrt(half * half + square), half))
        p, cosine, sine, moved = a[d, start] - shift, 1.0, 0.0, 0.0
        for i in range(start, stop):
            coupling, below = a[e, i], a[d, i + 1] - shift
            square, above = p * p + coupling * coupling, cosine * coupling
            radius = math.sqrt(square)
            inverse = radius * (1 / square)  # the division need not wait for the root
            if i > 0:
                a[e, i - 1] = sine * radius
            cosine, sine = p * inverse, coupling * inverse
            p = (p * below - coupling * above) * inverse
            moving = sine * (sine * below + cosine * above)
            a[d, i] += moving - moved
            moved = moving
            rotate(a, (basis + i, basis + i + 1), (cosine, sine), 0, width)
        a[e, stop - 1] = sine * p
        a[d, stop] -= moved
        sweeps -= 1
    for i in range(n):
        least = i
        for j in range(i + 1, n):
            least = j if a[d, j] < a[d, least] else least
        a[d, least], a[d, i] = a[d, i], a[d, least] * scale
        if least > i:
            rotate(a, (basis + i, basis + least), (0.0, 1.0), 0, width)
    return stop <= 0


@_compiled(float64[::1], float64, _ROWS)
def slopes(values: Any, power: float, out: Any) -> None:
    """The divided differences of λᵖ/p, or for p = 0 of log λ, between positive values."""
    for i in range(len(values)):
        derivative = values[i] ** (power - 1)
        for j in range(i + 1):
            ratio = values[j] / values[i]
            rise = math.expm1(power * math.log(ratio)) / power if power else math.log(ratio)
            out[i, j] = out[j, i] = derivative * (1 if ratio == 1 else rise / (ratio - 1))
