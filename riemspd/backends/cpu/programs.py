"""The kernels. Each thread runs one, and claims blocks of the batch until none is left.

A docstring lists the operands in order. The last one always flags the items that failed.
"""

from typing import Any

from riemspd.backends.cpu import dense, eigen, layout, orthogonal, triangular
from riemspd.backends.cpu.blocks import jit, transpose
from riemspd.backends.cpu.dense import GENERAL, LOWER, SYMMETRIC, UPPER, multiply
from riemspd.backends.cpu.jobs import (
    Job,
    block_for,
    claim,
    finish,
    load,
    precision,
    read,
    refresh,
    scratch,
    store,
    wanted,
)
from riemspd.backends.cpu.lanes import epsilon, full, some, sqrt, tiny, where
from riemspd.backends.tolerances import CLOSE


def eigh(job: Job) -> None:
    """X → eigenvalues, eigenvectors as rows. The option sorts them."""
    a, d = block_for(job, 0), block_for(job, 1)
    work, flags = scratch(job, eigen.WORK_ROWS, a.rows), scratch(job, 1, 1)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, a)
        sound = dense.symmetrize(a)
        sound &= eigen.diagonalize(a, d, work, wanted(job, 2))
        if read(job, layout.OPTION):
            eigen.sort(d, a, wanted(job, 2))
        store(job, 1, first, d)
        store(job, 2, first, a)
        first = finish(job, 3, first, flags, sound)


def cholesky(job: Job) -> None:
    """X, a shift s → the factor L of X - sI, and its inverse. The option only checks X."""
    a, flags = block_for(job, 0), scratch(job, 1, 1)
    low, inverse = scratch(job, a.rows, a.rows), scratch(job, a.rows, a.rows)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, a)
        sound = dense.symmetrize(a)
        if wanted(job, 1):
            load(job, 1, first, flags)
            for i in range(a.rows):
                a[i, i] -= flags[0]
        if not read(job, layout.OPTION):
            sound &= triangular.factorize(a, low, inverse, precision(job))
        store(job, 2, first, low)
        if wanted(job, 3):
            triangular.invert(low, inverse)
            store(job, 3, first, inverse)
        first = finish(job, 4, first, flags, sound)


def product(job: Job) -> None:
    """A, B, C → AB, or with C the gradient of BᵀAB in B: 2 sym(A) B sym(C)."""
    a, b, c, out = block_for(job, 0), block_for(job, 1), block_for(job, 2), block_for(job, 3)
    partial, flags = scratch(job, a.rows, b.columns), scratch(job, 1, 1)
    first = claim(job)
    while first >= 0:
        refresh(job, 0, first, a)
        refresh(job, 1, first, b)
        if wanted(job, 2):
            refresh(job, 2, first, c)
            dense.symmetrize(a)
            dense.symmetrize(c)
            multiply(a, b, partial, GENERAL)
            multiply(partial, c, out, GENERAL)
            dense.rescale(out, full(a, 2))
        else:
            multiply(a, b, out, GENERAL)
        store(job, 3, first, out)
        first = finish(job, 4, first, flags, full(a, 1) > 0)


def congruence(job: Job) -> None:
    """W, X → WᵀXW. The option checks X."""
    w, x, out = block_for(job, 0), block_for(job, 1), block_for(job, 2)
    partial, flags = scratch(job, w.columns, w.rows), scratch(job, 1, 1)
    first = claim(job)
    while first >= 0:
        refresh(job, 0, first, w)
        load(job, 1, first, x)
        sound = dense.symmetrize(x) | (full(x, read(job, layout.OPTION)) <= 0)
        multiply(transpose(w), transpose(x), partial, GENERAL)
        multiply(partial, w, out, SYMMETRIC)
        store(job, 2, first, out)
        first = finish(job, 3, first, flags, sound)


def weigh(job: Job) -> None:
    """U, X, K → U (K ∘ UᵀXU) Uᵀ.

    With the option, K has two rows, of eigenvalues and their logarithms, and stands for the
    divided differences of the logarithm.
    """
    u, x, weights = block_for(job, 0), block_for(job, 1), block_for(job, 2)
    partial, inner = scratch(job, u.rows, u.rows), scratch(job, u.rows, u.rows)
    flags, logarithm = scratch(job, 1, 1), read(job, layout.OPTION)
    first = claim(job)
    while first >= 0:
        refresh(job, 0, first, u)
        load(job, 1, first, x)
        refresh(job, 2, first, weights)
        dense.symmetrize(x)
        multiply(transpose(u), transpose(x), partial, GENERAL)
        multiply(partial, u, inner, SYMMETRIC)
        for i in range(u.rows):
            for j in range(i + 1):
                weight = _log_slope(weights, i, j, precision(job)) if logarithm else weights[i, j]
                inner[i, j] = inner[j, i] = weight * inner[i, j]
        multiply(u, transpose(inner), partial, GENERAL)
        multiply(partial, transpose(u), inner, SYMMETRIC)
        store(job, 3, first, inner)
        first = finish(job, 4, first, flags, full(u, 1) > 0)


