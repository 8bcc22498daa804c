"""What the incomplete metrics do at the boundary of the cone."""

from torch import Tensor

from riemspd import linalg
from riemspd.linalg.calculus.scalar import Floored

KNEE = 0.1  # the share of a step's starting point below which an incomplete metric bends
LEAVES = (
    "leaves the cone of positive definite matrices, as this metric is not complete. Take a "
    "shorter step, or use retr or from_vector(confine=True), which stay inside."
)


def bend(x: Tensor) -> Tensor:
    """Keep eigenvalues above KNEE, and map those below to KNEE²/(2 KNEE - λ).

    That is positive, increasing and continuously differentiable.
    """
    return linalg.replace_where(x, linalg.indefinite(linalg.add_identity(x, -KNEE)), _bent, x)


def _bent(x: Tensor) -> Tensor:
    spectrum = linalg.decompose(x, positive=False)
    raised, values, vectors = spectrum.map(Floored(KNEE))
    depth = linalg.add_identity(linalg.sym(raised - x) / KNEE, 1.0)
    tail = linalg.Spectrum(depth, 1 + (values - spectrum.values) / KNEE, vectors)
    return linalg.add_identity(raised, -KNEE) + KNEE * tail.apply(linalg.Power(-1.0))


def outside(index: tuple[int, ...], metric: str) -> ValueError:
    """The error for a geodesic that has left the cone."""
    position = f" at index {list(index)}" if index else ""
    return ValueError(f"The {metric} geodesic{position} {LEAVES}")
