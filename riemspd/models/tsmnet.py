"""TSMNet (Kobler, Hirayama, Zhao and Kawanabe, NeurIPS 2022)."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg, nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import Data
from riemspd.models.published import Architecture
from riemspd.models.start import SHRINKAGE, copies, delays, keep_leading, sources
from riemspd.nn.inputs import check_range
from riemspd.signal import covariance, shrink

_MEAN_STEPS = 2  # a batch's mean is only an estimate, so converging on it would gain nothing


class TSMNet(Architecture):
    """Tangent space mapping, with batch norm for each domain: ``(trials, C, T)`` to logits.

    Temporal convolution, convolution across channels and filters, covariance, BiMap, ReEig,
    :class:`riemspd.nn.DomainBatchNorm`, tangent vector, linear layer. In
    ``forward(x, domains=None)``, ``domains`` gives each trial's subject or session as an integer;
    in evaluation an unseen domain is normalised by its own unlabelled trials.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        n_temp_filters: the number of temporal filters.
        temp_kernel_length: their length in samples.
        n_spatiotemp_filters: the size of the covariance.
        n_bimap_filters: its size after the BiMap.
        reeig_threshold: the floor of ReEig, in units of the squared scale.
        shrinkage: the share of (tr X / n)·I in each matrix after the BiMap, which keeps the noise
            of small eigenvalues out of the logarithm.
        metric: the geometry of the batch norm and tangent vector, as for :class:`riemspd.SPD`.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`.

    >>> TSMNet(8, 2)(1e-6 * torch.randn(8, 8, 100), domains=[1, 1, 1, 1, 2, 2, 2, 2]).shape
    torch.Size([8, 2])
    """

    shrinkage: Tensor

    def __init__(
        self,
        n_chans: int,
        n_outputs: int,
        n_temp_filters: int = 4,
        temp_kernel_length: int = 25,
        n_spatiotemp_filters: int = 40,
        n_bimap_filters: int = 20,
        reeig_threshold: float = 1e-4,
        *,
        shrinkage: float = 0.0,
        metric: str | Metric | SPD = "AIRM",
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(n_chans, n_outputs, scale, device, dtype)
        check_range("shrinkage", shrinkage, high=1)
        # In the state dict, since SPDClassifier sets it and a fresh model would not know.
        self.init_shrinkage = shrinkage
        self.register_buffer("shrinkage", self.scale.amplitude.new_full((), shrinkage))
        n, m = n_spatiotemp_filters, n_bimap_filters
        self.cov = nn.SpatioTemporalCov(
            n_chans, n_temp_filters, temp_kernel_length, n, device, dtype
        )
        self.bimap = nn.BiMap(n, m, relative=False, device=device, dtype=dtype)
        self.reeig = nn.ReEig(reeig_threshold, relative=False)
        self.norm = nn.DomainBatchNorm(
            m, metric, n_iter=_MEAN_STEPS, bias=False, device=device, dtype=dtype
        )
        self.classifier = torch.nn.Linear(m * (m + 1) // 2, n_outputs, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        self.shrinkage.fill_(self.init_shrinkage)

    @classmethod
    def _inferred(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        return super()._inferred(data, given) | {"shrinkage": SHRINKAGE}

    @torch.no_grad()
    def start_layers(self, prepared: Iterable[Tensor], targets: Tensor, data: Data) -> None:
        size, (count, taps) = len(self.cov.spatial), self.cov.temporal.shape
        self.cov.temporal.copy_(delays(count, taps, data.lag))
        self.cov.spatial.copy_(copies(sources(map(covariance, prepared), targets), size, count))
        keep_leading(self.bimap)

    @checks.checked
    def prepare(self, x: Tensor) -> Tensor:
        return self._signals(x, self.cov.min_samples)

    @checks.checked
    @torch.no_grad()
    @linalg.full_precision
    def adapt(
        self, x: Tensor, domains: linalg.TensorLike | None = None, memory: int | None = None
    ) -> Self:
        """Add unlabelled signals to their domains' statistics, as the batch norm's ``adapt``."""
        self.norm.adapt(self.matrices(self.prepare(x)), domains, memory)
        return self

    @checks.checked
    @linalg.full_precision
    def matrices(self, z: Tensor) -> Tensor:
        """What the batch norm sees, from the output of :meth:`prepare`."""
        projection, padding = self.bimap.split()
        matrices = self.cov(z, projection)
        matrices = matrices if padding is None else matrices + padding
        return self.reeig(shrink(matrices, self.shrinkage))

    def _embed_domains(self, z: Tensor, domains: linalg.TensorLike | None) -> Tensor:
        return self.norm.tangent(self.matrices(z), domains)
