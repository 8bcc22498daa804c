"""Layers that give class logits from a positive definite matrix."""

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import linalg
from riemspd.manifolds import SPD, Metric
from riemspd.nn.inputs import as_matrices, check_sizes
from riemspd.nn.module import ManifoldModule
from riemspd.nn.weights import positive_definite, reset_to_identity, spd_weight


class SPDLogisticRegression(ManifoldModule):
    """The logit of class k is ⟨logmap(Pₖ, X), Aₖ⟩ at Pₖ: ``(..., n, n)`` to ``(..., n_outputs)``.

    ``points`` holds the Pₖ, and ``normals`` the Aₖ in the orthonormal coordinates of
    ``to_vector``, so they stay tangent as Pₖ moves. The points start at the identity: centre the
    input first, for instance with :class:`SPDBatchNorm`.

    Args:
        in_features: the size n.
        n_outputs: the number of classes.
        metric: the geometry, as for :class:`riemspd.SPD`.

    >>> SPDLogisticRegression(3, 2)(torch.eye(3).expand(5, 3, 3)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        in_features: int,
        n_outputs: int,
        metric: str | Metric | SPD = "AIRM",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_sizes(in_features=in_features, n_outputs=n_outputs)
        self.in_features, self.n_outputs = in_features, n_outputs
        self.manifold = SPD(metric)
        n = in_features
        self.points = spd_weight(self.manifold, n_outputs, n, n, device=device, dtype=dtype)
        self.normals = nn.Parameter(self.points.new_empty(n_outputs, n * (n + 1) // 2))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_to_identity(self.points)
        bound = self.normals.shape[-1] ** -0.5
        nn.init.uniform_(self.normals, -bound, bound)

    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        x = as_matrices(x, self.in_features, like=self.points)
        vectors = self.manifold.to_vector(x.unsqueeze(-3), positive_definite(self.points))
        return (vectors * self.normals).sum(-1)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.n_outputs}"


class PrototypeClassifier(ManifoldModule):
    """The logit of class k is −d(X, Pₖ)²: ``(..., n, n)`` to ``(..., n_outputs)``.

    ``prototypes`` holds the Pₖ, which start near the identity: centre the input first, for
    instance with :class:`SPDBatchNorm`.

    Args:
        in_features: the size n.
        n_outputs: the number of classes.
        metric: the geometry, as for :class:`riemspd.SPD`.

    >>> PrototypeClassifier(3, 2)(torch.eye(3).expand(5, 3, 3)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        in_features: int,
        n_outputs: int,
        metric: str | Metric | SPD = "AIRM",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_sizes(in_features=in_features, n_outputs=n_outputs)
        self.in_features, self.n_outputs = in_features, n_outputs
        self.manifold = SPD(metric)
        n = in_features
        self.prototypes = spd_weight(self.manifold, n_outputs, n, n, device=device, dtype=dtype)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        # Equal prototypes would pass no gradient to the layers before them.
        if not self.prototypes.is_meta:
            step = linalg.sym(torch.randn_like(self.prototypes)) * (0.1 / self.in_features)
            self.prototypes.copy_(linalg.expm(step))

    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        x = as_matrices(x, self.in_features, like=self.prototypes)
        # Squaring cdist would have no second derivative where X is a prototype.
        return -self.manifold.dist2(x.unsqueeze(-3), positive_definite(self.prototypes))

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.n_outputs}"
