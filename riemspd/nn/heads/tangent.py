"""Layers that turn matrices into vectors."""

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg
from riemspd.manifolds import MetricLike, as_manifold
from riemspd.nn.inputs import as_symmetric, check_range
from riemspd.nn.module import ManifoldModule
from riemspd.nn.points import (
    Size,
    as_points,
    on_manifold,
    point_shape,
    point_weight,
    reset_to_origin,
)


class Vech(ManifoldModule):
    """The upper triangle, row by row: ``(..., n, n)`` to ``(..., n(n+1)/2)``.

    Args:
        preserve_norm: multiply off-diagonal entries by √2, which keeps the Frobenius norm.

    >>> Vech()(torch.tensor([[1.0, 2], [2, 3]]))
    tensor([1.0000, 2.8284, 3.0000])
    """

    def __init__(
        self, preserve_norm: bool = True, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.preserve_norm = preserve_norm

    def forward(self, x: Tensor) -> Tensor:
        return linalg.vech(as_symmetric(x), self.preserve_norm)

    def inverse(self, v: Tensor) -> Tensor:
        """The symmetric matrices whose triangles are ``v``."""
        return linalg.unvech(linalg.as_tensor(v), self.preserve_norm)

    inverse_transform = inverse


class TangentSpace(ManifoldModule):
    """logmap(P, X) in orthonormal coordinates: ``(..., n, p)`` to ``(..., out_features)``.

    That is n(n+1)/2 numbers for a real positive definite matrix, and n² for a complex one.
    ``floor`` and ``upper`` are for such matrices only.

    Args:
        num_features: the size n or the shape ``(n, p)``, needed only for a learned base point.
        metric: a metric of :class:`riemspd.SPD`, or any manifold.
        learnable: learn the base point P, from the origin. Otherwise P is the origin.
        floor: first apply ``ReEig(floor, relative=False)``, if possible in one decomposition.
        upper: if false, spread the coordinates over all n² entries, with the same norm.

    >>> TangentSpace(metric="LCM")(torch.tensor([[1.0, 2], [2, 5]]))
    tensor([0., 2., 0.])
    """

    def __init__(
        self,
        num_features: Size | None = None,
        metric: MetricLike = "AIRM",
        learnable: bool = False,
        floor: float | None = None,
        upper: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_range("floor", floor or 0)
        self.num_features, self.floor, self.upper = num_features, floor, upper
        self.manifold = as_manifold(metric)
        if not (self.manifold.has_unit or (floor is None and upper)):
            raise ValueError(f"floor and upper do not apply to the {self.manifold.name} manifold.")
        self.shape = None if num_features is None else point_shape(num_features, "num_features")
        self.base: Tensor | None = None
        if learnable:
            self.base = point_weight(self.manifold, *self._shape(), device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.base is not None:
            reset_to_origin(self.base, self.manifold)

    @property
    def out_features(self) -> int:
        """The length of the vectors, for points of the layer's dtype."""
        n, p = self._shape()
        return self.manifold.dimension((n, p), self.recorded_dtype) if self.upper else n * p

    @checks.checked
    def forward(self, x: Tensor) -> Tensor:
        x = as_points(x, self.shape, self.base)
        if self.recorded_dtype.is_complex:
            x = x + 0j
        base = None if self.base is None else on_manifold(self.base, self.manifold)
        options = {} if self.floor is None else {"floor": self.floor}
        vectors = self.manifold.to_vector(x, base, **options)
        return vectors if self.upper or x.is_complex() else linalg.unvech(vectors).flatten(-2)

    def _shape(self) -> tuple[int, int]:
        if self.shape is None:
            raise ValueError("Pass the matrices' size as num_features.")
        return self.shape
