"""Graph-CSPNet (Ju and Guan, IEEE TNNLS 2024)."""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from torch import Tensor
from torch.types import Device

from riemspd import linalg, nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import Model, classifier
from riemspd.nn.frontends.segments import Segment
from riemspd.nn.inputs import as_matrices, as_sizes, check_range, check_sizes
from riemspd.nn.module import unchanged_on_error
from riemspd.signal import shrink


class GraphCSPNet(Model):
    """Covariances of time-frequency segments, averaged along a graph, then BiMaps for each node.

    A shared mean batch norm, a logarithm and a linear layer follow. It maps filtered signals
    ``(trials, bands, C, T)`` to logits, once :meth:`fit_graph` has seen the training data.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        n_freqs: the number of bands. Band b sits at 6 + 4b Hz.
        n_patches: the windows in each of the first six bands; later bands have twice as many.
        bimap_dims: ``dims`` without its first entry.
        dims: C, then the size after each BiMap; by default (C, round(36C/22), C).
        epoch_duration: the length of a trial, in the unit of ``time_radius``.
        graph: replaces the default graph and the arguments that describe it.
        segments: ``(band, start, stop)`` in samples for each node of ``graph``.
        bandwidth, frequency_radius: as for :class:`riemspd.nn.TimeFrequencyGraph`.
        time_radius: likewise; by default half the epoch.
        ridge: added to each covariance's diagonal, in units of the squared scale.
        shrinkage: the share of (tr X / C)·I in each covariance.
        center: whether to remove each segment's mean.
        use_mlp: add two hidden ReLU layers as wide as the number of nodes.
        require_fitted_graph: if false, every edge has the weight 1 until :meth:`fit_graph`.
        metric: the geometry of the graph and the batch norm, as for :class:`riemspd.SPD`.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`.

    >>> x = 1e-6 * torch.randn(5, 9, 4, 160)
    >>> GraphCSPNet(n_chans=4, n_outputs=2).fit_graph(x)(x).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        n_chans: int = 22,
        n_outputs: int = 4,
        n_freqs: int = 9,
        n_patches: int = 4,
        *,
        bimap_dims: Sequence[int] | None = None,
        dims: Sequence[int] | None = None,
        epoch_duration: float = 1.0,
        graph: nn.TimeFrequencyGraph | None = None,
        segments: Sequence[Segment] | None = None,
        bandwidth: float = 50.0,
        time_radius: float | None = None,
        frequency_radius: float = 16.0,
        ridge: float = 1e-5,
        shrinkage: float = 0.01,
        center: bool = True,
        use_mlp: bool = False,
        require_fitted_graph: bool = True,
        metric: str | Metric | SPD = "AIRM",
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(n_chans, n_outputs, scale, device, dtype)
        check_sizes(n_freqs=n_freqs, n_patches=n_patches)
        check_range("ridge", ridge)
        check_range("shrinkage", shrinkage, high=1)
        if not epoch_duration > 0:
            raise ValueError(f"epoch_duration must be positive, got {epoch_duration!r}.")
        self.n_freqs, self.n_patches = n_freqs, n_patches
        self.ridge, self.shrinkage = ridge, shrinkage
        self.require_fitted_graph = require_fitted_graph
        self.dims = _dims(n_chans, dims, bimap_dims)

        windows = [n_patches if band < 6 else 2 * n_patches for band in range(n_freqs)]
        self.cov = nn.SegmentCov(n_chans, windows, segments, center)
        self.n_nodes = self.cov.n_segments
        if graph is None and segments is None:
            nodes = [(band, (w + 0.5) / c) for band, c in enumerate(windows) for w in range(c)]
            graph = nn.TimeFrequencyGraph(
                [(time * epoch_duration, 6 + 4 * band) for band, time in nodes],
                time_radius=epoch_duration / 2 if time_radius is None else time_radius,
                frequency_radius=frequency_radius,
                components=[min(band, 2) if band < 6 else 3 for band, _ in nodes],
                bandwidth=bandwidth,
                neighborhood="forward",
                metric=metric,
                device=device,
                dtype=dtype,
            )
        if not isinstance(graph, nn.TimeFrequencyGraph) or graph.n_nodes != self.n_nodes:
            raise ValueError(
                f"Expected graph to be a TimeFrequencyGraph with {self.n_nodes} nodes, one for "
                f"each segment, got {graph!r}."
            )
        self.graph = graph.to(device=device, dtype=dtype)

        n = self.dims[-1]
        self.bimaps = nn.BiMapStack(
            self.dims, self.n_nodes, rectify_last=False, device=device, dtype=dtype
        )
        self.norm = nn.SPDBatchNorm(n, metric, variance=False, n_iter=1, device=device, dtype=dtype)
        self.logarithm = nn.LogEig(upper=False, floor=1e-4)
        hidden = self.n_nodes if use_mlp else None
        self.classifier = classifier(self.n_nodes * n * n, hidden, n_outputs, device, dtype)

    def fit_graph(self, training_signals: linalg.TensorLike) -> Self:
        """Weight the graph's edges from the nodes' means over all trials and distributed ranks.

        It also measures the scale, unless training has already come to rely on the stored one.
        """
        means, variances = self.cov.summarize(training_signals, self.graph.adjacency.device)
        if linalg.anywhere(means.isnan()):
            raise ValueError("training_signals is empty. Pass the training trials.")
        with unchanged_on_error(self):
            if not (self.scale.fitted and self.norm.num_batches_tracked):
                self.scale.fit_covariances(variances[..., None, None])
            self.graph.fit(self._regularize(means / self.scale.unit(variances).square()))
        return self

    def covariances(self, x: Tensor) -> Tensor:
        """The nodes ``(trials, nodes, C, C)``, shrunk and ridged, in squared signal units."""
        nodes = self.cov(x)
        return self._regularize(nodes, self.scale.unit(linalg.diagonal(nodes)))

    def forward_covariances(self, nodes: Tensor) -> Tensor:
        """Logits from the output of :meth:`covariances`."""
        self._check_graph()
        nodes = as_matrices(nodes, self.n_chans, stack=self.n_nodes, name="nodes")
        with self.scale.tentative():
            return self.head(self.graph(self.scale.covariances(nodes)))

    def prepare(self, x: Tensor) -> Tensor:
        self._check_graph()
        return self.graph(self._regularize(self.scale.covariances(self.cov(x))))

    @linalg.full_precision
    def head(self, z: Tensor) -> Tensor:
        return self.classifier(self.logarithm(self.norm(self.bimaps(z))).flatten(-2))

    def _regularize(self, nodes: Tensor, unit: Tensor | float = 1.0) -> Tensor:
        nodes = shrink(nodes, self.shrinkage)
        linalg.diagonal(nodes).add_(self.ridge * unit**2)
        return nodes

    def _check_graph(self) -> None:
        if self.require_fitted_graph and linalg.anywhere(self.graph.is_fitted == 0):
            raise ValueError(
                "The graph is not fitted. Call model.fit_graph(training_signals) first, or load "
                "the state of a fitted model."
            )


def _dims(
    n_chans: int, dims: Sequence[int] | None, bimap_dims: Sequence[int] | None
) -> tuple[int, ...]:
    default = (round(36 * n_chans / 22), n_chans)
    sizes = (n_chans, *as_sizes(default if bimap_dims is None else bimap_dims, "bimap_dims"))
    if dims is None:
        return sizes
    given = as_sizes(dims, "dims")
    if given[0] != n_chans:
        raise ValueError(f"dims must start with n_chans={n_chans}, got {given}.")
    if bimap_dims is not None and given != sizes:
        raise ValueError(f"dims={given} and bimap_dims={sizes[1:]} disagree. Pass only one.")
    return given
