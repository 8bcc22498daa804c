"""Matrices with orthonormal columns, as a geoopt manifold."""

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.manifolds.orthonormal import Orthonormal, OrthonormalMetric
from riemspd.manifolds.stiefel.geodesics import endpoint, parallel_transport, tangent_part
from riemspd.manifolds.stiefel.search import (
    has_two_components,
    in_different_components,
    initial_velocity,
)


class StiefelMetric(OrthonormalMetric):
    """The metric of :class:`Stiefel`."""

    def tangent(self, x: Tensor, u: Tensor) -> Tensor:
        return tangent_part(x, u)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return initial_velocity(x, y)

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return linalg.orthonormalize(endpoint(x, tangent_part(x, u)))

    def carry(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return parallel_transport(x, tangent_part(x, u), v)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return parallel_transport(x, initial_velocity(x, y), v)

    def average(self, x: Tensor, weights: Tensor) -> Tensor:
        nearest = super().average(x, weights)
        if not has_two_components(x):
            return nearest
        # The point nearest to a sum of scattered rotations may be a reflection.
        first = x[..., 0, :, :]
        return torch.where(in_different_components(first, nearest)[..., None, None], first, nearest)


class Stiefel(Orthonormal):
    """Real or complex matrices ``(..., n, p)`` with XᴴX = I, under the metric ⟨U, V⟩ = tr UᴴV.

    The methods are those of :class:`~riemspd.Manifold`. ``retr`` and ``retr_transp``, which
    optimisers use, cost one QR factorisation, so rounding errors never build up. ``logmap``, and
    all that needs distances, has no closed form and searches for the geodesic, which is far slower.
    Between distant points it may find one that is shortest only among its neighbours.

    >>> import geoopt, torch
    >>> M = Stiefel()
    >>> x, y = torch.eye(3)[:, :1], torch.eye(3)[:, 1:2]
    >>> M.dist(x, y)
    tensor(1.5708)
    >>> weight = geoopt.ManifoldParameter(M.random(8, 4))
    """

    name = "Stiefel"

    def __init__(self) -> None:
        super().__init__(StiefelMetric())
