"""The kernels. Each thread runs one, and claims blocks of the batch until none is left.

A docstring lists the operands in order. Eigenvalues, weights and the like are real whatever the
job's dtype is.
"""

from typing import Any

from riemspd.backends.cpu import dense, eigen, layout, orthogonal, triangular
from riemspd.backends.cpu.blocks import adjoint, jit, transpose
from riemspd.backends.cpu.dense import GENERAL, HERMITIAN, LOWER, UPPER, multiply
from riemspd.backends.cpu.elementary import (
    abs2,
    conj,
    copysign,
    epsilon,
    full,
    larger,
    log_slope,
    log_sum,
    some,
    sqrt,
    tiny,
    where,
)
from riemspd.backends.cpu.jobs import (
    Job,
    block_for,
    changes,
    claim,
    finish,
    load,
    read,
    reals,
    refresh,
    scratch,
    store,
    wanted,
)
from riemspd.backends.tolerances import CLOSE


@jit
def _eigen_work(job: Job, n: int) -> Any:
    return scratch(job, eigen.WORK_ROWS, max(n, eigen.BATCH))


def eigh(job: Job) -> None:
    """X → eigenvalues, eigenvectors as rows. The option sorts them."""
    a, d = block_for(job, 0), block_for(reals(job), 1)
    work = _eigen_work(job, a.rows)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, a)
        sound = dense.symmetrize(a)
        sound &= eigen.diagonalize(a, d, work, wanted(job, 2))
        if read(job, layout.OPTION):
            eigen.sort(d, a, wanted(job, 2))
        store(job, 1, first, d)
        store(job, 2, first, a)
        first = finish(job, first, sound)


def cholesky(job: Job) -> None:
    """X, a shift s → the factor L of X - sI, and its inverse.

    The options are CHECK_ONLY, and INVERT_ONLY for an X that is a factor already.
    """
    a, shift = block_for(job, 0), scratch(reals(job), 1, 1)
    low, inverse = scratch(job, a.rows, a.rows), scratch(job, a.rows, a.rows)
    option, first = read(job, layout.OPTION), claim(job)
    while first >= 0:
        load(job, 0, first, a)
        sound = full(a, 1) > 0 if option == layout.INVERT_ONLY else dense.symmetrize(a)
        if wanted(job, 1):
            load(job, 1, first, shift)
            for i in range(a.rows):
                a[i, i] -= shift[0]
        if not option:
            sound &= triangular.factorize(a, low, inverse)
        store(job, 2, first, low)
        if wanted(job, 3):
            triangular.invert(a if option == layout.INVERT_ONLY else low, inverse)
            store(job, 3, first, inverse)
        first = finish(job, first, sound)


def product(job: Job) -> None:
    """A, B, C → AB, or with C the gradient of BᴴAB in B: 2 sym(A) B sym(C)."""
    a, b, c, out = block_for(job, 0), block_for(job, 1), block_for(job, 2), block_for(job, 3)
    partial = scratch(job, a.rows, b.columns)
    first = claim(job)
    while first >= 0:
        refresh(job, 0, first, a)
        refresh(job, 1, first, b)
        if wanted(job, 2):
            load(job, 2, first, c)
            dense.symmetrize(a)
            dense.symmetrize(c)
            dense.rescale(c, full(a, 2), False)
            multiply(a, b, partial, GENERAL)
            multiply(partial, c, out, GENERAL)
        else:
            multiply(a, b, out, GENERAL)
        store(job, 3, first, out)
        first = finish(job, first, full(a, 1) > 0)


def congruence(job: Job) -> None:
    """W, X → WᴴXW. It checks X."""
    w, x, out = block_for(job, 0), block_for(job, 1), block_for(job, 2)
    partial = scratch(job, w.columns, w.rows)
    first = claim(job)
    while first >= 0:
        refresh(job, 0, first, w)
        load(job, 1, first, x)
        sound = dense.symmetrize(x)
        multiply(adjoint(w), adjoint(x), partial, GENERAL)
        multiply(partial, w, out, HERMITIAN)
        store(job, 2, first, out)
        first = finish(job, first, sound)


