"""SPDNetAE (Boucherie, de Surrel and Yger, ESANN 2026)."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg, nn
from riemspd.manifolds import SPD, Metric
from riemspd.models.base import Data, InputType
from riemspd.models.published import Architecture, classifier, squared_unit
from riemspd.models.spdnet import scaled
from riemspd.models.start import invert_on_average, keep_sources
from riemspd.nn.inputs import (
    as_matrices,
    as_sizes,
    cast_like,
    check_range,
    is_square,
    looks_like_matrices,
)
from riemspd.nn.norms.distributed import with_zero_gradients
from riemspd.signal import covariance

_CHANNELS, _DIMS = 22, (16, 8)  # as published


class _ScaledCov(torch.nn.Module):
    """Covariances without their unit, so that the target of the reconstruction has none either."""

    def __init__(self, method: Callable[[Tensor], Tensor], scale: nn.Scale) -> None:
        super().__init__()
        self.cov = nn.CovLayer(method)
        self.shared = (scale,)  # in a tuple, or the state dict would hold it twice

    def forward(self, x: Tensor) -> Tensor:
        return scaled(self.cov, x, *self.shared)


class SPDNetAE(Architecture):
    """An autoencoder of covariances, with a linear classifier on the logarithm of its code.

    Input is signals ``(trials, C, T)`` or covariances ``(trials, C, C)``. ``forward`` gives logits,
    and ``reconstruction_loss(model.cov_frontend(x), model.autoencode(x))`` trains the decoder,
    as the estimators do.

    Args:
        n_chans: the number of channels C.
        n_outputs: the number of classes.
        bimap_dims: the size after each step of the encoder.
        eps: the ridge of each step of the decoder.
        drop_prob: dropout before the classifier.
        input_type: ``"raw"``, for which ``cov_frontend`` is a covariance, ``TraceNorm`` and a
            learned ``Shrinkage``; or ``"cov"``, for which it does nothing.
        cov_method: the estimator for signals.
        threshold: the floor of every ReEig.
        upper: classify the logarithm's triangle rather than all its entries.
        metric: the geometry of the reconstruction loss, as for :class:`riemspd.SPD`.
        offset: add a learned positive definite matrix at each step of the decoder. Without it,
            the eigenvalues that the code lacks stay at ``eps``.
        reconstruction_weight: how much the reconstruction loss counts in :meth:`penalty`, which
            the estimators add to their loss.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`.

    >>> model, x = SPDNetAE(8, 2, bimap_dims=(4,)), 1e-6 * torch.randn(5, 8, 100)
    >>> model.encode(x).shape, model.autoencode(x).shape, model(x).shape
    (torch.Size([5, 4, 4]), torch.Size([5, 8, 8]), torch.Size([5, 2]))
    """

    takes_covariances = True

    def __init__(
        self,
        n_chans: int = _CHANNELS,
        n_outputs: int = 2,
        bimap_dims: Sequence[int] = _DIMS,
        eps: float = 1e-4,
        drop_prob: float = 0.0,
        input_type: InputType = "raw",
        cov_method: Callable[[Tensor], Tensor] = covariance,
        threshold: float = 1e-4,
        upper: bool = True,
        *,
        metric: str | Metric | SPD = "LEM",
        offset: bool = True,
        reconstruction_weight: float = 0.1,
        scale: float | Literal["auto"] = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(n_chans, n_outputs, scale, device, dtype, input_type)
        check_range("reconstruction_weight", reconstruction_weight)
        self.manifold, self.reconstruction_weight = SPD(metric), reconstruction_weight
        dims = (n_chans, *as_sizes(bimap_dims, "bimap_dims"))
        self.cov_frontend = torch.nn.Sequential()
        if input_type == "raw":
            shrinkage = nn.Shrinkage(n_chans, -2.0, learnable=True, device=device, dtype=dtype)
            self.cov_frontend.extend(
                [_ScaledCov(cov_method, self.scale), nn.TraceNorm(), shrinkage]
            )
        self.encoder = nn.BiMapStack(
            dims, threshold=threshold, relative=False, device=device, dtype=dtype
        )
        self.decoder = torch.nn.Sequential()
        for n, m in itertools.pairwise(dims[::-1]):
            self.decoder.append(nn.TransposedBiMap(n, m, eps, offset, device, dtype))
            self.decoder.append(nn.ReEig(threshold, relative=False))
        self.target_floor = nn.ReEig(threshold)
        self.logarithm = nn.TangentSpace(dims[-1], "LEM", floor=threshold, upper=upper, dtype=dtype)
        self.dropout = torch.nn.Dropout(drop_prob)
        self.classifier = classifier(self.logarithm.out_features, None, n_outputs, device, dtype)

    @classmethod
    def _inferred(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        found = super()._inferred(data, given)
        if data.n_chans > _DIMS[0]:
            return found
        return found | {"bimap_dims": tuple(math.ceil(n * data.n_chans / _CHANNELS) for n in _DIMS)}

    @torch.no_grad()
    def start_layers(self, prepared: Iterable[Tensor], targets: Tensor, data: Data) -> None:
        matrices = torch.cat([self._target(z) for z in prepared])
        keep_sources(self.encoder, [matrices], targets)
        steps = [layer for layer in self.decoder if isinstance(layer, nn.TransposedBiMap)]
        mean = SPD("LEM").mean(self.target_floor(matrices))
        invert_on_average(steps, self.encoder, mean)

    @checks.checked
    @linalg.full_precision
    def penalty(self, z: Tensor) -> Tensor | None:
        """``reconstruction_weight`` times each trial's reconstruction loss."""
        if not self.reconstruction_weight:
            return None
        target = self._target(z).detach()
        losses = self.manifold.dist2(self.target_floor(target), self.decoder(self.encoder(target)))
        return self.reconstruction_weight * losses

    @checks.checked
    def prepare(self, x: Tensor) -> Tensor:
        x = self._input(x)
        if self.input_type == "cov":
            return cast_like(self.scale.covariances(x), self.last_layer.weight)
        cov, normalize, _ = self.cov_frontend
        return cast_like(normalize(cov(x)), self.last_layer.weight)

    @checks.checked
    def forward(self, x: Tensor, domains: linalg.TensorLike | None = None) -> Tensor:
        if domains is None and self._is_front_end_output(linalg.as_tensor(x)):
            return self.classify(self.encode(x))
        return super().forward(x, domains)

    @checks.checked
    def encode(self, x: Tensor) -> Tensor:
        """The code of signals, or of matrices that stand for the output of ``cov_frontend``."""
        x = linalg.as_tensor(x)
        if self._is_front_end_output(x):
            # Changes nothing in the front end's output, and keeps other units above the floor.
            return self.encoder(self.cov_frontend[1](x))
        return self.encoder(self._target(self.prepare(x)))

    @checks.checked
    @linalg.full_precision
    def classify(self, Z: Tensor) -> Tensor:
        """Logits from codes, so that a loss on both logits and reconstruction encodes once."""
        return self.classifier(self._vectors(Z))

    @checks.checked
    def decode(self, Z: Tensor) -> Tensor:
        """Covariances from codes, in the unit of the output of ``cov_frontend``."""
        return self._in_unit(self.decoder(Z))

    @checks.checked
    def autoencode(self, x: Tensor) -> Tensor:
        """``decode(encode(x))``."""
        return self._in_unit(self.decoder(self.encode(x)), x)

    @checks.checked
    def reconstruction_loss(
        self, S_in: Tensor, S_recon: Tensor, reduction: Literal["mean", "sum", "none"] = "mean"
    ) -> Tensor:
        """The squared distance under ``metric``, in units of the model's scale.

        ``S_in`` gets no gradient, or training would shrink it to the identity. It may be singular,
        since its eigenvalues count as at least ``threshold`` times their mean.
        """
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f'reduction must be "mean", "sum" or "none", got {reduction!r}.')
        result = as_matrices(S_recon, self.n_chans, name="S_recon")
        target = cast_like(self._matrices(S_in, "S_in"), result).detach()
        if self.input_type == "cov":
            unit = squared_unit(self.scale, target)
            target, result = target / unit, result / unit
        losses = self.manifold.dist2(self.target_floor(target), result)
        return losses if reduction == "none" else getattr(losses, reduction)()

    def _target(self, z: Tensor) -> Tensor:
        """What the encoder sees, from the output of ``prepare``."""
        return self.cov_frontend[2](z) if self.input_type == "raw" else z

    def _embed(self, z: Tensor) -> Tensor:
        return self._vectors(self.encoder(self._target(z)))

    def _vectors(self, code: Tensor) -> Tensor:
        return with_zero_gradients(self.dropout(self.logarithm(code)), self.decoder)

    def _is_front_end_output(self, x: Tensor) -> bool:
        if self.input_type == "cov" or not is_square(x):
            return False
        # Where values cannot be read, square signals are refused as matrices that are asymmetric.
        return not checks.can_wait(x) or looks_like_matrices(x)

    def _in_unit(self, matrices: Tensor, x: Tensor | None = None) -> Tensor:
        """Undo the scaling of covariances; before any training, by the batch ``x`` at hand."""
        if self.input_type == "raw":
            return matrices
        # An empty batch gets the stored unit, or 1 if there is none.
        batch = matrices.new_empty(0, *matrices.shape[-2:]) if x is None else linalg.as_tensor(x)
        return matrices * squared_unit(self.scale, batch)
