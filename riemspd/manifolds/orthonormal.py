"""What the manifolds share whose points have orthonormal columns."""

import math
from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from riemspd import _torch, checks, linalg
from riemspd.backends import plain
from riemspd.linalg import TensorLike, matmul
from riemspd.manifolds.arguments import refuse_argument
from riemspd.manifolds.base import Manifold
from riemspd.manifolds.embedded import EmbeddedMetric
from riemspd.manifolds.points import Verdict

_PRECISE = (torch.float32, torch.float64, torch.complex64, torch.complex128)
_SHORT, _TERMS = 1 / 8, 10  # up to this norm, a Taylor series of so many terms is exact in float64
_SQUARINGS = 20  # where the norm may not be looked at


def flow(a: Tensor) -> Tensor:
    """(exp A - I)/A for any square matrices, by scaling and squaring.

    ``torch.matrix_exp`` waits for a GPU, and loses up to six digits on a matrix of small norm.
    """
    norm = torch.linalg.matrix_norm(a.detach())
    checks.refuse(norm > _SHORT * 2**_SQUARINGS, "A step is too long. Shorten it, or use retr.")
    longest = linalg.extent(norm)[1]
    squarings = math.ceil(math.log2(max(longest / _SHORT, 1))) if longest < math.inf else _SQUARINGS
    a, identity = a / 2**squarings, linalg.identity_like(a)
    quotient = torch.add(identity, a, alpha=1 / _TERMS)
    for order in range(_TERMS - 1, 1, -1):
        quotient = torch.add(identity, matmul(a, quotient), alpha=1 / order)
    change = matmul(a, quotient)  # exp A - I: without the I, a needless squaring loses nothing
    for _ in range(squarings):
        quotient = torch.add(quotient, matmul(quotient, change), alpha=0.5)
        change = torch.add(matmul(change, change), change, alpha=2)
    return quotient


def generic_like(x: Tensor) -> Tensor:
    """One fixed matrix of the size of x, without any symmetry that data might share."""
    n, p = x.shape[-2:]
    squares = torch.arange(1, n * p + 1, device=x.device).square() % 10007
    angles = squares.to(x.real.dtype).reshape(n, p)
    return torch.complex(angles.sin(), angles.cos()) if x.is_complex() else angles.sin()


def rotated(x: Tensor, u: Tensor, w: Tensor) -> Tensor:
    """exp(UXᴴ - XUᴴ) W. That matrix is n × n but has rank 2p at most, and is never formed."""
    x, u = torch.broadcast_tensors(x, u)
    # Any positive scale gives the same result. This one keeps all blocks of one size.
    scale = 1 + torch.linalg.matrix_norm(u.detach(), keepdim=True) / math.sqrt(x.shape[-1])
    left, right = torch.cat([x, u / scale], -1), torch.cat([-u, scale * x], -1).mH
    return w + matmul(left, matmul(flow(matmul(right, left)), matmul(right, w)))


class OrthonormalMetric(EmbeddedMetric):
    """The metric tr UᴴV, with steps that cost one QR factorisation, so errors never build up."""

    def project(self, x: Tensor) -> Tensor:
        return linalg.polar(x).contiguous()

    @abstractmethod
    def carry(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """V transported in parallel along the geodesic with velocity U."""

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return linalg.orthonormalize(x + u)

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        y = self.retr(x, u)
        return y, self.tangent(y, v)


class Orthonormal(Manifold):
    """A manifold whose points are matrices ``(..., n, p)`` with XᴴX = I."""

    metric: OrthonormalMetric
    remedy = "does not have orthonormal columns. Apply projx to it first."

    def transp_follow_expmap(self, x: TensorLike, u: TensorLike, v: TensorLike) -> Tensor:
        """V transported in parallel along the geodesic with velocity U, however long that is."""
        return self._call(self.metric.carry, x=x, u=u, v=v)

    def expmap_transp(self, x: TensorLike, u: TensorLike, v: TensorLike) -> tuple[Tensor, Tensor]:
        """``expmap(x, u)``, and V transported there."""
        return self.expmap(x, u), self.transp_follow_expmap(x, u, v)

    def transp_follow_retr(self, x: TensorLike, u: TensorLike, v: TensorLike) -> Tensor:
        """V projected on the tangent space of ``retr(x, u)``."""
        return self.retr_transp(x, u, v)[1]

    # Every training step takes these four, with tensors that need no preparation.

    def egrad2rgrad(self, x: Any, u: Any) -> Tensor:
        return self.metric.tangent(x, u) if _ready(x, u) else super().egrad2rgrad(x, u)

    def component_inner(self, x: Tensor, u: Tensor, v: Tensor | None = None) -> Tensor:
        if v is not None or not _ready(x, u):
            return super().component_inner(x, u, v)
        return linalg.dot(u, u)

    def retr(self, x: Any, u: Any) -> Tensor:
        return self.metric.retr(x, u) if _ready(x, u) else super().retr(x, u)

    def retr_transp(self, x: Any, u: Any, v: Any) -> tuple[Tensor, Tensor]:
        return self.metric.retr_transp(x, u, v) if _ready(x, u, v) else super().retr_transp(x, u, v)

    def _off_manifold(self, x: Tensor, tolerance: float) -> Tensor:
        error = linalg.add_identity(plain.product(x.mH, x), -1.0)
        return ~(linalg.magnitude(error)[..., 0, 0] <= tolerance)

    def _check_tangent(self, x: Tensor, u: Tensor, name: str) -> None:
        # Near an optimum, a projected gradient is mostly rounding, and far from tangent.
        refuse_argument(~linalg.magnitude(u)[..., 0, 0].isfinite(), name, "is not finite.")

    def _from_noise(self, noise: Tensor) -> Tensor:
        return linalg.orthonormalize(noise)

    def _check_shape(self, shape: tuple[int, ...], name: str) -> Verdict:
        if len(shape) >= 2 and shape[-2] >= shape[-1] > 0:
            return True, None
        return False, (
            f"{name} must be shaped (..., n, p) with n >= p, got {tuple(shape)}. If its rows are "
            "the basis, transpose it."
        )


def _ready(x: TensorLike, *others: TensorLike) -> bool:
    """Whether these are tall tensors of one shape and one dtype, which autocast will not narrow."""
    if not isinstance(x, Tensor) or x.dtype not in _PRECISE or _torch.autocasting():
        return False
    shape, dtype = x.shape, x.dtype
    for u in others:
        if not isinstance(u, Tensor) or u.shape != shape or u.dtype is not dtype:
            return False
    return len(shape) > 1 and shape[-2] >= shape[-1]
