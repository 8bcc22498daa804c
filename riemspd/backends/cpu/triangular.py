"""Cholesky factors and triangular solves on blocks."""

from typing import Any

from riemspd.backends.cpu.blocks import jit, keep_apart
from riemspd.backends.cpu.lanes import full, some, sqrt, where
from riemspd.backends.tolerances import resolution, suspect_pivot

_resolution, _suspect_pivot = jit(resolution), jit(suspect_pivot)


@jit
def factorize(a: Any, low: Any, work: Any, eps: float) -> Any:
    """Write a's Cholesky factor to ``low``, and return the lanes that are positive definite."""
    keep_apart()
    n = a.rows
    sound = safe = a[0, 0] > 0
    suspect = _suspect_pivot(eps)
    for j in range(n):
        pivot = a[j, j]
        for k in range(j):
            pivot -= low[j, k] * low[j, k]
            low[k, j] = 0
        sound &= pivot > 0
        safe &= pivot > suspect * a[j, j]
        low[j, j] = sqrt(where(sound, pivot, 1))
        inverse = where(sound, 1 / low[j, j], 0)
        for i in range(j + 1, n, 2):
            i2 = min(i + 1, n - 1)
            p, q = a[j, i], a[j, i2]
            for k in range(j):
                p -= low[i, k] * low[j, k]
                q -= low[i2, k] * low[j, k]
            low[i, j], low[i2, j] = p * inverse, q * inverse
    if some(sound & ~safe):
        # Row i of the inverse tells how much of each diagonal entry's rounding reached pivot i.
        invert(low, work)
        for i in range(n):
            growth = full(a, 0)
            for k in range(i + 1):
                growth += work[i, k] * (work[i, k] * a[k, k])
            sound &= growth * _resolution(n, eps) <= 1
    return sound


@jit
def substitute(low: Any, b: Any, triangular: bool) -> None:
    """b = low⁻¹ b, skipping the zeros if b is lower ``triangular`` too."""
    keep_apart()
    for i in range(low.rows):
        inverse = 1 / low[i, i]
        stop = i + 1 if triangular else b.columns
        for j in range(0, stop, 2):
            j2 = min(j + 1, stop - 1)
            p, q = b[i, j], b[i, j2]
            for k in range(j if triangular else 0, i):
                p -= low[i, k] * b[k, j]
                q -= low[i, k] * b[k, j2]
            b[i, j], b[i, j2] = p * inverse, q * inverse


@jit
def invert(low: Any, out: Any) -> None:
    keep_apart()
    for i in range(low.rows):
        for j in range(low.rows):
            out[i, j] = 0
        out[i, i] = 1
    substitute(low, out, True)
