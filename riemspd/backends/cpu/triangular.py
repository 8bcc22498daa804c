"""Cholesky factors and triangular solves on blocks."""

from typing import Any

from riemspd.backends.cpu.blocks import jit, keep_apart, real_part, tall
from riemspd.backends.cpu.elementary import conj, full, precision, real, some, sqrt, where
from riemspd.backends.tolerances import resolution, suspect_pivot

_resolution, _suspect_pivot = jit(resolution), jit(suspect_pivot)


@jit
def factorize(a: Any, low: Any, work: Any) -> Any:
    """Write a's Cholesky factor to ``low``, and return the lanes that are positive definite."""
    keep_apart()
    n, inverses = a.rows, real_part(work)
    sound = safe = real(a[0, 0]) > 0
    suspect = _suspect_pivot(precision(a))
    for i in range(0, n, low.tall):
        stop = min(i + low.tall, n)
        for j in range(stop):
            rows = tall(low, max(i, j), stop)
            rest = a[rows, j]
            for k in range(j):
                rest -= low[rows, k] * conj(low[j, k])
            if j < i:
                low[rows, j], low[j, rows] = rest * inverses[j], 0
            else:
                low[j, rows] = 0
                low[rows, j] = rest
                pivot = real(low[j, j])
                sound &= pivot > 0
                safe &= pivot > suspect * real(a[j, j])
                root = sqrt(where(sound, pivot, 1))
                inverses[j] = where(sound, 1 / root, 0)
                low[rows, j] = rest * inverses[j]
                low[j, j] = root
    if some(sound & ~safe):
        # Row i of the inverse tells how much of each diagonal entry's rounding reached pivot i.
        invert(low, work)
        for i in range(n):
            growth = full(a, 0)
            for k in range(i + 1):
                growth += real(conj(work[i, k]) * (work[i, k] * real(a[k, k])))
            sound &= growth * _resolution(n, precision(a)) <= 1
    return sound


@jit
def substitute(low: Any, b: Any, triangular: bool) -> None:
    """b = low⁻¹ b, skipping the zeros if b is lower ``triangular`` too."""
    keep_apart()
    for j in range(0, b.columns, low.tall):
        columns, start = tall(low, j, b.columns), j if triangular else 0
        for i in range(start, low.rows):
            inverse, rest = 1 / real(low[i, i]), b[i, columns]
            for k in range(start, i):
                rest -= low[i, k] * b[k, columns]
            b[i, columns] = rest * inverse


@jit
def invert(low: Any, out: Any) -> None:
    keep_apart()
    for i in range(low.rows):
        for j in range(0, low.rows, low.tall):
            out[i, tall(low, j, low.rows)] = 0
        out[i, i] = 1
    substitute(low, out, True)
