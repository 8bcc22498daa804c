"""What the metrics share whose chart is a function of the eigenvalues."""

from abc import abstractmethod

from torch import Tensor

from riemspd import checks, linalg
from riemspd.backends import primitives
from riemspd.linalg import Spectrum, matmul
from riemspd.linalg.calculus.scalar import Scalar
from riemspd.manifolds.flat import NEAR, FlatMetric


class SpectralMetric(FlatMetric):
    """A flat metric whose chart keeps the eigenvectors."""

    @abstractmethod
    def images(self, a: Spectrum, b: Spectrum) -> tuple[Tensor, Tensor]:
        """The eigenvalues of both charts, up to one shift."""

    @abstractmethod
    def unit(self, a: Spectrum) -> Tensor | float:
        """About how far a point moves when it is doubled, ``(...)``."""

    def is_close(self, x: Tensor, y: Tensor, difference: Tensor) -> Tensor:
        unit = self.unit(linalg.decompose(x, positive=True))
        return linalg.frobenius(difference) <= 2 * NEAR * unit

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        general = super().dist
        if linalg.differentiable(x, y) or not checks.can_look(x):
            return general(x, y)
        # With no gradient to follow, neither chart need be built.
        a, b = (linalg.decompose(point, positive=True) for point in (x, y))
        (f, g), limit = self.images(a, b), 2 * NEAR * self.unit(a)
        found = primitives.separation(a.vectors, f, b.vectors, g)
        doubtful = ~((found[..., 0, 0] > limit) & found[..., 0, 0].isfinite())
        return linalg.replace_where(
            found, doubtful, lambda x, y: general(x, y)[..., None, None], x, y
        )[..., 0, 0]


def exact_difference(function: Scalar, x: Tensor, y: Tensor) -> Tensor:
    """f(Y/s) - f(X/s), where s is the largest eigenvalue of X, without cancellation.

    For X = UΛUᴴ and Y = VMVᴴ, it is U (f[λᵢ, μⱼ] ∘ Uᴴ(Y - X)V) Vᴴ.
    """
    a, b = linalg.decompose(x, positive=True), linalg.decompose(y, positive=True)
    size = a.size()
    slopes = function.slopes((a.values / size)[..., :, None], (b.values / size)[..., None, :])
    gap = matmul(matmul(a.vectors.mH, linalg.sym(y - x) / size[..., None]), b.vectors)
    return linalg.sym(matmul(matmul(a.vectors, slopes * gap), b.vectors.mH))