@jit
def _log_slope(table: Any, i: int, j: int, eps: float) -> Any:
    """(log a - log b)/(a - b), with the series of 2 atanh((a - b)/(a + b)) where that cancels."""
    gap, total = table[0, i] - table[0, j], table[0, i] + table[0, j]
    near = abs(gap) <= 0.25 * total
    inverse = 1 / where(near, total, gap)
    square, series = (gap * inverse) * (gap * inverse), full(gap, 0)
    for k in range(5 if eps > 1e-10 else 12, -1, -1):
        series = series * square + 2 / (2 * k + 1)
    return where(near, series, table[1, i] - table[1, j]) * inverse


def compose(job: Job) -> None:
    """U, d → U diag(d) Uᵀ."""
    u, d, out = block_for(job, 0), block_for(job, 1), block_for(job, 2)
    scaled, flags = scratch(job, u.rows, u.columns), scratch(job, 1, 1)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, u)
        load(job, 1, first, d)
        for i in range(u.rows):
            for j in range(u.columns):
                scaled[i, j] = u[i, j] * d[j]
        multiply(scaled, transpose(u), out, SYMMETRIC)
        store(job, 2, first, out)
        first = finish(job, 3, first, flags, full(u, 1) > 0)


@jit
def _distance_from_identity(m: Any) -> Any:
    total = full(m, 0)
    for i in range(m.rows):
        for j in range(i):
            total += m[i, j] * m[i, j]
        total += (m[i, i] - 1) * (m[i, i] - 1)
    return sqrt(total)


def pencil(job: Job) -> None:
    """A, B → t, a gain g, eigenvectors as rows, of C = L⁻¹BL⁻ᵀ for A = LLᵀ.

    The logarithms of its eigenvalues are sign(t) log1p|t| + 2 log g. They come from
    (C/g² - g²C⁻¹)/2, the sinh of log C - 2 log g, whose norm is only the root of
    C's condition number, so the result is as accurate as from singular values. For a close pair
    it decomposes C - I, formed from B - A without cancellation.
    """
    a, b, d, gain = block_for(job, 0), block_for(job, 1), block_for(job, 2), scratch(job, 1, 1)
    n = a.rows
    low, m, inverse = scratch(job, n, n), scratch(job, n, n), scratch(job, n, n)
    work = scratch(job, eigen.WORK_ROWS, n)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, a)
        load(job, 1, first, b)
        sound = dense.symmetrize(a) & dense.symmetrize(b)
        sound &= triangular.factorize(a, low, inverse, precision(job))
        sound &= triangular.factorize(b, m, inverse, precision(job))
        triangular.substitute(low, m, True)
        close = _distance_from_identity(m) <= CLOSE
        if some(close):
            for i in range(n):
                for j in range(n):
                    b[i, j] -= a[i, j]
            triangular.substitute(low, b, False)
            triangular.substitute(low, transpose(b), False)
        if some(~close):
            triangular.invert(m, inverse)
            gain[0] = sqrt(dense.magnitude(m)) / sqrt(dense.magnitude(inverse))
            dense.rescale(m, 1 / gain[0])
            dense.rescale(inverse, gain[0])
            multiply(m, transpose(m), a, LOWER)
            multiply(transpose(inverse), inverse, low, UPPER)
            for i in range(n):
                for j in range(i + 1):
                    b[i, j] = b[j, i] = where(close, b[i, j], 0.5 * (a[i, j] - low[i, j]))
        gain[0] = where(close, 1, gain[0])
        sound &= eigen.diagonalize(b, d, work, wanted(job, 4))
        for i in range(n):
            s = d[i]
            far = s + s * abs(s) / (1 + sqrt(1 + s * s))
            d[i] = where(close, where(s > 0, s, s / (1 + s)), far)
        store(job, 2, first, d)
        store(job, 3, first, gain)
        store(job, 4, first, b)
        first = finish(job, 5, first, gain, sound)


def svd(job: Job) -> None:
    """X → left singular vectors as rows, singular values, right singular vectors as rows."""
    x, left, d, right = block_for(job, 0), block_for(job, 1), block_for(job, 2), block_for(job, 3)
    work, flags = scratch(job, eigen.WORK_ROWS, x.columns), scratch(job, 1, 1)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, x)
        scale = dense.magnitude(x)
        dense.rescale(x, 1 / scale)
        # XᵀX squares the condition number, so its eigenvectors are only a start for Jacobi.
        multiply(transpose(x), x, right, SYMMETRIC)
        sound = eigen.diagonalize(right, d, work, True)
        multiply(right, transpose(x), left, GENERAL)
        sound &= orthogonal.jacobi(left, right, d)
        for i in range(left.rows):
            length = orthogonal.normalize_row(left, i)
            sound &= length > sqrt(tiny(x) / epsilon(x))
            d[i] = length * scale
        store(job, 1, first, left)
        store(job, 2, first, d)
        store(job, 3, first, right)
        first = finish(job, 4, first, flags, sound)


def orthonormalize(job: Job) -> None:
    """X → the Q of X = QR, where R has a positive diagonal."""
    x = block_for(job, 0)
    work, flags = scratch(job, 1, x.columns), scratch(job, 1, 1)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, x)
        sound = orthogonal.gram_schmidt(transpose(x), work)
        store(job, 1, first, x)
        first = finish(job, 2, first, flags, sound)
