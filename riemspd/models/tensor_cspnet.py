"""Tensor-CSPNet (Ju and Guan, IEEE TNNLS 2022)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import InputType
from riemspd.models.published import classifier
from riemspd.models.segmented import SegmentedModel
from riemspd.nn.inputs import as_sizes, cast_like, check_range, check_sizes
from riemspd.signal import shrink


class TensorCSPNet(SegmentedModel):
    """A covariance for each band and window, BiMaps, batch norm, logarithm and a convolution.

    It maps filtered signals ``(trials, bands, C, T)`` to logits. The convolution spans all windows
    and bands, so it is computed as a linear layer.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        n_patches: the number of windows; None for the whole trial.
        n_freqs: the number of bands.
        use_mlp: add two hidden ReLU layers of width ``tcn_channels``.
        tcn_channels: the convolution's outputs.
        dims: the input and output size of each BiMap in turn; by default (22, 36, 36, 22) scaled
            to C.
        momentum: of the batch norm's running mean.
        input_type: ``"raw"`` for filtered signals, ``"cov"`` for their covariances
            ``(trials, nodes, C, C)``, band by band.
        shrinkage: the share of (tr X / C)·I in each covariance.
        metric: the geometry of the batch norm, as for :class:`riemspd.SPD`.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`.

    >>> TensorCSPNet(4, 2, n_freqs=3)(1e-6 * torch.randn(5, 3, 4, 100)).shape
    torch.Size([5, 2])
    """

    default_nodes = 36

    def __init__(
        self,
        n_chans: int = 22,
        n_outputs: int = 4,
        n_patches: int | None = 4,
        n_freqs: int = 9,
        use_mlp: bool = False,
        tcn_channels: int = 16,
        dims: Sequence[int] | None = None,
        momentum: float = 0.1,
        *,
        input_type: InputType = "raw",
        shrinkage: float = 0.0,
        metric: str | Metric | SPD = "AIRM",
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(n_chans, n_outputs, scale, device, dtype, input_type)
        check_range("shrinkage", shrinkage, high=1)
        self.shrinkage = shrinkage
        n_patches = 1 if n_patches is None else n_patches
        check_sizes(n_patches=n_patches, n_freqs=n_freqs, tcn_channels=tcn_channels)
        self.n_patches, self.n_freqs = n_patches, n_freqs
        wide = round(36 * n_chans / 22)
        self.dims = as_sizes((n_chans, wide, wide, n_chans) if dims is None else dims, "dims")
        inputs, outputs = self.dims[::2], self.dims[1::2]
        if len(self.dims) % 2 or inputs != (n_chans, *outputs[:-1]):
            raise ValueError(
                f"dims must list the input and output size of each BiMap, starting with n_chans, "
                f"such as {(n_chans, wide, wide, n_chans)}; got {self.dims}."
            )
        n_nodes, n = n_patches * n_freqs, outputs[-1]
        self.cov = nn.SegmentCov(n_chans, [n_patches] * n_freqs)
        self.bimaps = nn.BiMapStack(
            (n_chans, *outputs), n_nodes, relative=False, device=device, dtype=dtype
        )
        self.norm = nn.SPDBatchNorm(
            n, metric, momentum, variance=False, n_iter=1, device=device, dtype=dtype
        )
        self.logarithm = nn.LogEig(upper=False, floor=1e-4)
        self.conv = classifier(n_nodes * n * n, None, tcn_channels, device, dtype)
        hidden = tcn_channels if use_mlp else None
        self.classifier = classifier(tcn_channels, hidden, n_outputs, device, dtype)

    @checks.checked
    def prepare(self, x: Tensor) -> Tensor:
        nodes = self.scale.covariances(self._nodes(x))
        return cast_like(shrink(nodes, self.shrinkage), self.last_layer.weight)

    def _embed(self, z: Tensor) -> Tensor:
        return self.conv(self.logarithm(self.norm(self.bimaps(z))).flatten(-2))
