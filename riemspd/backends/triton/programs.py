"""The kernels. Each program takes one item of the batch.

Tensors are contiguous, and a result that is None is not wanted. An operand with a ``count`` has
that many matrices, which repeat along the batch. N and M are the sides of the tile for n and m.
"""

import inspect
from collections.abc import Callable

import triton
import triton.language as tl

from riemspd.backends import tolerances
from riemspd.backends.triton.jacobi import decompose, diagonalize
from riemspd.backends.triton.orthogonal import extend
from riemspd.backends.triton.tiles import (
    INFINITY,
    column,
    divide,
    entry,
    every,
    identity,
    item,
    load,
    log_slope,
    multiply,
    store,
    store_vector,
    sym,
    symmetrize,
)
from riemspd.backends.triton.triangular import factorize, substitute

CLOSE = tl.constexpr(tolerances.CLOSE)


def kernel(function: Callable[..., None]) -> triton.JITFunction:
    """Triton would compile again for each number that is 1, and each number or address of 16k."""
    parameters = inspect.signature(function).parameters.values()
    varying = [parameter.name for parameter in parameters if parameter.annotation is tl.tensor]
    return triton.jit(function, do_not_specialize=varying)


@kernel
def faulty(x: tl.tensor, failed: tl.tensor, n: tl.tensor, N: tl.constexpr) -> None:
    """X → whether it is not finite and symmetric."""
    _, sound = symmetrize(load(x, item(), n, n, N, N))
    tl.store(failed + item(), ~sound)


@kernel
def eigh(
    x: tl.tensor,
    values: tl.tensor,
    vectors: tl.tensor,
    failed: tl.tensor,
    n: tl.tensor,
    N: tl.constexpr,
) -> None:
    """X → ascending eigenvalues, eigenvectors as columns."""
    a, sound = symmetrize(load(x, item(), n, n, N, N))
    d, u, settled = diagonalize(tl.where(sound, a, identity(a, n)), n, vectors is not None)
    # An eigenvalue's place is the number of those that come before it.
    i, j = tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    before = (d[:, None] < d[None, :]) | ((d[:, None] == d[None, :]) & (i < j))
    place = tl.sum((before & (i < n)).to(tl.int32), 0)[None, :]
    tl.store(values + item() * n + place, d[None, :], j < n)
    if vectors is not None:
        tl.store(vectors + item() * n * n + (i * n + place), u, (i < n) & (j < n))
    tl.store(failed + item(), ~(sound & settled & every(tl.abs(d) < INFINITY)))


@kernel
def cholesky(
    x: tl.tensor,
    x_count: tl.tensor,
    shift: tl.tensor,
    d_count: tl.tensor,
    factor: tl.tensor,
    inverse: tl.tensor,
    failed: tl.tensor,
    n: tl.tensor,
    N: tl.constexpr,
) -> None:
    """X, a shift s or None → the factor L of X - sI, its inverse."""
    a = load(x, item() % x_count, n, n, N, N)
    if shift is not None:
        a -= tl.load(shift + item() % d_count) * identity(a, n)
    low, sound = factorize(a, n)
    if factor is not None:
        store(factor, low, n, n)
    if inverse is not None:
        store(inverse, substitute(low, identity(a, n), n), n, n)
    tl.store(failed + item(), ~sound)


@kernel
def invert(factor: tl.tensor, inverse: tl.tensor, n: tl.tensor, N: tl.constexpr) -> None:
    """A lower triangular L → its inverse."""
    low = load(factor, item(), n, n, N, N)
    store(inverse, substitute(low, identity(low, n), n), n, n)


@triton.jit
def _factor(
    x: tl.tensor,
    x_count: tl.tensor,
    known: tl.tensor,
    known_count: tl.tensor,
    n: tl.tensor,
    N: tl.constexpr,
) -> tuple:
    """``factorize``, unless the factor is ``known``."""
    if known is None:
        low, sound = factorize(load(x, item() % x_count, n, n, N, N), n)
    else:
        low, sound = load(known, item() % known_count, n, n, N, N), tl.full((), 1, tl.int1)
    return low, sound


