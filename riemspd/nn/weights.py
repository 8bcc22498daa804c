"""Weights on manifolds: making them, and noticing when an optimiser has moved them off."""

import numpy as np
import torch
from geoopt import Manifold, ManifoldParameter
from torch import Tensor
from torch.types import Device

from riemspd import _torch, checks, linalg
from riemspd.manifolds import Stiefel

# Above float32 rounding and finite-difference steps, below one step of a plain optimiser.
TOLERANCE = 5e-5
_FEW_ENTRIES = 2**12  # NumPy checks so small a weight in a third of the time, and on one thread


def manifold_weight(
    manifold: Manifold, *size: int, device: Device, dtype: torch.dtype | None
) -> torch.nn.Parameter:
    """An uninitialised parameter that optimisers keep on ``manifold``."""
    values = torch.empty(size, device=device, dtype=dtype)
    if not _torch.traced(values):
        return ManifoldParameter(values, manifold)
    weight = torch.nn.Parameter(values)  # a fake tensor cannot change its class
    weight.manifold = manifold  # type: ignore[attr-defined]
    return weight


def stiefel_weight(*size: int, device: Device, dtype: torch.dtype | None) -> torch.nn.Parameter:
    """An uninitialised parameter with orthonormal columns; see :func:`reset_orthonormal`."""
    return manifold_weight(Stiefel(), *size, device=device, dtype=dtype)


@torch.no_grad()
def reset_orthonormal(weight: Tensor) -> None:
    """Fill ``weight`` with uniformly random orthonormal columns."""
    if not weight.is_meta:
        weight.copy_(linalg.orthonormalize(linalg.as_tensor(torch.randn_like(weight))))


def orthonormal(weight: Tensor) -> Tensor:
    """``weight``, after checking that a parameter's columns are still orthonormal."""
    if isinstance(weight, torch.nn.Parameter):
        _check_orthonormal(weight.detach())
    return weight


@linalg.opaque
def _check_orthonormal(weight: Tensor) -> tuple[()]:
    if checks.can_look(weight) and weight.numel() <= _FEW_ENTRIES:
        values = weight.numpy()
        gram = values.conj().swapaxes(-1, -2) @ values
        if np.abs(gram - np.eye(gram.shape[-1], dtype=gram.dtype)).max() <= TOLERANCE:
            return ()
    errors = linalg.add_identity(linalg.matmul(weight.mH, weight), -1.0).abs()
    checks.refuse(
        ~(errors <= TOLERANCE),
        off_manifold("its columns are not orthonormal"),
        lambda: ValueError(
            off_manifold(f"its columns are {errors.max():.1e} away from orthonormal")
        ),
    )
    return ()


def off_manifold(reason: str) -> str:
    """The text of the error for a weight that is no longer on its manifold."""
    return (
        f"A weight has left its manifold: {reason}. Train with riemspd.optim.RiemannianAdam or "
        "RiemannianSGD rather than an optimiser from torch.optim. After averaging or rounding "
        "weights (SWA, EMA, half precision), call riemspd.optim.project_(model)."
    )
