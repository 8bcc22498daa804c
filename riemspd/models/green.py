"""GREEN (Paillard, Hipp and Engemann, Patterns 2025)."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import Data
from riemspd.models.published import Architecture, without_flat_trials
from riemspd.models.start import keep_sources
from riemspd.nn.inputs import as_sizes
from riemspd.signal import covariance

_LOWEST_CENTRE = 1.0  # in Hz, as published
_HIGHEST_CENTRE = 0.45  # in cycles a sample, which keeps a wavelet below the Nyquist frequency


class Green(Architecture):
    """Learned wavelets and their covariances: ``(trials, C, T)`` to logits.

    Complex Gabor wavelets, a real covariance for each, learned shrinkage, optional BiMaps, tangent
    vectors minus their running mean, and a perceptron with batch norm, dropout and GELU.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        sfreq: the sampling rate in Hz. It must be given, unless an estimator reads it from Epochs.
        n_freqs_init: the number of wavelets.
        kernel_width_s: their length in seconds.
        oct_min: the lowest centre starts at 2^``oct_min`` Hz.
        oct_max: the highest starts at 2^``oct_max`` Hz. Motor imagery wants about 3 to 5.
        shrinkage_init: the shrinkage starts at the sigmoid of this.
        dropout: the dropout before each linear layer.
        hidden_dim: the widths of the perceptron's hidden layers, if any.
        bi_out: the size after each BiMap, if any. All wavelets share them.
        metric: the geometry of the tangent vectors, as for :class:`riemspd.SPD`.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`.

    >>> Green(4, 2, sfreq=160, oct_min=3, oct_max=5)(1e-6 * torch.randn(5, 4, 320)).shape
    torch.Size([5, 2])
    """

    def __init__(
        self,
        n_chans: int,
        n_outputs: int,
        sfreq: float | None = None,
        n_freqs_init: int = 10,
        kernel_width_s: float = 0.5,
        oct_min: float = 0,
        oct_max: float = 3,
        shrinkage_init: float = -3,
        dropout: float = 0.5,
        hidden_dim: int | Sequence[int] | None = (8,),
        bi_out: int | Sequence[int] | None = None,
        *,
        metric: str | Metric | SPD = "LEM",
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(n_chans, n_outputs, scale, device, dtype)
        if sfreq is None:
            raise ValueError(
                "Green's wavelets are in Hz, so it needs the sampling rate. Pass Green(..., "
                "sfreq=...), or give SPDClassifier(Green) either module__sfreq=... or mne.Epochs."
            )
        dims = (n_chans, *(as_sizes(bi_out, "bi_out") if bi_out else ()))
        hidden = as_sizes(hidden_dim, "hidden_dim") if hidden_dim else ()
        self.cov = nn.WaveletCov(
            sfreq, n_freqs_init, kernel_width_s, oct_min, oct_max, device, dtype
        )
        self.shrinkage = nn.Shrinkage(n_chans, shrinkage_init, True, device, dtype)
        self.bimaps = torch.nn.Sequential(
            *(nn.BiMap(n, m, device=device, dtype=dtype) for n, m in itertools.pairwise(dims))
        )
        self.tangent = nn.TangentSpace(dims[-1], metric)
        n_features = n_freqs_init * self.tangent.out_features
        self.center = nn.RunningCenter(n_features, device=device, dtype=dtype)
        self.classifier = torch.nn.Sequential()
        for n, m in itertools.pairwise((n_features, *hidden, n_outputs)):
            if self.classifier:
                self.classifier.append(torch.nn.GELU())
            self.classifier.append(nn.FeatureBatchNorm(n, device=device, dtype=dtype))
            self.classifier.append(torch.nn.Dropout(dropout))
            self.classifier.append(torch.nn.Linear(n, m, device=device, dtype=dtype))

    @classmethod
    def _inferred(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        sfreq = given.get("sfreq", data.sfreq)
        found = super()._inferred(data, given) | {"sfreq": sfreq}
        if not (data.band and sfreq) or given.keys() & {"oct_min", "oct_max"}:
            return found
        high = min(data.band[1], _HIGHEST_CENTRE) * sfreq
        low = min(max(data.band[0] * sfreq, _LOWEST_CENTRE), high)
        return found | {"oct_min": math.log2(low), "oct_max": math.log2(high)}

    @torch.no_grad()
    def start_layers(self, prepared: Iterable[Tensor], targets: Tensor, data: Data) -> None:
        keep_sources(self.bimaps, map(covariance, prepared), targets)

    def check_data(self, data: Data) -> None:
        super().check_data(data)
        if data.sfreq and not math.isclose(data.sfreq, self.cov.sfreq, rel_tol=1e-3):
            raise ValueError(
                f"The model has sfreq={self.cov.sfreq:g}, but X is sampled at {data.sfreq:g} Hz. "
                "Pass the model's class and leave sfreq out, to have it inferred."
            )

    @checks.checked
    def prepare(self, x: Tensor) -> Tensor:
        return without_flat_trials(self._signals(x, self.cov.min_samples))

    def _embed(self, z: Tensor) -> Tensor:
        vectors = self.tangent(self.bimaps(self.shrinkage(self.cov(z))))
        return self.center(vectors.flatten(1))
