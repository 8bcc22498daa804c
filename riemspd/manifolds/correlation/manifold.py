"""The manifold of correlation matrices of full rank, which is called the elliptope."""

from collections.abc import Callable

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.manifolds.arguments import refuse_argument
from riemspd.manifolds.correlation.ecm import ECM
from riemspd.manifolds.correlation.elliptope import CorrelationMetric, normalized
from riemspd.manifolds.correlation.lsm import LSM
from riemspd.manifolds.correlation.olm import OLM
from riemspd.manifolds.definite import Definite
from riemspd.manifolds.metric import Metric
from riemspd.manifolds.points import TOLERANCE, Verdict

METRICS: dict[str, Callable[[], Metric]] = {"OLM": OLM, "LSM": LSM, "ECM": ECM}


class Correlation(Definite):
    """Real positive definite matrices ``(..., n, n)`` with a unit diagonal.

    Tangent vectors are symmetric with a zero diagonal, and ``to_vector`` gives n(n-1)/2
    coordinates. ``projx`` turns covariances into correlations. The methods are those of
    :class:`~riemspd.Manifold`.

    Args:
        metric: The chart in which distances are Frobenius norms. ``"OLM"`` is log C without its
            diagonal. ``"LSM"`` is log ΔCΔ, for the diagonal Δ that makes its rows sum to zero.
            ``"ECM"`` is the Cholesky factor with each row divided by its diagonal entry.

    >>> M = Correlation()
    >>> M.mean([[[1.0, 0.0], [0.0, 1.0]], [[1.0, 0.8], [0.8, 1.0]]])
    tensor([[1.0000, 0.5000],
            [0.5000, 1.0000]], dtype=torch.float64)
    """

    name = "Correlation"
    remedy = (
        "is not a correlation matrix of full rank. Correlation().projx turns a covariance into "
        "one, and riemspd.signal.correlation makes one from signals."
    )

    def __init__(self, metric: str | Metric = "OLM") -> None:
        if isinstance(metric, str) and metric.upper() in METRICS:
            metric = METRICS[metric.upper()]()
        if not isinstance(metric, CorrelationMetric):
            raise ValueError(f"Unknown metric {metric!r}. Use one of {', '.join(METRICS)}.")
        super().__init__(metric)

    def extra_repr(self) -> str:
        return repr(self.metric)

    def _point(self, x: Tensor, name: str) -> Tensor:
        refuse_argument(_off_unit_diagonal(x.detach(), TOLERANCE), name, self.remedy)
        return super()._point(x, name)

    def _blame(self, given: dict[str, Tensor], error: Exception) -> Exception:
        if isinstance(error, linalg.MatrixError) and error.args[0] == self.remedy:
            fault = linalg.first_fault(linalg.factored(given[error.name], error.name), False)
            return fault or error
        error = super()._blame(given, error)
        if not isinstance(error, linalg.MatrixError):
            return error
        if error.name not in given or "does not fit" in error.args[0]:
            return ValueError(
                f"The result at index {list(error.index)} is singular to working precision: the "
                "step is too long. Shorten it, or use retr, or float64."
            )
        if "positive definite" in error.args[0]:
            return linalg.MatrixError(self.remedy, error.index, error.name)
        return error

    def _off_manifold(self, x: Tensor, tolerance: float) -> Tensor:
        return super()._off_manifold(x, tolerance) | _off_unit_diagonal(x, tolerance)

    def _from_noise(self, noise: Tensor) -> Tensor:
        return normalized(super()._from_noise(noise))

    def _check_shape(self, shape: tuple[int, ...], name: str) -> Verdict:
        if len(shape) < 2 or not shape[-1] == shape[-2] > 1:
            return False, (
                f"{name} must hold square matrices, (..., n, n) with n > 1, but has shape "
                f"{tuple(shape)}. For signals, take riemspd.signal.correlation first."
            )
        return True, None


def _off_unit_diagonal(x: Tensor, tolerance: float) -> Tensor:
    if x.is_complex():
        raise TypeError("Correlation matrices must be real. For complex ones, use SPD.")
    return ~((torch.diagonal(x, 0, -2, -1) - 1).abs().amax(-1) <= tolerance)
