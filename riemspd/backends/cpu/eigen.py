"""The symmetric eigenproblem on blocks: Householder reduction, then shifted QR sweeps."""

from typing import Any

from riemspd.backends.cpu.blocks import jit, keep_apart
from riemspd.backends.cpu.dense import magnitude, rescale
from riemspd.backends.cpu.lanes import copysign, epsilon, full, some, sqrt, where

SWEEPS_PER_EIGENVALUE = 30  # LAPACK's limit; about two are needed

# Rows of the work block.
OFF_DIAGONAL, TAU, COSINE, SINE, WORK_ROWS = range(5)


@jit
def _tridiagonalize(a: Any, d: Any, work: Any) -> None:
    """Reduce a from its last row up, leaving in each row the v of its reflector I - τvvᵀ."""
    keep_apart()
    negligible = epsilon(a) * epsilon(a)
    for k in range(a.rows - 1, 0, -1):
        last, tail = a[k, k - 1], full(a, 0)
        for j in range(k - 1):
            tail += a[k, j] * a[k, j]
            d[j] = 0
        active = tail > negligible * negligible
        norm = copysign(sqrt(tail + last * last), last)
        tau = where(active, 1 / (norm * (norm + last)), 0)
        work[OFF_DIAGONAL, k - 1], work[TAU, k] = where(active, -norm, last), tau
        a[k, k - 1], d[k - 1], d[k] = last + norm, full(a, 0), a[k, k]

        # d[:k] = A v from the lower triangle, two rows a pass.
        if k % 2:
            d[0] = a[0, 0] * a[k, 0]
        for i in range(k % 2, k, 2):
            v, v2 = a[k, i], a[k, i + 1]
            p, p2 = a[i, i] * v + a[i + 1, i] * v2, a[i + 1, i] * v + a[i + 1, i + 1] * v2
            for j in range(i):
                p += a[i, j] * a[k, j]
                p2 += a[i + 1, j] * a[k, j]
                d[j] = d[j] + a[i, j] * v + a[i + 1, j] * v2
            d[i], d[i + 1] = p, p2
        along = full(a, 0)
        for j in range(k):
            d[j] *= tau
            along += d[j] * a[k, j]
        along *= 0.5 * tau
        for j in range(k):
            d[j] -= along * a[k, j]
        for i in range(0, k, 2):
            i2 = min(i + 1, k - 1)
            v, v2, p, p2 = a[k, i], a[k, i2], d[i], d[i2]
            for j in range(i2 + 1):
                x, y = a[k, j], d[j]
                a[i, j], a[i2, j] = a[i, j] - v * y - p * x, a[i2, j] - v2 * y - p2 * x
    d[0] = a[0, 0]


@jit
def _accumulate(a: Any, work: Any) -> None:
    """Replace the reflectors by their product, growing it from the top left corner."""
    keep_apart()
    a[0, 0] = 1
    for k in range(1, a.rows):
        for i in range(0, k, 2):
            i2 = min(i + 1, k - 1)
            p = p2 = full(a, 0)
            for j in range(k):
                p += a[i, j] * a[k, j]
                p2 += a[i2, j] * a[k, j]
            p, p2 = p * work[TAU, k], p2 * work[TAU, k]
            for j in range(k):
                a[i, j], a[i2, j] = a[i, j] - p * a[k, j], a[i2, j] - p2 * a[k, j]
        for j in range(k):
            a[k, j] = a[j, k] = 0
        a[k, k] = 1


@jit
def _deflate(d: Any, work: Any, stop: int) -> tuple:
    """Zero the negligible couplings. Return how many remain, and each lane's Wilkinson shift."""
    eps = epsilon(d)
    top, coupling, bottom = full(d, 0), full(d, 1), full(d, 0)
    remaining = 0
    for i in range(stop):
        e = work[OFF_DIAGONAL, i]
        alive = abs(e) > 0.25 * eps * (abs(d[i]) + abs(d[i + 1]) + eps)
        work[OFF_DIAGONAL, i] = where(alive, e, 0)
        top, bottom = where(alive, d[i], top), where(alive, d[i + 1], bottom)
        coupling = where(alive, e, coupling)
        if some(alive):
            remaining = i + 1
    half, square = 0.5 * (top - bottom), coupling * coupling
    return remaining, bottom - square / (half + copysign(sqrt(half * half + square), half))


