"""Layers that give class logits from a point of a manifold."""

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import checks, linalg
from riemspd.manifolds import MetricLike, as_manifold
from riemspd.nn.inputs import check_sizes, real_dtype
from riemspd.nn.module import ManifoldModule
from riemspd.nn.points import (
    Size,
    as_points,
    on_manifold,
    point_shape,
    point_weight,
    reset_to_origin,
)


class SPDLogisticRegression(ManifoldModule):
    """The logit of class k is ⟨logmap(Pₖ, X), Aₖ⟩ at Pₖ: ``(..., n, n)`` to ``(..., n_outputs)``.

    ``points`` holds the Pₖ, and ``normals`` the Aₖ in the orthonormal coordinates of
    ``to_vector``, so they stay tangent as Pₖ moves. The points start at the origin: centre the
    input first, for instance with :class:`SPDBatchNorm`.

    Args:
        in_features: the size n, or the shape ``(n, p)`` of points that are not square.
        n_outputs: the number of classes.
        metric: a metric of :class:`riemspd.SPD`, or any manifold.

    >>> SPDLogisticRegression(3, 2)(torch.eye(3).expand(5, 3, 3)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        in_features: Size,
        n_outputs: int,
        metric: MetricLike = "AIRM",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_sizes(n_outputs=n_outputs)
        self.in_features, self.n_outputs = in_features, n_outputs
        self.manifold = as_manifold(metric)
        self.shape = point_shape(in_features, "in_features")
        self.points = point_weight(
            self.manifold, n_outputs, *self.shape, device=device, dtype=dtype
        )
        size = n_outputs, self.manifold.dimension(self.shape, dtype)
        self.normals = nn.Parameter(torch.empty(size, device=device, dtype=real_dtype(dtype)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_to_origin(self.points, self.manifold)
        bound = self.normals.shape[-1] ** -0.5
        nn.init.uniform_(self.normals, -bound, bound)

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        x = as_points(x, self.shape, self.points)
        vectors = self.manifold.to_vector(x.unsqueeze(-3), on_manifold(self.points, self.manifold))
        return (vectors * self.normals).sum(-1)


class PrototypeClassifier(ManifoldModule):
    """The logit of class k is −d(X, Pₖ)²: ``(..., n, n)`` to ``(..., n_outputs)``.

    ``prototypes`` holds the Pₖ, which start near the origin: centre the input first, for
    instance with :class:`SPDBatchNorm`.

    Args:
        in_features: the size n, or the shape ``(n, p)`` of points that are not square.
        n_outputs: the number of classes.
        metric: a metric of :class:`riemspd.SPD`, or any manifold.

    >>> PrototypeClassifier(3, 2)(torch.eye(3).expand(5, 3, 3)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        in_features: Size,
        n_outputs: int,
        metric: MetricLike = "AIRM",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_sizes(n_outputs=n_outputs)
        self.in_features, self.n_outputs = in_features, n_outputs
        self.manifold = as_manifold(metric)
        self.shape = point_shape(in_features, "in_features")
        self.prototypes = point_weight(
            self.manifold, n_outputs, *self.shape, device=device, dtype=dtype
        )
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        # Equal prototypes would pass no gradient to the layers before them.
        if not self.prototypes.is_meta:
            origin = self.manifold.origin_like(self.prototypes)
            step = torch.randn_like(self.prototypes) * (0.1 / self.shape[0])
            self.prototypes.copy_(self.manifold.retr(origin, step))

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        x = as_points(x, self.shape, self.prototypes)
        # Squaring cdist would have no second derivative where X is a prototype.
        return -self.manifold.dist2(x.unsqueeze(-3), on_manifold(self.prototypes, self.manifold))