def weigh(job: Job) -> None:
    """U, X, K → U (K ∘ UᴴXU) Uᴴ.

    With the option, K is one row of eigenvalues, and stands for the divided differences of their
    logarithms.
    """
    u, x, weights = block_for(job, 0), block_for(job, 1), block_for(reals(job), 2)
    partial, inner = scratch(job, u.rows, u.rows), scratch(job, u.rows, u.rows)
    logs, logarithm = scratch(reals(job), 1, u.rows), read(job, layout.OPTION)
    first = claim(job)
    while first >= 0:
        refresh(job, 0, first, u)
        refresh(job, 2, first, weights)
        if changes(job, 1, first):
            load(job, 1, first, x)
            dense.symmetrize(x)
        multiply(adjoint(u), adjoint(x), partial, GENERAL)
        multiply(partial, u, inner, HERMITIAN)
        for i in range(u.rows):
            if logarithm:
                logs[i] = log_sum(full(u, 0), weights[i] / weights[0])
            for j in range(i + 1):
                if logarithm:
                    entry = inner[i, j] * log_slope(weights[i], weights[j], logs[i] - logs[j])
                else:
                    entry = inner[i, j] * weights[i, j]
                inner[i, j], inner[j, i] = entry, conj(entry)
        multiply(u, adjoint(inner), partial, GENERAL)
        multiply(partial, adjoint(u), inner, HERMITIAN)
        store(job, 3, first, inner)
        first = finish(job, first, full(u, 1) > 0)


def compose(job: Job) -> None:
    """U, d → U diag(d) Uᴴ."""
    u, d, out = block_for(job, 0), block_for(reals(job), 1), block_for(job, 2)
    scaled = scratch(job, u.rows, u.columns)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, u)
        load(job, 1, first, d)
        for i in range(u.rows):
            for j in range(u.columns):
                scaled[i, j] = u[i, j] * d[j]
        multiply(scaled, adjoint(u), out, HERMITIAN)
        store(job, 2, first, out)
        first = finish(job, first, full(u, 1) > 0)


def separation(job: Job) -> None:
    """U, f, V, g → ‖V diag(g) Vᴴ - U diag(f) Uᴴ‖, as the root of Σ |uᵢᴴvⱼ|² (gⱼ - fᵢ)²."""
    u, v = block_for(job, 0), block_for(job, 2)
    f, g, out = block_for(reals(job), 1), block_for(reals(job), 3), block_for(reals(job), 4)
    overlaps = scratch(job, u.rows, u.rows)
    first = claim(job)
    while first >= 0:
        refresh(job, 0, first, u)
        refresh(job, 1, first, f)
        refresh(job, 2, first, v)
        refresh(job, 3, first, g)
        multiply(adjoint(u), v, overlaps, GENERAL)
        scale = larger(dense.magnitude(f, False), dense.magnitude(g, False))
        inverse, square = 1 / scale, full(u, 0)
        for i in range(u.rows):
            row = full(u, 0)
            for j in range(u.rows):
                row += abs2(overlaps[i, j] * (g[j] * inverse - f[i] * inverse))
            square += row
        out[0] = scale * sqrt(square)
        store(job, 4, first, out)
        first = finish(job, first, full(u, 1) > 0)


@jit
def _near_identity(m: Any) -> Any:
    """The lanes where a lower triangular m is CLOSE to the identity."""
    square = full(m, 0)
    for i in range(m.rows):
        square += abs2(m[i, i] - 1)
    for i in range(m.rows if some(square <= CLOSE**2) else 0):
        for j in range(i):
            square += abs2(m[i, j])
    return square <= CLOSE**2


@jit
def _load_factor(job: Job, operand: int, first: int, matrix: Any, factor: Any, work: Any) -> Any:
    """Load a factor, two operands on, or find it from its matrix. Return the sound lanes."""
    if wanted(job, operand + 2):
        load(job, operand + 2, first, factor)
        return full(factor, 1) > 0
    load(job, operand, first, matrix)
    return dense.symmetrize(matrix) & triangular.factorize(matrix, factor, work)