@jit
def _sweep(d: Any, work: Any, stop: int, shift: Any) -> None:
    """One QR step, recording its rotations.

    The shift enters every rotation rather than only the first, so it survives the zero couplings
    that each lane has in its own places. Across one, the rotation is exactly the identity.
    """
    p = d[0] - shift
    cosine, sine, moved = full(d, 1), full(d, 0), full(d, 0)
    for i in range(stop):
        e, next_entry = work[OFF_DIAGONAL, i], d[i + 1] - shift
        coupled = abs(e) > 0
        radius = sqrt(p * p + e * e)
        inverse = 1 / radius
        if i > 0:
            work[OFF_DIAGONAL, i - 1] = sine * where(coupled, radius, p)
        above = cosine * e
        cosine, sine = where(coupled, p * inverse, 1), where(coupled, e * inverse, 0)
        p = where(coupled, (p * next_entry - e * above) * inverse, next_entry)
        moving = sine * (sine * next_entry + cosine * above)
        d[i] += moving - moved
        moved = moving
        work[COSINE, i], work[SINE, i] = cosine, sine
    work[OFF_DIAGONAL, stop - 1] = sine * p
    d[stop] -= moved


@jit
def _rotate(a: Any, work: Any, stop: int) -> None:
    """Apply a sweep's rotations to the rows of a, carrying two columns down in registers."""
    for j in range(0, a.columns, 2):
        j2 = min(j + 1, a.columns - 1)
        x, x2 = a[0, j], a[0, j2]
        for i in range(stop):
            c, s, y, y2 = work[COSINE, i], work[SINE, i], a[i + 1, j], a[i + 1, j2]
            a[i, j], a[i, j2] = c * x + s * y, c * x2 + s * y2
            x, x2 = c * y - s * x, c * y2 - s * x2
        a[stop, j], a[stop, j2] = x, x2


@jit
def diagonalize(a: Any, d: Any, work: Any, vectors: bool) -> Any:
    """Write a's eigenvalues to d, unsorted, and if asked leave its eigenvectors in its rows.

    Returns the lanes that converged.
    """
    keep_apart()
    n = a.rows
    scale = magnitude(a)
    rescale(a, 1 / scale)
    _tridiagonalize(a, d, work)
    if vectors:
        _accumulate(a, work)
    stop = n - 1
    for _ in range(SWEEPS_PER_EIGENVALUE * n):
        stop, shift = _deflate(d, work, stop)
        if stop == 0:
            break
        _sweep(d, work, stop, shift)
        if vectors:
            _rotate(a, work, stop)
    rescale(d, scale)
    left = full(a, 0)
    for i in range(n):
        left += 0 * d[i]  # NaN unless the eigenvalue is finite
    for i in range(stop):
        left += abs(work[OFF_DIAGONAL, i])
    return left <= 0


@jit
def sort(d: Any, a: Any, vectors: bool) -> None:
    """Order d, and with it the rows of a, by Batcher's odd-even merges: the same in all lanes."""
    n, run = a.rows, 1
    while run < n:
        gap = run
        while gap > 0:
            for i in range(gap % run, n - gap):
                j = i + gap
                if (i - gap % run) & gap == 0 and i ^ j < 2 * run:
                    swap = d[i] > d[j]
                    d[i], d[j] = where(swap, d[j], d[i]), where(swap, d[i], d[j])
                    for k in range(n if vectors and some(swap) else 0):
                        x, y = a[i, k], a[j, k]
                        a[i, k], a[j, k] = where(swap, y, x), where(swap, x, y)
            gap //= 2
        run *= 2
