"""What the metrics share whose chart is a function of the eigenvalues."""

from torch import Tensor

from riemspd import linalg
from riemspd.linalg import matmul
from riemspd.linalg.calculus.scalar import Scalar


def exact_difference(function: Scalar, x: Tensor, y: Tensor) -> Tensor:
    """f(Y/s) - f(X/s), where s is the largest eigenvalue of X, without cancellation.

    For X = UΛUᴴ and Y = VMVᴴ, it is U (f[λᵢ, μⱼ] ∘ Uᴴ(Y - X)V) Vᴴ.
    """
    a, b = linalg.decompose(x, positive=True), linalg.decompose(y, positive=True)
    size = a.size()
    slopes = function.slopes((a.values / size)[..., :, None], (b.values / size)[..., None, :])
    gap = matmul(matmul(a.vectors.mH, linalg.sym(y - x) / size[..., None]), b.vectors)
    return linalg.sym(matmul(matmul(a.vectors, slopes * gap), b.vectors.mH))
