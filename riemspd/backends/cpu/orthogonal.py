"""Making the rows of a block orthogonal: Gram-Schmidt, and one-sided Jacobi."""

from typing import Any

from riemspd.backends.cpu.blocks import adjoint, jit, keep_apart, tall
from riemspd.backends.cpu.dense import HERMITIAN, multiply
from riemspd.backends.cpu.elementary import (
    abs2,
    conj,
    copysign,
    epsilon,
    extent,
    full,
    real,
    some,
    sqrt,
    tiny,
    where,
)

JACOBI_SWEEPS = 30


@jit
def normalize_row(a: Any, i: int) -> Any:
    """Give row i unit length, and return the length it had."""
    square = full(a, 0)
    for k in range(a.columns):
        square += abs2(a[i, k])
    length = sqrt(square)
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
            for j in range(0, i, a.tall):
                earlier, overlaps = tall(a, j, i), full(a, 0)
                for k in range(a.columns):
                    overlaps += a[i, k] * conj(a[earlier, k])
                work[earlier] = overlaps
            for k in range(0, a.columns, a.tall):
                columns = tall(a, k, a.columns)
                rest = a[i, columns]
                for j in range(i):
                    rest -= work[j] * a[j, columns]
                a[i, columns] = rest
            kept = normalize_row(a, i) > 0.7
            if not some(~kept):
                break
        sound &= kept
    return sound


@jit
def _turn(a: Any, i: int, j: int, cosine: Any, sine: Any) -> None:
    keep_apart()
    for k in range(a.columns):
        x, y = a[i, k], a[j, k]
        a[i, k], a[j, k] = cosine * x - sine * y, conj(sine) * x + cosine * y


@jit
def _orthogonalize(a: Any, companion: Any, i: int, j: int, tolerance: Any) -> Any:
    """Rotate two rows of both blocks so that a's are orthogonal. Return the lanes that were not."""
    keep_apart()
    overlap = first = second = full(a, 0)
    for k in range(a.columns):
        overlap += a[i, k] * conj(a[j, k])
        first, second = first + abs2(a[i, k]), second + abs2(a[j, k])
    skewed = extent(overlap) > tolerance * sqrt(first) * sqrt(second)
    if some(skewed):
        phase = overlap / extent(overlap)
        phase = phase / sqrt(abs2(phase))
        ratio = (second - first) / (2 * real(overlap * conj(phase)))
        tangent = where(skewed, 1 / (ratio + copysign(sqrt(1 + ratio * ratio), ratio)), 0)
        cosine = 1 / sqrt(1 + tangent * tangent)
        sine = where(skewed, cosine * tangent * phase, 0)
        _turn(a, i, j, cosine, sine)
        _turn(companion, i, j, cosine, sine)
    return skewed


@jit
def jacobi(a: Any, companion: Any, lengths: Any, gram: Any) -> Any:
    """Rotate pairs of rows, of both blocks alike, until a's are orthogonal.

    Returns the lanes that converged.
    """
    keep_apart()
    tolerance = epsilon(a) * sqrt(full(a, a.columns))
    unsettled = full(a, 0) > 0
    for _ in range(JACOBI_SWEEPS):
        unsettled = full(a, 0) > 0
        # One product finds the few pairs that need a look, faster than a dot for each.
        multiply(a, adjoint(a), gram, HERMITIAN)
        for j in range(a.rows):
            lengths[j] = sqrt(real(gram[j, j]))
            for i in range(j):
                if some(extent(gram[j, i]) > tolerance * lengths[i] * lengths[j]):
                    unsettled |= _orthogonalize(a, companion, i, j, tolerance)
        if not some(unsettled):
            break
    return ~unsettled
