"""Operations on the entries of matrices, the same on every back end."""

import torch
from torch import Tensor

from riemspd import _torch
from riemspd.backends.tolerances import ASYMMETRY


def sym(x: Tensor) -> Tensor:
    """The symmetric or Hermitian part, (X + Xᴴ)/2."""
    return (x + x.mH) * 0.5 if _torch.transformed() else (x + x.mH).mul_(0.5)


def diagonal(x: Tensor) -> Tensor:
    """A view of each matrix's diagonal, ``(..., n)``: of a complex one, its real part."""
    return x.diagonal(0, -2, -1).real if x.is_complex() else x.diagonal(0, -2, -1)


def identity_like(x: Tensor) -> Tensor:
    """One identity matrix with the dtype, device and number of columns of ``x``."""
    return torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)


def add_identity(x: Tensor, amount: Tensor | float) -> Tensor:
    """X + aI, for a number or a tensor shaped ``(..., 1, 1)``."""
    if isinstance(amount, Tensor):
        return torch.addcmul(x, amount, identity_like(x))
    return torch.add(x, identity_like(x), alpha=amount)


def magnitude(x: Tensor) -> Tensor:
    """The largest absolute entry, as a constant shaped ``(..., 1, 1)``."""
    return x.detach().abs().amax((-2, -1), keepdim=True)


def is_symmetric(x: Tensor, rtol: float = ASYMMETRY) -> Tensor:
    """Which matrices are finite, and symmetric or Hermitian up to rounding, ``(...)``."""
    x = x.detach()
    return (magnitude(x - x.mH) <= rtol * magnitude(x).nan_to_num(posinf=0))[..., 0, 0]


def log_slopes(a: Tensor, b: Tensor) -> Tensor:
    """(log a - log b)/(a - b), and 1/a where they are equal."""
    # Both parts see the same rounded ratio, so its error cancels (Kahan's device).
    ratio = a / b
    return ratio.log().div_(ratio.sub_(1)).nan_to_num_(nan=1.0).div_(b)


def center(x: Tensor) -> Tensor:
    """Remove each channel's mean. A flat channel becomes exactly zero, whatever its offset."""
    # The mean of raw samples would be rounded at the size of the offset, not of the signal.
    x = x - x[..., :1].detach()
    return x.sub_(x.mean(-1, keepdim=True))
