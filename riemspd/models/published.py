"""What the published architectures have in common."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import checks, linalg
from riemspd.models.base import Data, Model
from riemspd.nn.inputs import as_matrices, real_dtype, refuse_matrices
from riemspd.nn.norms.scale import Scale
from riemspd.signal import series


class Architecture(Model):
    """A model whose head makes a vector of each trial, and passes that to ``classifier``."""

    classifier: nn.Module

    def start_layers(self, prepared: Iterable[Tensor], targets: Tensor, data: Data) -> None:
        """Set the filters and BiMaps to keep the sources whose power follows the targets.

        Args:
            prepared: the output of ``prepare`` for training trials, a few at a time.
            targets: centred numbers ``(trials, k)``, each times its trial's weight.
            data: a description of the trials.
        """

    def smooth(self, vectors: Tensor) -> Tensor:
        """A symmetric linear map of the first linear layer's input ``(..., features)``.

        That layer starts as a regression on its result, so what it shrinks is penalised more.
        """
        return vectors

    @property
    def last_layer(self) -> nn.Linear:
        """The linear layer that takes :meth:`features` to the outputs."""
        return self._dense_layers()[-1]  # type: ignore[return-value]

    @checks.checked
    @linalg.full_precision
    def features(self, z: Tensor, domains: linalg.TensorLike | None = None) -> Tensor:
        """What :attr:`last_layer` sees, ``(trials, features)``, from the output of ``prepare``."""
        vectors = self._embed_domains(z, domains)
        for layer in self._dense_layers()[:-1]:
            vectors = layer(vectors)
        return vectors

    @checks.checked
    @linalg.full_precision
    def head(self, z: Tensor, domains: linalg.TensorLike | None = None) -> Tensor:
        """Logits ``(trials, n_outputs)`` from the output of :meth:`prepare`."""
        return self.classifier(self._embed_domains(z, domains))

    def _embed(self, z: Tensor) -> Tensor:
        """The vectors that ``classifier`` takes."""
        raise NotImplementedError

    def _embed_domains(self, z: Tensor, domains: linalg.TensorLike | None) -> Tensor:
        if domains is not None:
            raise TypeError(
                f"{type(self).__name__} keeps no statistics for domains. Use TSMNet, or pass them "
                "to SPDClassifier, which recentres each domain's signals."
            )
        return self._embed(z)

    def _dense_layers(self) -> list[nn.Module]:
        layers = self.classifier
        return list(layers) if isinstance(layers, nn.Sequential) else [layers]

    def _input(self, x: Tensor) -> Tensor:
        """``x`` as the signals or covariances that the model was built for."""
        x = linalg.as_tensor(x)
        if self.input_type == "cov":
            return self._matrices(x, 'x, with input_type="cov",')
        if x.ndim < 2 or x.shape[-2] != self.n_chans:
            raise ValueError(
                f"Expected x shaped (trials, {self.n_chans}, samples), got {tuple(x.shape)}."
            )
        refuse_matrices(x, 'For covariances, build the model with input_type="cov".')
        return x

    def _matrices(self, x: linalg.TensorLike, name: str, stack: int | None = None) -> Tensor:
        """``x`` as matrices of the model's size, and complex just if the model is."""
        x = as_matrices(x, self.n_chans, stack=stack, name=name)
        if x.is_complex() and not self.hermitian:
            raise TypeError("x is complex, so build the model with dtype=torch.complex64.")
        return x + 0j if self.hermitian and not x.is_complex() else x

    def _signals(self, x: Tensor, min_samples: int) -> Tensor:
        """What :meth:`prepare` is for a model that learns filters: centred signals with no unit."""
        x = series.as_trials(x, self.n_chans, min_samples)
        refuse_matrices(x, "This model learns filters, so it cannot start from covariances.")
        return self.scale.centered(x)


def squared_unit(scale: Scale, x: Tensor) -> Tensor:
    """What ``scale`` divides each entry of the covariances x by."""
    unit = scale.unit(linalg.diagonal(x))
    return unit.outer(unit)


def without_flat_trials(x: Tensor) -> Tensor:
    """Centred signals, unless a trial is flat: no shrinkage or normalisation would mend it."""
    series.refuse_flat(torch.linalg.matrix_norm(x.detach()))
    return x


def classifier(
    in_features: int, hidden: int | None, n_outputs: int, device: Device, dtype: torch.dtype | None
) -> nn.Module:
    """A linear layer, after two ReLU layers of width ``hidden`` if that is given."""
    dtype = real_dtype(dtype)
    if hidden is None:
        return nn.Linear(in_features, n_outputs, device=device, dtype=dtype)
    return nn.Sequential(
        nn.Linear(in_features, hidden, device=device, dtype=dtype),
        nn.ReLU(),
        nn.Linear(hidden, hidden, device=device, dtype=dtype),
        nn.ReLU(),
        nn.Linear(hidden, n_outputs, device=device, dtype=dtype),
    )
