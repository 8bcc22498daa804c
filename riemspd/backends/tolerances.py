"""What "symmetric" and "positive definite to working precision" mean. Every bound is relative."""

# The largest |X - Xᵀ| that counts as rounding, as a share of the largest |X|.
ASYMMETRY = 1e-3

# Two matrices are close when one, whitened by the other, is this near the identity.
CLOSE = 0.25


def resolution(n: int, eps: float) -> float:
    """The share of a matrix's size below which an eigenvalue is lost in rounding.

    It allows for the sums of a long recording. The cap keeps condition numbers up to 1e6
    usable in float32.
    """
    return min(max(4 * n, 256) * eps, 6e-7)


def solver_noise(n: int, eps: float) -> float:
    """The share of the largest eigenvalue below which a solver's own rounding hides another."""
    return 4 * resolution(n, eps)


def graded_resolution(eps: float) -> float:
    """The same, for a matrix that is well resolved once its channels are brought to one scale.

    Rebuilding it from its eigenvectors spills eps² of the largest eigenvalue over the smallest.
    """
    return eps**1.5


def suspect_pivot(eps: float) -> float:
    """The share of its diagonal entry below which a Cholesky pivot gets a closer look."""
    return eps**0.25


def safe_floor(n: int, eps: float) -> float:
    """A share of the largest eigenvalue that is still resolved after rebuilding the matrix."""
    return 3 * resolution(n, eps)
