"""Making the rows of a block orthogonal: Gram-Schmidt, and one-sided Jacobi."""

from typing import Any

from riemspd.backends.cpu.blocks import jit, keep_apart
from riemspd.backends.cpu.dense import dot_rows
from riemspd.backends.cpu.lanes import copysign, epsilon, full, some, sqrt, tiny, where

JACOBI_SWEEPS = 30


@jit
def normalize_row(a: Any, i: int) -> Any:
    """Give row i unit length, and return the length it had."""
    length = sqrt(dot_rows(a, i, i))
    inverse = 1 / length
    for k in range(a.columns):
        a[i, k] *= inverse
    return length


@jit
def gram_schmidt(a: Any, work: Any) -> Any:
    """Make the rows orthonormal in order, and return the lanes where they were independent."""
    keep_apart()
    sound = full(a, 1) > 0
    for i in range(a.rows):
        kept = normalize_row(a, i) > sqrt(tiny(a) / epsilon(a))
        sound &= kept
        # A second pass is needed only after cancellation, and is then enough.
        for _ in range(2):
            for j in range(i):
                work[j] = dot_rows(a, i, j)
            for j in range(i):
                overlap = work[j]
                for k in range(a.columns):
                    a[i, k] -= overlap * a[j, k]
            kept = normalize_row(a, i) > 0.7
            if not some(~kept):
                break
        sound &= kept
    return sound


@jit
def _turn(a: Any, i: int, j: int, cosine: Any, sine: Any) -> None:
    for k in range(a.columns):
        x, y = a[i, k], a[j, k]
        a[i, k], a[j, k] = cosine * x - sine * y, sine * x + cosine * y


@jit
def jacobi(a: Any, companion: Any, squares: Any) -> Any:
    """Rotate pairs of rows, of both blocks alike, until a's are orthogonal.

    Returns the lanes that converged.
    """
    keep_apart()
    tolerance = epsilon(a) * sqrt(full(a, a.columns))
    unsettled = full(a, 0) > 0
    for _ in range(JACOBI_SWEEPS):
        unsettled = full(a, 0) > 0
        for i in range(a.rows):
            squares[i] = dot_rows(a, i, i)
        for j in range(1, a.rows):
            for i in range(j):
                overlap = dot_rows(a, i, j)
                skewed = abs(overlap) > tolerance * sqrt(squares[i]) * sqrt(squares[j])
                if some(skewed):
                    unsettled |= skewed
                    ratio = (squares[j] - squares[i]) / (2 * overlap)
                    tangent = 1 / (ratio + copysign(sqrt(1 + ratio * ratio), ratio))
                    tangent = where(skewed, tangent, 0)
                    cosine = 1 / sqrt(1 + tangent * tangent)
                    _turn(a, i, j, cosine, cosine * tangent)
                    _turn(companion, i, j, cosine, cosine * tangent)
                    squares[i], squares[j] = dot_rows(a, i, i), dot_rows(a, j, j)
        if not some(unsettled):
            break
    return ~unsettled
