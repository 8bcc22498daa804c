"""The primitives. Every back end gives them these meanings.

Their results have shapes that depend on no value. They never raise, never read a value back from
a device, and track no gradient. ``failed`` is a bool for each matrix of the broadcast batch, and
where it is true the other results mean nothing. For complex input, eigenvalues are real.
"""

# mypy: disable-error-code="empty-body"

from torch import Tensor

from riemspd.backends.table import on_capable_device, primitive


@primitive
def faulty(x: Tensor) -> Tensor:
    """Which matrices are not finite and Hermitian."""


@on_capable_device
@primitive
def eigh(x: Tensor, vectors: bool, sort: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Eigenvalues, eigenvectors as columns (None unless asked for), and ``failed``."""


@primitive
def cholesky(x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    """The L of X = LLᴴ or its inverse, and ``failed``, also if a pivot is lost in rounding."""


@primitive
def invert(low: Tensor) -> Tensor:
    """The inverse of a lower triangular matrix."""


@primitive
def below(x: Tensor, floor: Tensor) -> Tensor:
    """Which matrices are faulty, or may have an eigenvalue below a real ``floor`` (..., 1, 1)."""


@on_capable_device
@primitive
def pencil(
    x: Tensor, y: Tensor, vectors: bool, low: Tensor | None = None, other: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The logarithms of the eigenvalues of C = L⁻¹YL⁻ᴴ for X = LLᴴ, its vectors, and ``failed``.

    ``low`` is L and ``other`` the factor of Y, if the caller has them. The result keeps its
    relative accuracy for close pairs.
    """


@on_capable_device
@primitive
def svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """U, σ and V of a tall X = U diag(σ) Vᴴ, unsorted."""


@on_capable_device
@primitive
def orthonormalize(x: Tensor) -> Tensor:
    """The Q of X = QR, where R has a positive diagonal."""


@primitive
def product(a: Tensor, b: Tensor) -> Tensor:
    """AB."""


@primitive
def congruence(w: Tensor, x: Tensor, check: bool = False) -> tuple[Tensor, Tensor]:
    """WᴴXW for the Hermitian part of X, and with ``check`` which X are faulty (else None)."""


@primitive
def congruence_pullback(w: Tensor, x: Tensor, grad: Tensor) -> Tensor:
    """The gradient of WᴴXW in W: 2XWG, for the Hermitian parts of X and G."""


@primitive
def compose(vectors: Tensor, values: Tensor) -> Tensor:
    """U diag(λ) Uᴴ for real λ."""


@primitive
def weigh(vectors: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """U (K ∘ UᴴXU) Uᴴ for real symmetric weights K and the Hermitian part of X."""


@primitive
def log_differential(values: Tensor, vectors: Tensor, x: Tensor) -> Tensor:
    """``weigh`` by the divided differences of the logarithm between these eigenvalues."""


@primitive
def separation(u: Tensor, f: Tensor, v: Tensor, g: Tensor) -> Tensor:
    """‖V diag(g) Vᴴ - U diag(f) Uᴴ‖ for unitary U and V and real f and g, shaped (..., 1, 1)."""


@primitive
def scatter(x: Tensor) -> tuple[Tensor, Tensor]:
    """The means m of real signals, (..., C, 1), and (X - m)(X - m)ᵀ, which is 0 for a flat one."""


@primitive
def variances(x: Tensor) -> Tensor:
    """The variance of each channel of signals, (..., C), which is 0 for a flat one."""
