"""The checks that manifolds of positive definite matrices share."""

from torch import Tensor

from riemspd import checks, linalg
from riemspd.linalg import TensorLike
from riemspd.manifolds.base import Manifold
from riemspd.manifolds.points import TANGENTS, Verdict


class Definite(Manifold):
    """A manifold whose points are positive definite, ``(..., n, n)``."""

    @checks.checked
    def check(self, x: TensorLike, name: str = "x") -> Tensor:
        x = super().check(x, name)
        linalg.cholesky(linalg.detached(x))
        return x

    def _point(self, x: Tensor, name: str) -> Tensor:
        # Nothing is decomposed for the sake of a check: each metric's own factors make it.
        return linalg.factored(x, name)

    def _arrived(self, x: Tensor) -> Tensor:
        failed = linalg.indefinite(x)
        checks.refuse(
            failed,
            "A result is not positive definite: the step is too long. Use retr, or float64.",
            lambda: ValueError(
                f"The result at index {list(linalg.first_index(failed))} is not positive definite "
                f"in {x.dtype}: the step is too long. Shorten it, or use retr, or float64."
            ),
        )
        return x

    def _blame(self, given: dict[str, Tensor], error: Exception) -> Exception:
        # Metrics decompose copies, slices and sums, whose names and indices mean nothing outside.
        if not isinstance(error, linalg.MatrixError):
            return error
        for positive in (False, True):
            for name, x in given.items():
                if not (positive and name in TANGENTS):
                    fault = linalg.first_fault(linalg.factored(x, name), positive)
                    if fault is not None:
                        return fault
        if error.name == "x" and len(given) > 1 or error.name not in given:
            error.name = "A point or an intermediate result"
        return error

    def _off_manifold(self, x: Tensor, tolerance: float) -> Tensor:
        return ~linalg.is_symmetric(x, tolerance) | linalg.indefinite(x)

    def _from_noise(self, noise: Tensor) -> Tensor:
        return linalg.expm(linalg.sym(noise) / noise.shape[-1] ** 0.5)

    def _check_shape(self, shape: tuple[int, ...], name: str) -> Verdict:
        if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] == 0:
            return False, (
                f"{name} must hold square matrices, (..., n, n), but has shape {tuple(shape)}. "
                "For signals, take riemspd.signal.covariance first."
            )
        return True, None
