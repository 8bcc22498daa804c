"""Layers that turn matrices into vectors."""

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import linalg
from riemspd.manifolds import SPD, Metric
from riemspd.nn.inputs import as_matrices, as_symmetric, check_range
from riemspd.nn.module import ManifoldModule
from riemspd.nn.weights import positive_definite, reset_to_identity, spd_weight


class Vech(nn.Module):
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

    def extra_repr(self) -> str:
        return f"preserve_norm={self.preserve_norm}"


class TangentSpace(ManifoldModule):
    """logmap(P, X) in orthonormal coordinates: ``(..., n, n)`` to ``(..., n(n+1)/2)``.

    Args:
        num_features: the size n, needed only for a learned base point.
        metric: the geometry, as for :class:`riemspd.SPD`.
        learnable: learn the base point P, from the identity. Otherwise P is the identity.
        floor: first apply ``ReEig(floor, relative=False)``, if possible in one decomposition.
        upper: if false, spread the coordinates over all n² entries, with the same norm.

    >>> TangentSpace(metric="LCM")(torch.tensor([[1.0, 2], [2, 5]]))
    tensor([0., 2., 0.])
    """

    def __init__(
        self,
        num_features: int | None = None,
        metric: str | Metric | SPD = "AIRM",
        learnable: bool = False,
        floor: float | None = None,
        upper: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_range("floor", floor or 0)
        self.num_features, self.floor, self.upper = num_features, floor, upper
        self.manifold = SPD(metric)
        self.base: Tensor | None = None
        if learnable:
            n = self._size()
            self.base = spd_weight(self.manifold, n, n, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.base is not None:
            reset_to_identity(self.base)

    @property
    def out_features(self) -> int:
        """The length of the vectors."""
        n = self._size()
        return n * (n + 1) // 2 if self.upper else n * n

    def forward(self, x: Tensor) -> Tensor:
        x = as_matrices(x, self.num_features, like=self.base)
        base = None if self.base is None else positive_definite(self.base)
        vectors = self.manifold.to_vector(x, base, floor=self.floor)
        return vectors if self.upper else linalg.unvech(vectors).flatten(-2)

    def _size(self) -> int:
        if self.num_features is None:
            raise ValueError("Pass the matrices' size as num_features.")
        return self.num_features

    def extra_repr(self) -> str:
        return f"{self.num_features}, learnable={self.base is not None}, floor={self.floor}"
