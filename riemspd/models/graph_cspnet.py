"""Graph-CSPNet (Ju and Guan, IEEE TNNLS 2024)."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg, nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import InputType
from riemspd.models.published import classifier, squared_unit
from riemspd.models.segmented import SegmentedModel
from riemspd.nn.frontends.segments import Segment
from riemspd.nn.inputs import as_sizes, check_range, check_sizes, real_dtype
from riemspd.nn.norms.distributed import mean_over_ranks
from riemspd.signal import shrink
from riemspd.signal.series import counted_from

_CHUNK = 2**23  # numbers converted and held at a time when averaging a data set


class GraphCSPNet(SegmentedModel):
    """Covariances of time-frequency segments, averaged along a graph, then BiMaps for each node.

    A shared mean batch norm, a logarithm and a linear layer follow. It maps filtered signals
    ``(trials, bands, C, T)`` to logits, once :meth:`fit_graph` has seen the training data.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        n_freqs: the number of bands. Band b sits at 6 + 4b Hz.
        n_patches: the windows in each of the first six bands; later bands have twice as many.
            With None, each band is one node.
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
        input_type: ``"raw"`` for filtered signals, ``"cov"`` for their covariances
            ``(trials, nodes, C, C)``, band by band.
        metric: the geometry of the graph and the batch norm, as for :class:`riemspd.SPD`.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`.

    >>> x = 1e-6 * torch.randn(5, 9, 4, 160)
    >>> GraphCSPNet(n_chans=4, n_outputs=2).fit_graph(x)(x).shape
    torch.Size([5, 2])
    """

    default_nodes = 48

    def __init__(
        self,
        n_chans: int = 22,
        n_outputs: int = 4,
        n_freqs: int = 9,
        n_patches: int | None = 4,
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
        input_type: InputType = "raw",
        metric: str | Metric | SPD = "AIRM",
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(n_chans, n_outputs, scale, device, dtype, input_type)
        check_sizes(n_freqs=n_freqs, n_patches=1 if n_patches is None else n_patches)
        check_range("ridge", ridge)
        check_range("shrinkage", shrinkage, high=1)
        if not epoch_duration > 0:
            raise ValueError(f"epoch_duration must be positive, got {epoch_duration!r}.")
        self.n_freqs, self.n_patches = n_freqs, n_patches
        self.ridge, self.shrinkage = ridge, shrinkage
        self.require_fitted_graph = require_fitted_graph
        self.dims = _dims(n_chans, dims, bimap_dims)

        windows = [n_patches * (1 + (band >= 6)) if n_patches else 1 for band in range(n_freqs)]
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
        self.neighbors = graph.to(device=device, dtype=real_dtype(dtype))

        n = self.dims[-1]
        self.bimaps = nn.BiMapStack(
            self.dims, self.n_nodes, rectify_last=False, relative=False, device=device, dtype=dtype
        )
        self.norm = nn.SPDBatchNorm(n, metric, variance=False, n_iter=1, device=device, dtype=dtype)
        self.logarithm = nn.LogEig(upper=False, floor=1e-4)
        hidden = self.n_nodes if use_mlp else None
        self.classifier = classifier(self.n_nodes * n * n, hidden, n_outputs, device, dtype)

    @property
    def graph(self) -> nn.TimeFrequencyGraph:
        """The graph. It is registered as ``neighbors``: an exported module has its own graph."""
        return self.neighbors

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__("neighbors" if name == "graph" else name, value)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in ("adjacency", "is_fitted"):
            if f"{prefix}graph.{name}" in state:  # its name in release 0.1
                state[f"{prefix}neighbors.{name}"] = state.pop(f"{prefix}graph.{name}")
        super()._load_from_state_dict(state, prefix, *args)

    def fit_graph(self, training_signals: linalg.TensorLike) -> Self:
        """Weight the graph's edges from the nodes' means over all trials and distributed ranks.

        It also measures the scale, unless training has already come to rely on the stored one.
        """
        x: Any = training_signals
        x = x if hasattr(x, "shape") else linalg.as_tensor(x)
        if len(x.shape) != 4:
            raise ValueError(
                f"Expected training_signals shaped (trials, bands, {self.n_chans}, samples), got "
                f"{tuple(x.shape)}."
            )
        trials, bands, channels, samples = x.shape
        step = max(1, _CHUNK // max(bands * channels * max(samples, 8 * channels), 1))
        # Converted a chunk at a time, since integers would grow.
        chunks = (x[start : start + step] for start in range(0, max(trials, 1), step))
        return self._fit(
            chunks, keep_scale=self.scale.fitted and bool(self.norm.num_batches_tracked)
        )

    def fit_statistics(self, chunks: Iterable[Tensor]) -> Self:
        return self._fit(chunks, keep_scale=False)

    @checks.checked
    def covariances(self, x: Tensor) -> Tensor:
        """The nodes ``(trials, nodes, C, C)``, shrunk and ridged, in squared signal units."""
        nodes = self._nodes(x)
        unit = squared_unit(self.scale, nodes)
        return self._regularize(nodes / unit) * unit

    @checks.checked
    def forward_covariances(self, nodes: Tensor) -> Tensor:
        """Logits from the output of :meth:`covariances`."""
        self._check_graph()
        nodes = self._matrices(nodes, "nodes", self.n_nodes)
        return self.head(self.graph(self.scale.covariances(nodes)))

    @checks.checked
    def prepare(self, x: Tensor) -> Tensor:
        self._check_graph()
        return self.graph(self._regularize(self.scale.covariances(self._nodes(x))))

    def _embed(self, z: Tensor) -> Tensor:
        return self.logarithm(self.norm(self.bimaps(z))).flatten(-2)

    @checks.checked
    @torch.no_grad()
    def _fit(self, chunks: Iterable[Tensor], keep_scale: bool) -> Self:
        total = linalg.widest(
            self.graph.adjacency.new_zeros(self.n_nodes, self.n_chans, self.n_chans)
        )
        found, count = [], 0
        for chunk in chunks:
            with counted_from(count):
                nodes = self._nodes(linalg.as_tensor(chunk).to(total.device))
            total = total + nodes.sum(0)
            found.append(linalg.diagonal(nodes).clone())
            count += len(nodes)
        means, variances = mean_over_ranks(total, count), torch.cat(found)
        checks.refuse(means.isnan(), "training_signals is empty. Pass the training trials.")
        if not keep_scale:
            self.scale.fit_variances(variances)
        unit = self.scale.unit(variances).to(means)
        self.graph.fit(self._regularize(means / unit.outer(unit)))
        return self

    def _regularize(self, nodes: Tensor) -> Tensor:
        """Shrink and ridge covariances that have no unit, and that nothing else holds."""
        nodes = shrink(nodes, self.shrinkage)
        linalg.diagonal(nodes).add_(self.ridge)
        return nodes

    def _check_graph(self) -> None:
        if self.require_fitted_graph:
            checks.refuse(
                self.graph.is_fitted == 0,
                "The graph is not fitted. Call model.fit_graph(training_signals) first, or load "
                "the state of a fitted model.",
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
