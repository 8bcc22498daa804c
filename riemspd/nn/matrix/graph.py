"""A graph over time-frequency segments, and the BiMap that averages along it."""

from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg
from riemspd.manifolds import SPD, Metric
from riemspd.nn.inputs import as_matrices, real_dtype
from riemspd.nn.matrix.bimap import BiMap
from riemspd.nn.module import ManifoldModule
from riemspd.nn.norms.distributed import mean_over_ranks
from riemspd.signal.series import known_finite

_ROUNDING = 1e-5  # a node at the radius is inside it, however its coordinates were rounded


class TimeFrequencyGraph(ManifoldModule):
    """Average each node with its neighbours in time and frequency: ``(..., nodes, n, n)``.

    :meth:`fit` weights an edge by exp(−d²/``bandwidth``), with d the distance between its nodes'
    arithmetic means; until then every weight is 1. The buffer ``adjacency`` holds the weights with
    unit self-loops and rows that sum to 1, and ``edges`` each pair of neighbours once.

    Args:
        coordinates: each node's time and frequency, ``(nodes, 2)``.
        time_radius: the largest difference in time between neighbours.
        frequency_radius: the largest difference in frequency between neighbours.
        components: a label for each node; edges join only equal labels.
        bandwidth: the squared distance at which a weight is 1/e.
        neighborhood: ``"box"``, or ``"forward"``, which also requires Δt·Δf ≥ 0.
        metric: the geometry of d, as for :class:`riemspd.SPD`.

    >>> graph = TimeFrequencyGraph([(0, 6), (1, 6), (2, 6)], time_radius=1, frequency_radius=4)
    >>> graph.edges.tolist()
    [[0, 1], [1, 2]]
    """

    adjacency: Tensor
    is_fitted: Tensor

    def __init__(
        self,
        coordinates: ArrayLike,
        *,
        time_radius: float,
        frequency_radius: float,
        components: ArrayLike | None = None,
        bandwidth: float = 50.0,
        neighborhood: Literal["box", "forward"] = "box",
        metric: str | Metric | SPD = "AIRM",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not bandwidth > 0:
            raise ValueError(f"bandwidth must be positive, got {bandwidth!r}.")
        self.coordinates = np.asarray(coordinates).astype(np.float64)
        self.edges = _edges(
            self.coordinates, time_radius, frequency_radius, components, neighborhood
        )
        self.n_nodes, self.bandwidth = len(self.coordinates), bandwidth
        self.manifold = SPD(metric)
        adjacency = torch.empty(self.n_nodes, self.n_nodes, device=device, dtype=real_dtype(dtype))
        self.register_buffer("adjacency", adjacency)
        # Not a bool, on which weight averaging would fail.
        self.register_buffer("is_fitted", adjacency.new_empty((), dtype=torch.int64))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give every edge the weight 1."""
        self.adjacency.copy_(self._adjacency(self.adjacency.new_ones(len(self.edges))))
        self.is_fitted.fill_(False)

    @checks.checked
    @torch.no_grad()
    def fit(self, nodes: linalg.TensorLike) -> Self:
        """Weight the edges from training data ``(trials, nodes, n, n)`` or its mean over trials.

        Trials are averaged over all distributed ranks; a mean is taken as it is.
        """
        means = as_matrices(nodes, stack=self.n_nodes, name="nodes")
        linalg.check_symmetric(means, "nodes")
        if means.ndim > 3:
            trials = means.flatten(0, -4)
            means = mean_over_ranks(trials.sum(0).to(self.adjacency.device), len(trials))
            checks.refuse(means.isnan(), "nodes is empty. Pass the training trials.")
        means = means.to(self.adjacency.device)
        if checks.maybe(linalg.indefinite(means)):  # a small ridge may need more digits
            means = linalg.widest(means)
        linalg.cholesky(means)  # names a singular node by its own index, not by an edge's
        first, second = torch.from_numpy(self.edges).unbind(-1)
        distances = self.manifold.dist2(means[first], means[second])
        checks.write(self.adjacency, self._adjacency(torch.exp(-distances / self.bandwidth)))
        checks.write(self.is_fitted, torch.ones_like(self.is_fitted))
        return self

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        x = as_matrices(x, stack=self.n_nodes, like=self.adjacency)
        if not known_finite(x.detach().sum().real):
            linalg.check_symmetric(x)  # names the node before its NaN spreads to the neighbours
        # A plain matmul would copy x to fold its trials into one product.
        flat = x.reshape(-1, self.n_nodes, x.shape[-1] ** 2)
        return linalg.matmul(self.adjacency.expand(flat.shape[0], -1, -1), flat).view(x.shape)

    def _adjacency(self, weights: Tensor) -> Tensor:
        first, second = torch.from_numpy(self.edges).unbind(-1)
        adjacency = torch.eye(self.n_nodes, device=weights.device, dtype=weights.dtype)
        adjacency[first, second] = adjacency[second, first] = weights
        adjacency /= adjacency.sum(-1, keepdim=True)
        # Products with subnormal weights are many times slower, and add nothing.
        return adjacency.masked_fill(adjacency < 1e-30, 0)


def _edges(
    coordinates: NDArray,
    time_radius: float,
    frequency_radius: float,
    components: ArrayLike | None,
    neighborhood: str,
) -> NDArray:
    """Each pair of neighbours once, ``(edges, 2)``."""
    if coordinates.shape[1:] != (2,) or not len(coordinates) or not np.isfinite(coordinates).all():
        raise ValueError(
            f"Expected finite coordinates shaped (nodes, 2), got shape {coordinates.shape}."
        )
    if not (time_radius >= 0 and frequency_radius >= 0):
        raise ValueError(f"Expected radii of at least 0, got {time_radius=}, {frequency_radius=}.")
    if neighborhood not in ("box", "forward"):
        raise ValueError(f'neighborhood must be "box" or "forward", got {neighborhood!r}.')
    labels = np.zeros(len(coordinates)) if components is None else np.asarray(components)
    if labels.shape != (len(coordinates),):
        raise ValueError(f"Expected components shaped ({len(coordinates)},), got {labels.shape}.")
    steps = coordinates[:, None] - coordinates
    reach = np.array([time_radius, frequency_radius]) * (1 + _ROUNDING)
    joined = (np.abs(steps) <= reach).all(-1) & (labels[:, None] == labels)
    if neighborhood == "forward":
        joined &= steps.prod(-1) >= 0
    return np.argwhere(np.triu(joined, 1))


class GraphBiMap(BiMap):
    """Wᵢᵀ(Σⱼ AᵢⱼXⱼ)Wᵢ for each node i: ``(..., nodes, n, n)`` to ``(..., nodes, m, m)``.

    Args:
        graph: gives the adjacency A.
        in_features: the size n.
        out_features: the size m.
        relative: as for :class:`BiMap`.

    >>> graph = TimeFrequencyGraph([(0, 6), (1, 6)], time_radius=1, frequency_radius=4)
    >>> GraphBiMap(graph, 4, 3)(torch.eye(4).expand(5, 2, 4, 4)).shape
    torch.Size([5, 2, 3, 3])
    """

    def __init__(
        self,
        graph: TimeFrequencyGraph,
        in_features: int,
        out_features: int,
        relative: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_features, out_features, graph.n_nodes, relative, device, dtype)
        self.graph = graph.to(device=device, dtype=real_dtype(dtype))

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.graph(x))
