"""Gram-Schmidt on tiles. It completes a basis where columns are dependent, as LAPACK does."""

import triton
import triton.language as tl

from riemspd.backends.triton.tiles import divide, magnitude, sqrt


@triton.jit
def _remainder(q: tl.tensor, v: tl.tensor) -> tuple:
    """The unit vector along the part of v that Q does not span, and whether there is none."""
    length = tl.full((), 0, v.dtype)
    # The second pass removes what rounding left. If it cancels too, nothing else was left.
    for _ in range(2):
        v -= tl.sum(q * tl.sum(q * v[:, None], 0)[None, :], 1)
        scale = magnitude(v)
        v = divide(v, scale)
        length = sqrt(tl.sum(v * v, 0))
        v = divide(v, tl.where(length == 0, 1.0, length))
        length *= scale
    return v, length <= 0.7


@triton.jit
def extend(q: tl.tensor, v: tl.tensor, j: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Fill the empty column j of Q with a unit vector orthogonal to the rest, along v if it can."""
    v, spanned = _remainder(q, divide(v, magnitude(v)))
    if spanned:
        i = tl.arange(0, q.shape[0])
        least_covered = tl.argmin(tl.where(i < n, tl.sum(q * q, 1), 2.0), 0)
        v, spanned = _remainder(q, (i == least_covered).to(q.dtype))
    return tl.where(tl.arange(0, q.shape[1])[None, :] == j, v[:, None], q)
