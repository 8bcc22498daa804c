"""The Hermitian eigenproblem on blocks: Householder reduction, then shifted QR sweeps.

The reduction leaves a real tridiagonal matrix, so the sweeps are the same for complex input.
"""

import math
from typing import Any

from riemspd.backends.cpu.blocks import jit, keep_apart, real_part, short, tall
from riemspd.backends.cpu.dense import magnitude, mirror, rescale
from riemspd.backends.cpu.elementary import (
    abs2,
    as_index,
    conj,
    copysign,
    epsilon,
    full,
    larger,
    real,
    some,
    sqrt,
    tiny,
    total,
    where,
)

SWEEPS_PER_EIGENVALUE = 30  # LAPACK's limit; about two are needed
BATCH, CACHED_ROWS = 8, 32  # so many sweeps over so many rows fit in the first cache

# Rows of the work block. Sweep s of a batch has rows COSINE + s and SINE + s, and entry s of STOP.
OFF_DIAGONAL, IMAGE, SCALE, STOP, COSINE = range(5)
SINE, WORK_ROWS = COSINE + BATCH, COSINE + 2 * BATCH


@jit
def _tridiagonalize(a: Any, d: Any, work: Any) -> None:
    """Reduce a from its last row up, leaving in each row the v and τ of its reflector I - τvᴴv.

    It works on the lower triangle, in whole strips, so it needs a few diagonals of the upper one.
    """
    keep_apart()
    negligible = epsilon(a) * epsilon(a)
    for k in range(a.rows - 1, 0, -1):
        last = a[k, k - 1]
        tail = abs2(last - real(last))
        for j in range(k - 1):
            tail += abs2(a[k, j])
        active = tail > negligible * negligible
        norm = copysign(sqrt(tail + abs2(real(last))), real(last))
        tau = where(active, (1 / norm) / (norm + last), 0)
        work[OFF_DIAGONAL, k - 1], d[k] = where(active, -norm, real(last)), real(a[k, k])
        a[k, k - 1], a[k, k] = last + norm, full(a, 0)  # so a strip of v that overruns reads 0

        # The image A vᴴ, then the w for which the new A is A - wv - vᴴwᴴ.
        for i in range(0, k, a.short):
            rows, v, p = short(a, i, k), a[k, short(a, i, k + 1)], full(a, 0)
            for j in range(i, min(i + a.short, k)):
                p += a[rows, j] * conj(a[k, j])
            for j in range(i):
                entries = a[rows, j]
                p += entries * conj(a[k, j])
                work[IMAGE, j] += conj(total(entries * v))
            work[IMAGE, rows] = p
        overlap = full(a, 0)
        for j in range(k):
            overlap += real(a[k, j] * work[IMAGE, j])
        overlap *= 0.5 * conj(tau)
        for j in range(k):
            work[IMAGE, j] = tau * (work[IMAGE, j] - overlap * conj(a[k, j]))
        # Going back up meets first the rows that are still in cache.
        for i in range((k - 1) // a.short * a.short, -1, -a.short):
            rows = short(a, i, k)
            v, w = conj(a[k, rows]), work[IMAGE, rows]
            for j in range(min(i + a.short, k)):
                a[rows, j] = a[rows, j] - w * a[k, j] - v * conj(work[IMAGE, j])
        a[k, k] = tau
    d[0] = real(a[0, 0])


@jit
def _accumulate(a: Any) -> None:
    """Replace the reflectors by the transpose of their product, a strip of rows at a time."""
    keep_apart()
    for i in range(0, a.rows, a.tall):
        for k in range(i, a.rows):
            if k > i:
                rows, overlap = tall(a, i, k), full(a, 0)
                for j in range(k):
                    overlap += a[rows, j] * a[k, j]
                overlap *= a[k, k]
                for j in range(k):
                    a[rows, j] -= overlap * conj(a[k, j])
                a[rows, k] = 0
            if k < i + a.tall:
                for j in range(k):
                    a[k, j] = 0
                a[k, k] = 1


@jit
def _deflate(d: Any, work: Any, stop: int, squared: bool) -> tuple:
    """Zero the negligible couplings at each lane's end, which may be stored ``squared``.

    Returns how many remain, each lane's Wilkinson shift, and the lanes that need one.
    """
    eps = epsilon(d)
    top, square, bottom = full(d, 0), full(d, 1), full(d, 0)
    found, remaining = top > 0, 0
    for i in range(stop - 1, -1, -1):
        e, noise = work[OFF_DIAGONAL, i], 0.25 * eps * (abs(d[i]) + abs(d[i + 1]) + eps)
        coupling = e if squared else e * e
        alive = coupling > noise * noise
        work[OFF_DIAGONAL, i], lowest = where(alive, e, 0), alive & ~found
        top, bottom = where(lowest, d[i], top), where(lowest, d[i + 1], bottom)
        square, found = where(lowest, coupling, square), found | alive
        remaining += some(found)
        if not some(~found):
            remaining += i
            break
    half = 0.5 * (top - bottom)
    return remaining, bottom - square / (half + copysign(sqrt(half * half + square), half)), found


@jit
def _sweep(d: Any, work: Any, stop: int, shift: Any, slot: int) -> None:
    """One QR step, recording its rotations.

    The shift enters every rotation rather than only the first, so it survives the zero couplings
    that each lane has in its own places. Across one, the rotation is exactly the identity.
    """
    keep_apart()
    p, negligible = d[0] - shift, 0.25 * epsilon(d) * epsilon(d)
    cosine, sine, moved = full(d, 1), full(d, 0), full(d, 0)
    for i in range(stop):
        e, next_entry = work[OFF_DIAGONAL, i], d[i + 1] - shift
        coupled, square = e * e > negligible * negligible, p * p + e * e
        radius = sqrt(square)
        inverse = radius * (1 / square)  # the division need not wait for the root
        work[OFF_DIAGONAL, max(i - 1, 0)] = sine * where(coupled, radius, p)
        above = cosine * e
        cosine, sine = where(coupled, p * inverse, 1), where(coupled, e * inverse, 0)
        p = where(coupled, (p * next_entry - e * above) * inverse, next_entry)
        moving = sine * (sine * next_entry + cosine * above)
        d[i] += moving - moved
        moved = moving
        work[COSINE + slot, i], work[SINE + slot, i] = cosine, sine
    work[OFF_DIAGONAL, stop - 1] = sine * p
    d[stop] -= moved


@jit
def _sweep_squares(d: Any, work: Any, stop: int, shift: Any) -> None:
    """The same step with no roots, for eigenvalues alone (Pal, Walker and Kahan).

    The couplings, p, the cosine and the sine are all squared.
    """
    keep_apart()
    gamma, negligible = d[0] - shift, 0.25 * epsilon(d) * epsilon(d)
    p, cosine, sine, moved = gamma * gamma, full(d, 1), full(d, 0), full(d, 0)
    for i in range(stop):
        e, next_entry = work[OFF_DIAGONAL, i], d[i + 1] - shift
        coupled, inverse = e > negligible * negligible, 1 / (p + e)
        work[OFF_DIAGONAL, max(i - 1, 0)] = sine * (p + e)
        turned = p * next_entry - e * gamma
        limit = where(coupled, cosine * e, next_entry * next_entry)  # of the next p
        cosine, sine = where(coupled, p * inverse, 1), where(coupled, e * inverse, 0)
        moving = sine * (next_entry + gamma)
        gamma = where(coupled, turned * inverse, next_entry)
        p = where(p > where(coupled, tiny(d), math.inf), (turned * inverse) * (turned / p), limit)
        d[i] += moving - moved
        moved = moving
    work[OFF_DIAGONAL, stop - 1] = sine * p
    d[stop] -= moved


@jit
def _make_fast(work: Any, stop: int, slot: int) -> bool:
    """Turn a sweep's rotations into fast Givens ones, which take half the arithmetic.

    Each cosine goes into the scales of its two rows, and leaves x + αy and y - βx to be done;
    α and β take the places of the cosine and the sine.
    Returns whether a scale has become so small that another sweep could underflow.
    """
    keep_apart()
    eps = epsilon(work)
    upper, small = work[SCALE, 0], eps > 1
    for i in range(stop):
        cosine, lower = work[COSINE + slot, i], work[SCALE, i + 1]
        cosine = copysign(larger(abs(cosine), 0.125 * eps), cosine)
        work[SCALE, i] = done = cosine * upper
        ratio = work[SINE + slot, i] / (done * lower)
        work[COSINE + slot, i] = ratio * lower * lower
        work[SINE + slot, i] = ratio * upper * upper
        upper = cosine * lower
        small |= abs(done) <= eps * sqrt(eps)
    work[SCALE, stop], work[STOP, slot] = upper, full(work, stop)
    return some(small | (abs(upper) <= eps * sqrt(eps)))


@jit
def _turn(x: Any, y: Any, work: Any, slot: int, i: int) -> tuple:
    return x + work[COSINE + slot, i] * y, y - work[SINE + slot, i] * x


@jit
def _rotate(a: Any, work: Any, sweeps: int) -> None:
    """Apply a batch of sweeps to the rows of a, and then their scales.

    Each sweep follows one row behind the last. So two of them share every load and store, and a
    few rows at a time go through them all.
    """
    keep_apart()
    for slot in range(1, sweeps + 1, 2):  # a pair's second sweep must be as long as its first
        own = as_index(work[STOP, slot]) if slot < sweeps else 0
        for i in range(own, as_index(work[STOP, slot - 1])):
            work[COSINE + slot, i] = work[SINE + slot, i] = 0
    touched = as_index(work[STOP, 0]) + 1
    for start in range(0, touched + sweeps, CACHED_ROWS):
        end = start + CACHED_ROWS
        for j in range(0, a.columns, a.short):
            columns = short(a, j, a.columns)
            for slot in range(0, sweeps, 2):
                stop = as_index(work[STOP, slot])
                first, last = max(start - slot, 1), min(end - slot, stop)
                if first > last:
                    continue
                behind, ahead = a[first - 1, columns], a[first, columns]
                if start == 0:
                    behind, ahead = _turn(behind, ahead, work, slot, 0)
                for i in range(first, last):
                    middle, ahead = _turn(ahead, a[i + 1, columns], work, slot, i)
                    a[i - 1, columns], behind = _turn(behind, middle, work, slot + 1, i - 1)
                if stop < end - slot:
                    behind, ahead = _turn(behind, ahead, work, slot + 1, stop - 1)
                a[last - 1, columns], a[last, columns] = behind, ahead
            for i in range(max(start - sweeps, 0), min(end - sweeps, touched)):
                a[i, columns] *= work[SCALE, i]
    for i in range(touched):
        work[SCALE, i] = 1


@jit
def diagonalize(a: Any, d: Any, scratch: Any, vectors: bool) -> Any:
    """Write the eigenvalues of a's lower triangle to d, unsorted.

    If asked, leave the eigenvectors in a's rows. Returns the lanes that converged.
    """
    keep_apart()
    n, work = a.rows, real_part(scratch)
    scale = magnitude(a, True)
    rescale(a, 1 / scale, True)
    mirror(a, a.short)
    _tridiagonalize(a, d, scratch)
    if vectors:
        _accumulate(a)
    for i in range(n):
        work[SCALE, i] = 1
    for i in range(0 if vectors else n - 1):
        work[OFF_DIAGONAL, i] *= work[OFF_DIAGONAL, i]
    stop, pending, unsettled = n - 1, 0, full(a, 0) > 0
    for _ in range(SWEEPS_PER_EIGENVALUE * n):
        stop, shift, unsettled = _deflate(d, work, stop, not vectors)
        if stop == 0:
            break
        if vectors:
            _sweep(d, work, stop, shift, pending)
            pending += 1
            if _make_fast(work, stop, pending - 1) or pending == BATCH:
                _rotate(a, work, pending)
                pending = 0
        else:
            _sweep_squares(d, work, stop, shift)
    if pending:
        _rotate(a, work, pending)
    poison = full(a, 0)
    for i in range(n):
        d[i] *= scale
        poison += 0 * d[i]  # NaN unless the eigenvalue is finite
    return (poison <= 0) & ~unsettled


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
