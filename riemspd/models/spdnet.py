"""SPDNet (Huang and Van Gool, AAAI 2017)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import Data, InputType
from riemspd.models.published import Architecture, classifier
from riemspd.models.start import keep_sources
from riemspd.nn.inputs import as_sizes, cast_like, check_range
from riemspd.signal import covariance, ledoit_wolf, oas, shrink


class SPDNet(Architecture):
    """Covariance, BiMap and ReEig stages, tangent vector, linear layer.

    It maps signals ``(trials, C, T)`` or covariances ``(trials, C, C)`` to logits.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        subspacedim: the size after each stage; by default one stage of size C.
        input_type: ``"raw"`` for signals, ``"cov"`` for covariances.
        cov_method: the estimator for signals.
        threshold: the floor of ReEig, in units of the squared scale.
        upper: use the triangle of the tangent matrix rather than all its entries.
        shrinkage: the share of (tr X / n)·I in each covariance.
        metric: the geometry of the tangent vector, as for :class:`riemspd.SPD`.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`.

    >>> SPDNet(8, 2, subspacedim=(6, 4))(1e-6 * torch.randn(5, 8, 100)).shape
    torch.Size([5, 2])
    """

    takes_covariances = True

    def __init__(
        self,
        n_chans: int,
        n_outputs: int,
        subspacedim: int | Sequence[int] | None = None,
        input_type: InputType = "raw",
        cov_method: Callable[[Tensor], Tensor] = covariance,
        threshold: float = 1e-4,
        upper: bool = True,
        *,
        shrinkage: float = 0.0,
        metric: str | Metric | SPD = "LEM",
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(n_chans, n_outputs, scale, device, dtype, input_type)
        check_range("shrinkage", shrinkage, high=1)
        self.shrinkage = shrinkage
        dims = (n_chans, *as_sizes(n_chans if subspacedim is None else subspacedim, "subspacedim"))
        self.cov = nn.CovLayer(cov_method) if input_type == "raw" else None
        self.bimaps = nn.BiMapStack(
            dims,
            threshold=threshold,
            rectify_last=False,
            relative=False,
            device=device,
            dtype=dtype,
        )
        self.tangent = nn.TangentSpace(dims[-1], metric, floor=threshold, upper=upper, dtype=dtype)
        self.classifier = classifier(self.tangent.out_features, None, n_outputs, device, dtype)

    @classmethod
    def _inferred(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        return super()._inferred(data, given) | {"cov_method": oas}

    @torch.no_grad()
    def start_layers(self, prepared: Iterable[Tensor], targets: Tensor, data: Data) -> None:
        keep_sources(self.bimaps, prepared, targets)

    @checks.checked
    def prepare(self, x: Tensor) -> Tensor:
        x = self._input(x)
        x = self.scale.covariances(x) if self.cov is None else scaled(self.cov, x, self.scale)
        return cast_like(shrink(x, self.shrinkage), self.last_layer.weight)

    def _embed(self, z: Tensor) -> Tensor:
        return self.tangent(self.bimaps(z))


def scaled(cov: nn.CovLayer, x: Tensor, scale: nn.Scale) -> Tensor:
    """The covariances of signals x, without their unit."""
    # Shrinkage would aim at a loud channel. Otherwise, scaling afterwards saves a pass over x.
    if cov.method in (oas, ledoit_wolf):
        return cov(scale(x))
    return scale.covariances(cov(x))
