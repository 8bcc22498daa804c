"""Points of any manifold, as the inputs and the learned weights of layers."""

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg
from riemspd.manifolds import SPD, Manifold
from riemspd.nn.inputs import cast_like, check_sizes
from riemspd.nn.weights import TOLERANCE, manifold_weight, off_manifold

#: The n of points ``(n, n)``, or the shape ``(n, p)``.
Size = int | tuple[int, int]


def point_shape(size: Size, name: str) -> tuple[int, int]:
    """The shape of one point, from the argument of this name."""
    rows, columns = size if isinstance(size, (tuple, list)) and len(size) == 2 else (size, size)
    check_sizes(**{name: rows})
    check_sizes(**{name: columns})
    return int(rows), int(columns)


def as_points(
    x: linalg.TensorLike, shape: tuple[int, int] | None = None, like: Tensor | None = None
) -> Tensor:
    """``x`` as a tensor of points of this shape, with the dtype of the learned point ``like``."""
    x = linalg.as_tensor(x)
    if shape is not None and x.shape[-2:] != shape:
        raise ValueError(f"Expected x shaped (..., {shape[0]}, {shape[1]}), got {tuple(x.shape)}.")
    if like is None:
        return x
    x = cast_like(x, like)
    if x.is_complex() and not like.is_complex():
        raise TypeError(f"x is complex, so build the layer with dtype={x.dtype}.")
    return x if x.dtype == like.dtype else x.to(like.dtype)


def point_weight(
    manifold: Manifold, *size: int, device: Device, dtype: torch.dtype | None
) -> Tensor:
    """An uninitialised parameter on the manifold; see :func:`reset_to_origin`.

    Under an incomplete metric on positive definite matrices it is optimised with AIRM, since a few
    steps of a fixed length would otherwise reach a singular matrix.
    """
    manifold.dimension(size)  # refuses a shape that its points cannot have
    if manifold.has_unit and not manifold.metric.complete:
        manifold = SPD()
    return manifold_weight(manifold, *size, device=device, dtype=dtype)


@torch.no_grad()
def reset_to_origin(weight: Tensor, manifold: Manifold, factor: float = 1) -> None:
    """Fill ``weight`` with multiples of the origin."""
    weight.copy_(factor * manifold.origin_like(weight))


def on_manifold(weight: Tensor, manifold: Manifold) -> Tensor:
    """The point that a weight stands for, after checking that a parameter still is one.

    A symmetric point is read from the lower triangle. Riemannian optimisers symmetrise the
    gradient, and any other gives itself away at once by moving that triangle alone.
    """
    if isinstance(weight, torch.nn.Parameter):
        checks.refuse(
            manifold._off_manifold(weight.detach(), TOLERANCE),
            off_manifold(f"it is no longer a point of the {manifold.name} manifold"),
        )
    if not manifold.metric.symmetric:
        return weight
    point = weight.tril() + weight.tril(-1).mH
    return linalg.sym(point) if point.is_complex() else point  # whose diagonal must be real
