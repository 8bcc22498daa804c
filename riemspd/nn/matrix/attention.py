"""Self-attention over a sequence of positive definite matrices."""

import math

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg
from riemspd.manifolds import SPD, Metric
from riemspd.manifolds.spd.lem import LEM
from riemspd.nn.inputs import as_mask, as_matrices
from riemspd.nn.matrix.bimap import BiMap
from riemspd.nn.module import ManifoldModule


class SPDAttention(ManifoldModule):
    """Manifold attention (Pan et al. 2022): ``(..., L, n, n)`` to ``(..., L, m, m)``.

    Three BiMaps give queries, keys and values. Output i is the Fréchet mean of the values, weighted
    by the softmax over j of 1 / (1 + log(1 + d(Qᵢ, Kⱼ))). Distances under PEM and BW have a unit,
    so normalise their input first, for instance with :class:`TraceNorm`.

    In ``forward(x, mask=None)``, the mask is true for keys that may be attended to. It is shaped
    ``(..., L)``, and then padding may be zeros, or ``(..., L, L)`` for each query and key. Either
    has all the leading dimensions of x, which may be 1.

    Args:
        in_features: the size n.
        out_features: the size m.
        metric: the geometry, as for :class:`riemspd.SPD`.
        n_iter: steps of the mean's iteration; by default it converges.

    >>> SPDAttention(4, 2, "LEM")(torch.eye(4).expand(5, 3, 4, 4)).shape
    torch.Size([5, 3, 2, 2])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        metric: str | Metric | SPD = "AIRM",
        n_iter: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features, self.n_iter = in_features, out_features, n_iter
        self.manifold = SPD(metric)
        self.query, self.key, self.value = (
            BiMap(in_features, out_features, device=device, dtype=dtype) for _ in range(3)
        )

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor, mask: linalg.TensorLike | None = None) -> Tensor:
        x = as_matrices(x, self.in_features, like=self.query.weight)
        if x.ndim < 3:
            n = self.in_features
            raise ValueError(f"Expected x shaped (..., length, {n}, {n}), got {tuple(x.shape)}.")
        allowed = None
        if mask is not None:
            allowed = _pairwise(as_mask(mask, x.device), x.shape[:-2])
            x = _fill_padding(x, allowed.any(-2))
        distances = self.manifold.cdist(self.query(x), self.key(x))
        scores = _scores(distances)
        if allowed is not None:
            scores = scores.masked_fill(~allowed, -math.inf)
        values = self.value(x).unsqueeze(-4)
        return self.manifold.mean(values, scores.softmax(-1), dim=-3, n_iter=self.n_iter)

    @checks.checked
    @linalg.full_precision
    def tangent(self, x: Tensor, floor: float | None = None) -> Tensor:
        """``to_vector(self(x), floor=floor)``, for short sequences with no eigenvalue below it.

        Under LEM the mean is taken between logarithms, so one decomposition replaces five.
        """
        if type(self.manifold.metric) is not LEM or self.out_features > self.in_features:
            return self.manifold.to_vector(self(x), floor=floor)
        weights = torch.stack([bimap.projection() for bimap in (self.query, self.key, self.value)])
        projected = linalg.congruence(weights, self.query.checked(x).unsqueeze(-3))
        queries, keys, values = self.manifold.to_vector(projected, floor=floor).unbind(-2)
        distances = torch.linalg.vector_norm(queries.unsqueeze(-2) - keys.unsqueeze(-3), dim=-1)
        return linalg.matmul(_scores(distances).softmax(-1), values)


def _scores(distances: Tensor) -> Tensor:
    return (1 + distances.log1p()).reciprocal()


def _pairwise(mask: Tensor, shape: torch.Size) -> Tensor:
    """The mask with a dimension for queries, for sequences with batch dimensions ``shape``."""
    allowed = mask.unsqueeze(-2) if mask.ndim == len(shape) else mask
    full = (*shape, shape[-1])
    if allowed.ndim != len(full) or any(
        size not in (1, wanted) for size, wanted in zip(allowed.shape, full, strict=True)
    ):
        raise ValueError(f"Expected mask shaped {tuple(shape)} or {full}, got {tuple(mask.shape)}.")
    blind = ~allowed.any(-1)
    message = "mask hides every key from {}. It must be True for the keys to attend to."
    checks.refuse(
        blind,
        message.format("a query"),
        lambda: ValueError(message.format(f"the query at index {linalg.first_index(blind)}")),
    )
    return allowed


def _fill_padding(x: Tensor, used: Tensor) -> Tensor:
    """Replace unused items that are zeros or NaN by the average of the used ones."""
    used = used[..., None, None]
    blank = ~(used | (linalg.mean_eigenvalue(x) > 0))
    if not checks.maybe(blank):
        return x
    average = torch.where(used, x, 0).sum(-3, keepdim=True) / used.sum(-3, keepdim=True)
    return torch.where(blank, average, x)
