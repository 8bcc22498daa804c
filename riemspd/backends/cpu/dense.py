"""Products, norms and input checks on blocks."""

from typing import Any

from riemspd.backends.cpu.blocks import jit, keep_apart
from riemspd.backends.cpu.lanes import full, larger, power_of_two, tiny
from riemspd.backends.tolerances import ASYMMETRY

# What multiply may assume: the result is symmetric, and also a is lower or upper triangular.
GENERAL, SYMMETRIC, LOWER, UPPER = range(4)


@jit
def multiply(a: Any, b: Any, out: Any, form: int) -> None:
    """out = a b, two rows by two columns at a time. An odd last row or column is done twice."""
    keep_apart()
    for i in range(0, out.rows, 2):
        i2 = min(i + 1, out.rows - 1)
        for j in range(0, out.columns if form == GENERAL else i + 1, 2):
            j2 = min(j + 1, out.columns - 1)
            p = q = r = s = full(a, 0)
            for k in range(i if form == UPPER else 0, j2 + 1 if form == LOWER else a.columns):
                p += a[i, k] * b[k, j]
                q += a[i, k] * b[k, j2]
                r += a[i2, k] * b[k, j]
                s += a[i2, k] * b[k, j2]
            out[i, j], out[i, j2], out[i2, j], out[i2, j2] = p, q, r, s
            if form != GENERAL:
                out[j, i], out[j2, i], out[j, i2], out[j2, i2] = p, q, r, s
                out[i2, j] = r


@jit
def symmetrize(a: Any) -> Any:
    """Replace a by its symmetric part, and return the lanes that were finite and symmetric."""
    keep_apart()
    size = gap = poison = full(a, 0)
    for i in range(a.rows):
        for j in range(i + 1):
            difference = a[j, i] - a[i, j]
            entry = a[i, j] + 0.5 * difference
            a[i, j] = a[j, i] = entry
            size, gap = larger(abs(entry), size), larger(abs(difference), gap)
            poison += 0 * difference
    return gap + poison <= ASYMMETRY * size


@jit
def magnitude(a: Any) -> Any:
    """A power of two near the largest entry."""
    keep_apart()
    size = tiny(a)
    for i in range(a.rows):
        row = tiny(a)
        for j in range(a.columns):
            row = larger(abs(a[i, j]), row)
        size = larger(row, size)
    return power_of_two(size)


@jit
def rescale(a: Any, factor: Any) -> None:
    keep_apart()
    for i in range(a.rows):
        for j in range(a.columns):
            a[i, j] *= factor


@jit
def dot_rows(a: Any, i: int, j: int) -> Any:
    total = full(a, 0)
    for k in range(a.columns):
        total += a[i, k] * a[j, k]
    return total