def pencil(job: Job) -> None:
    """A, B, their factors L and M if known → log eigenvalues of C = L⁻¹BL⁻ᴴ, eigenvectors as rows.

    It decomposes (C/g² - g²C⁻¹)/2, the sinh of log C - 2 log g, whose norm is only the root of
    C's condition number, so the result is as accurate as from singular values. For a close pair
    it decomposes C - I, formed from B - A without cancellation.
    """
    a, b, d = block_for(job, 0), block_for(job, 1), block_for(reals(job), 4)
    n, work = a.rows, _eigen_work(job, a.rows)
    low = block_for(job, 2) if wanted(job, 2) else scratch(job, n, n)
    m = block_for(job, 3) if wanted(job, 3) else scratch(job, n, n)
    inverse, c = scratch(job, n, n), scratch(job, n, n)
    definite = full(a, 1) > 0
    first = claim(job)
    while first >= 0:
        if changes(job, 0, first):
            definite = _load_factor(job, 0, first, a, low, inverse)
        sound = definite & _load_factor(job, 1, first, b, m, inverse)
        triangular.substitute(low, m, True)
        close, gain = _near_identity(m), full(a, 1)
        if some(close):
            for operand, matrix in enumerate((a, b)):
                if wanted(job, operand + 2):
                    load(job, operand, first, matrix)
                    dense.symmetrize(matrix)
            for i in range(n):
                for j in range(n):
                    c[i, j] = b[i, j] - a[i, j]
            triangular.substitute(low, c, False)
            for i in range(n):  # its adjoint, to solve from the other side
                for j in range(i + 1):
                    c[i, j], c[j, i] = conj(c[j, i]), conj(c[i, j])
            triangular.substitute(low, c, False)
        if some(~close):
            # C = MMᴴ. The gain gives its two terms the same size.
            size = dense.magnitude(m, True)
            dense.rescale(m, 1 / size, True)
            triangular.invert(m, inverse)
            spread = dense.magnitude(inverse, True)
            gain = where(close, 1, size / sqrt(spread))
            multiply(m, adjoint(m), b, LOWER)
            multiply(adjoint(inverse), inverse, m, UPPER)
            up, down = 0.5 * spread, 0.5 / spread
            for i in range(n):
                for j in range(i + 1):
                    b[i, j] = up * b[i, j] - down * m[i, j]
        for i in range(n if some(close) else 0):
            for j in range(i + 1):
                b[i, j] = where(close, c[i, j], b[i, j])
        sound &= eigen.diagonalize(b, d, work, wanted(job, 5))
        offset = 2 * log_sum(full(a, 0), gain)
        for i in range(n):
            s = d[i]
            excess = where(close, s, abs(s) + s * s / (1 + sqrt(1 + s * s)))  # for asinh|s|
            d[i] = copysign(log_sum(full(a, 1), excess), s) + offset
        store(job, 4, first, d)
        store(job, 5, first, b)
        first = finish(job, first, sound)


def svd(job: Job) -> None:
    """X → left singular vectors as rows, singular values, right singular vectors as rows."""
    x, left, right = block_for(job, 0), block_for(job, 1), block_for(job, 3)
    d, work = block_for(reals(job), 2), _eigen_work(job, x.columns)
    gram = scratch(job, x.columns, x.columns)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, x)
        scale = dense.magnitude(x, False)
        dense.rescale(x, 1 / scale, False)
        # XᴴX squares the condition number, so its eigenvectors are only a start for Jacobi.
        multiply(adjoint(x), x, right, HERMITIAN)
        sound = eigen.diagonalize(right, d, work, True)
        multiply(right, transpose(x), left, GENERAL)
        sound &= orthogonal.jacobi(left, right, d, gram)
        for i in range(left.rows):
            length = orthogonal.normalize_row(left, i)
            sound &= length > sqrt(tiny(x) / epsilon(x))
            d[i] = length * scale
        store(job, 1, first, left)
        store(job, 2, first, d)
        store(job, 3, first, right)
        first = finish(job, first, sound)


def orthonormalize(job: Job) -> None:
    """X → the Q of X = QR, where R has a positive diagonal."""
    x = block_for(job, 0)
    work = scratch(job, 1, x.columns)
    first = claim(job)
    while first >= 0:
        load(job, 0, first, x)
        sound = orthogonal.gram_schmidt(transpose(x), work)
        store(job, 1, first, x)
        first = finish(job, first, sound)
