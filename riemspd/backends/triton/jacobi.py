"""Jacobi's methods on tiles: two-sided for eigenvalues, one-sided for singular values.

Step k of a sweep turns every index i against its partner i XOR k at once, so that a sweep meets
each pair once. A coupling is judged beside its own two diagonal entries, which keeps the small
eigenvalues of a graded matrix accurate. Padding is coupled to nothing, and so never moves.
"""

import triton
import triton.language as tl

from riemspd.backends import tolerances
from riemspd.backends.triton.tiles import (
    diagonal,
    divide,
    epsilon,
    every,
    identity,
    magnitude,
    sqrt,
)

SWEEPS = tl.constexpr(60)  # about eight are needed

graded_resolution = triton.constexpr_function(tolerances.graded_resolution)


@triton.jit
def _steps(n: tl.tensor) -> tl.tensor:
    """The largest i XOR j of two indices below n."""
    steps = 0
    while steps < n - 1:
        steps = 2 * steps + 1
    return steps


@triton.jit
def _rotation(d: tl.tensor, coupling: tl.tensor, active: tl.tensor, partner: tl.tensor) -> tuple:
    """tan θ, sin θ and tan(θ/2) of the smaller angle that uncouples each ``active`` pair."""
    i = tl.arange(0, d.shape[0])
    cotangent = divide(d - tl.gather(d, partner, 0), tl.where(active, 2 * coupling, 1.0))  # of 2θ
    size = tl.abs(cotangent)
    cosecant = tl.where(size * epsilon(d.dtype) > 1, size, sqrt(1 + size * size))
    tangent = tl.where(active, divide(tl.where(cotangent < 0, -1.0, 1.0), size + cosecant), 0.0)
    # The first of a pair decides for both, whose couplings may differ by rounding.
    tangent = tl.gather(tangent, tl.minimum(i, partner), 0)
    tangent = tl.where(i < partner, tangent, -tangent)
    secant = sqrt(1 + tangent * tangent)
    return tangent, divide(tangent, secant), divide(tangent, 1 + secant)


@triton.jit
def _partners(a: tl.tensor, partner: tl.tensor) -> tl.tensor:
    """The tile with each column replaced by its partner."""
    return tl.gather(a, tl.broadcast_to(partner[None, :], a.shape), 1)


@triton.jit
def _turn(a: tl.tensor, other: tl.tensor, sine: tl.tensor, half: tl.tensor) -> tl.tensor:
    """a cos θ + other sin θ, in Rutishauser's form: a cosine rounded to 1 would stretch a."""
    return tl.fma(sine[None, :], tl.fma(-half[None, :], a, other), a)


@triton.jit
def _negligible(coupling: tl.tensor, root: tl.tensor, other_root: tl.tensor) -> tl.tensor:
    """Whether a coupling is lost beside diagonal entries with these roots, in a scaled matrix."""
    eps: tl.constexpr = epsilon(coupling.dtype)
    return tl.abs(coupling) <= 0.25 * eps * (root * other_root + graded_resolution(eps))


@triton.jit
def diagonalize(a: tl.tensor, n: tl.tensor, VECTORS: tl.constexpr) -> tuple:
    """Unsorted eigenvalues, eigenvectors as columns if asked, and whether they converged."""
    i, scale, steps = tl.arange(0, a.shape[0]), magnitude(a), _steps(n)
    a = divide(a, scale)
    d, vectors = diagonal(a), identity(a, n)
    couplings = tl.where(i[:, None] == i[None, :], 0.0, a)
    settled = steps == 0
    for _ in range(SWEEPS):  # Triton 3.5 fails to compile this as a while loop
        if not settled:
            for step in range(steps):
                partner = i ^ (step + 1)
                paired = partner[:, None] == i[None, :]
                coupling, roots = tl.sum(tl.where(paired, couplings, 0.0), 0), tl.sqrt(tl.abs(d))
                active = ~_negligible(coupling, roots, tl.gather(roots, partner, 0))
                tangent, sine, half = _rotation(d, coupling, active, partner)
                d = tl.fma(tangent, coupling, d)
                # The rotations J act on columns alone, since JᵀAJ = (AJ)ᵀJ.
                couplings = tl.where(paired, 0.0, couplings)
                couplings = tl.trans(_turn(couplings, _partners(couplings, partner), sine, half))
                couplings = _turn(couplings, _partners(couplings, partner), sine, half)
                if VECTORS:
                    vectors = _turn(vectors, _partners(vectors, partner), sine, half)
            roots = tl.sqrt(tl.abs(d))
            settled = every(_negligible(couplings, roots[:, None], roots[None, :]))
    return d * scale, vectors, settled


@triton.jit
def decompose(a: tl.tensor, n: tl.tensor, m: tl.tensor, RIGHT: tl.constexpr) -> tuple:
    """U, unsorted σ and if asked V of an n × m A = U diag(σ) Vᵀ, and whether they converged.

    A singular value below eps² of the largest entry is given as zero, and so is its column of U.
    """
    eps: tl.constexpr = epsilon(a.dtype)
    j, scale, steps = tl.arange(0, a.shape[1]), magnitude(a), _steps(m)
    a, right = divide(a, scale), identity(a, m)
    tolerance = eps * tl.sqrt(n.to(a.dtype))
    settled = steps == 0
    for _ in range(SWEEPS):
        if not settled:
            turned = j < 0
            for step in range(steps):
                partner = j ^ (step + 1)
                other = _partners(a, partner)
                squares, overlap = tl.sum(a * a, 0), tl.sum(a * other, 0)
                lengths = tl.sqrt(squares)
                other_lengths = tl.gather(lengths, partner, 0)
                active = tl.abs(overlap) > tolerance * lengths * other_lengths
                active &= tl.minimum(lengths, other_lengths) > eps * eps
                tangent, sine, half = _rotation(squares, overlap, active, partner)
                turned |= tangent != 0
                a = _turn(a, other, sine, half)
                if RIGHT:
                    right = _turn(right, _partners(right, partner), sine, half)
            settled = every(~turned)
    lengths = sqrt(tl.sum(a * a, 0))
    lost = lengths <= 2 * eps * eps  # with room for the rounding of the test above
    left = tl.where(lost[None, :], 0.0, divide(a, tl.where(lost, 1.0, lengths)[None, :]))
    return left, tl.where(lost, 0.0, lengths * scale), right, settled