@kernel
def pencil(
    x: tl.tensor,
    x_count: tl.tensor,
    y: tl.tensor,
    y_count: tl.tensor,
    x_factor: tl.tensor,
    l_count: tl.tensor,
    y_factor: tl.tensor,
    r_count: tl.tensor,
    logs: tl.tensor,
    vectors: tl.tensor,
    failed: tl.tensor,
    n: tl.tensor,
    N: tl.constexpr,
) -> None:
    """X = LLᵀ, Y = RRᵀ, L and R if known → log λ and eigenvectors of C = L⁻¹YL⁻ᵀ.

    They come from the singular values of L⁻¹R, whose condition number is only the root of C's.
    For a close pair they come from C - I, formed from Y - X without cancellation.
    """
    low, x_sound = _factor(x, x_count, x_factor, l_count, n, N)
    other, y_sound = _factor(y, y_count, y_factor, r_count, n, N)
    sound = x_sound & y_sound
    quotient = tl.where(sound, substitute(low, other, n), 0.0)
    gap = quotient - identity(low, n)
    if tl.sum(gap * gap) <= CLOSE * CLOSE:
        # Reading X and Y again frees their registers until here.
        change = load(y, item() % y_count, n, n, N, N) - load(x, item() % x_count, n, n, N, N)
        excess = sym(substitute(low, tl.trans(substitute(low, sym(change), n)), n))
        d, u, settled = diagonalize(excess, n, vectors is not None)
        d *= log_slope(1 + d)
    else:
        u, d, _, settled = decompose(quotient, n, n, False)
        d = 2 * tl.log(tl.where(tl.arange(0, N) < n, d, 1.0))
    store_vector(logs, d, n)
    if vectors is not None:
        store(vectors, u, n, n)
    tl.store(failed + item(), ~(sound & settled & every(tl.abs(d) < INFINITY)))


@kernel
def svd(
    x: tl.tensor,
    left: tl.tensor,
    values: tl.tensor,
    right: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    N: tl.constexpr,
    M: tl.constexpr,
) -> None:
    """A tall X → U, unsorted σ and V of X = U diag(σ) Vᵀ. If it fails, U and σ are NaN."""
    u, d, v, settled = decompose(load(x, item(), n, m, N, M), n, m, True)
    store(right, v, m, m)
    for j in range(m):
        if entry(d, j) == 0:
            u = extend(u, tl.zeros((N,), u.dtype), j, n)
    sound = settled & every(d < INFINITY)
    store(left, tl.where(sound, u, float("nan")), n, m)
    store_vector(values, tl.where(sound, d, float("nan")), m)


@kernel
def orthonormalize(
    x: tl.tensor, out: tl.tensor, n: tl.tensor, m: tl.tensor, N: tl.constexpr, M: tl.constexpr
) -> None:
    """A tall X → the Q of X = QR, where R has a positive diagonal."""
    a = load(x, item(), n, m, N, M)
    q = tl.zeros_like(a)
    for j in range(m):
        q = extend(q, column(a, j), j, n)
    store(out, q, n, m)


@kernel
def congruence(
    basis: tl.tensor,
    u_count: tl.tensor,
    x: tl.tensor,
    x_count: tl.tensor,
    out: tl.tensor,
    failed: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    N: tl.constexpr,
    M: tl.constexpr,
) -> None:
    """An n × m W, X → WᵀXW."""
    w = load(basis, item() % u_count, n, m, N, M)
    a, sound = symmetrize(load(x, item() % x_count, n, n, N, N))
    store(out, sym(multiply(tl.trans(w), multiply(a, w))), m, m)
    tl.store(failed + item(), ~sound)


@kernel
def compose(
    vectors: tl.tensor,
    u_count: tl.tensor,
    values: tl.tensor,
    d_count: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    N: tl.constexpr,
    M: tl.constexpr,
) -> None:
    """U, d → U diag(d) Uᵀ."""
    u, d = load(vectors, item() % u_count, n, m, N, M), load(values, item() % d_count, 1, m, 1, M)
    store(out, sym(multiply(u * d, tl.trans(u))), n, n)


@kernel
def weigh(
    vectors: tl.tensor,
    u_count: tl.tensor,
    x: tl.tensor,
    x_count: tl.tensor,
    weights: tl.tensor,
    d_count: tl.tensor,
    out: tl.tensor,
    n: tl.tensor,
    N: tl.constexpr,
    LOGARITHM: tl.constexpr,
) -> None:
    """U, X, K → U (K ∘ UᵀXU) Uᵀ.

    With ``LOGARITHM``, K is a row of eigenvalues, and stands for the logarithm's divided
    differences at them.
    """
    u = load(vectors, item() % u_count, n, n, N, N)
    inner = multiply(tl.trans(u), multiply(sym(load(x, item() % x_count, n, n, N, N)), u))
    if LOGARITHM:
        d = tl.where(tl.arange(0, N)[None, :] < n, load(weights, item() % d_count, 1, n, 1, N), 1.0)
        larger, smaller = tl.maximum(d, tl.trans(d)), tl.minimum(d, tl.trans(d))
        inner *= divide(log_slope(divide(smaller, larger)), larger)
    else:
        inner *= load(weights, item() % d_count, n, n, N, N)
    store(out, sym(multiply(multiply(u, inner), tl.trans(u))), n, n)
