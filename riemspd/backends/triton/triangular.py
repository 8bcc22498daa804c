"""Cholesky factors and triangular solves on tiles."""

import triton
import triton.language as tl

from riemspd.backends import tolerances
from riemspd.backends.triton.tiles import (
    column,
    diagonal,
    divide,
    entry,
    epsilon,
    every,
    identity,
    sqrt,
    symmetrize,
)

resolution = triton.constexpr_function(tolerances.resolution)
suspect_pivot = triton.constexpr_function(tolerances.suspect_pivot)


@triton.jit
def factorize(a: tl.tensor, n: tl.tensor) -> tuple:
    """The Cholesky factor, and whether A is symmetric and definite to working precision."""
    eps: tl.constexpr = epsilon(a.dtype)
    a, sound = symmetrize(a)
    i, sizes = tl.arange(0, a.shape[0]), diagonal(a)
    # The factor grows from the left, and what remains to be factored shrinks to the right.
    for j in range(n):
        leading = column(a, j)
        root = sqrt(entry(leading, j))
        leading = tl.where(i > j, divide(leading, root), 0.0)
        a = tl.fma(-leading[:, None], leading[None, :], a)
        a = tl.where(i[None, :] == j, tl.where(i == j, root, leading)[:, None], a)
    roots = diagonal(a)
    sound &= every((roots > 0) | (i >= n))
    if not every(roots * roots >= suspect_pivot(eps) * sizes):
        # Row i of the inverse tells how much of each diagonal entry's rounding reached pivot i.
        inverse = substitute(a, identity(a, n), n)
        growth = tl.sum(inverse * (inverse * sizes[None, :]), 1)
        sound &= every(growth * resolution(a.shape[0], eps) <= 1)
    return a, sound


@triton.jit
def substitute(low: tl.tensor, b: tl.tensor, n: tl.tensor) -> tl.tensor:
    """L⁻¹B."""
    i = tl.arange(0, low.shape[0])[:, None]
    for j in range(n):
        leading = column(low, j)
        solved = divide(tl.sum(tl.where(i == j, b, 0.0), 0), entry(leading, j))[None, :]
        b = tl.where(i > j, tl.fma(-leading[:, None], solved, b), tl.where(i == j, solved, b))
    return b
