"""Products, norms and input checks on blocks."""

from typing import Any

from riemspd.backends.cpu.blocks import jit, keep_apart, tall, wide
from riemspd.backends.cpu.elementary import (
    abs2,
    conj,
    extent,
    full,
    larger,
    power_of_two,
    real,
    tiny,
)
from riemspd.backends.tolerances import ASYMMETRY

# What multiply may assume: nothing, or that the result is Hermitian. With LOWER or UPPER, a is
# triangular too, b is its adjoint, and only the result's lower triangle is wanted.
GENERAL, HERMITIAN, LOWER, UPPER = range(4)


@jit
def multiply(a: Any, b: Any, out: Any, form: int) -> None:
    """out = a b."""
    keep_apart()
    for i in range(0, out.rows, a.tall):
        rows = tall(a, i, out.rows)
        stop = out.columns if form == GENERAL else min(i + a.tall, out.rows)
        for j in range(0, stop, a.wide):
            columns, tile = wide(a, j, stop), full(a, 0)
            end = min(j + a.wide, stop) if form == LOWER else a.columns
            for k in range(i if form == UPPER else 0, end):
                tile += a[rows, k] * b[k, columns]
            out[rows, columns] = tile
    if form == HERMITIAN:
        mirror(out, out.rows)


@jit
def mirror(a: Any, diagonals: int) -> None:
    """Make a Hermitian, on so many ``diagonals`` from the main one up, from its lower triangle."""
    for i in range(a.rows):
        a[i, i] = real(a[i, i])
        for j in range(i + 1, min(i + diagonals, a.rows)):
            a[i, j] = conj(a[j, i])


@jit
def symmetrize(a: Any) -> Any:
    """Replace a by its Hermitian part, and return the lanes that were finite and Hermitian."""
    keep_apart()
    size = gap = poison = full(a, 0)
    for i in range(a.rows):
        row_poison = full(a, 0)
        for j in range(i + 1):
            difference = conj(a[j, i]) - a[i, j]
            entry = a[i, j] + 0.5 * difference
            a[i, j], a[j, i] = entry, conj(entry)
            size, gap = larger(extent(entry), size), larger(extent(difference), gap)
            row_poison += 0 * difference
        poison += abs2(row_poison)
    return gap + poison <= ASYMMETRY * size


@jit
def magnitude(a: Any, lower: bool) -> Any:
    """A power of two near the largest entry, of the ``lower`` triangle or of all."""
    keep_apart()
    size = tiny(a)
    for i in range(a.rows):
        stop = i + 1 if lower else a.columns
        for j in range(0, stop, a.tall):
            size = larger(extent(a[i, tall(a, j, stop)]), size)
    return power_of_two(size)


@jit
def rescale(a: Any, factor: Any, lower: bool) -> None:
    """Multiply the ``lower`` triangle, or all entries."""
    keep_apart()
    for i in range(a.rows):
        stop = i + 1 if lower else a.columns
        for j in range(0, stop, a.tall):
            a[i, tall(a, j, stop)] *= factor
