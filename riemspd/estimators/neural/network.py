"""One interface to the models, which state what they need, and to any other torch module."""

from typing import Any

from torch import Tensor, nn

from riemspd.estimators.inputs import TrialReader
from riemspd.estimators.steps import on_device
from riemspd.models import Model, TSMNet
from riemspd.models.published import Architecture
from riemspd.nn import DomainBatchNorm
from riemspd.stats.scale import unit_known

_FOLLOWING = 0.5  # how far the mean features move towards those of a training batch


class _Reached(Exception):
    """Ends a forward pass at the layer whose input is wanted."""


class Network:
    """Any module that maps trials to outputs. With a ``DomainBatchNorm`` it also takes domains.

    ``ids`` holds an integer for each trial's domain, or is None. ``norm`` is the layer that keeps
    statistics for each domain, or None.
    """

    #: Whether the estimator removes each domain's mean from the features.
    centers_features = False

    def __init__(self, module: Any) -> None:
        self.module = module
        norms = [layer for layer in module.modules() if isinstance(layer, DomainBatchNorm)]
        if len(norms) > 1:
            raise ValueError(f"The module has {len(norms)} DomainBatchNorm layers. Keep one.")
        self.norm = norms[0] if norms else None

    @property
    def weight(self) -> Tensor:
        """A parameter, for its device and precision."""
        return next(self.module.parameters())

    @property
    def linear_layers(self) -> list[nn.Linear]:
        """The linear layers, of which the last gives the outputs."""
        layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        if not layers:
            raise ValueError("This needs a module that ends in a torch.nn.Linear. Add one.")
        return layers

    @property
    def last_layer(self) -> nn.Module:
        """The last linear layer, or if there is none, the last layer that has weights."""
        layers = [m for m in self.module.modules() if list(m.parameters(recurse=False))]
        return ([m for m in layers if isinstance(m, nn.Linear)] or layers)[-1]

    def fit_statistics(self, trials: TrialReader) -> None:
        """Measure what :meth:`prepare` needs."""

    def is_ready(self, trials: TrialReader) -> bool:
        """Whether it already has statistics that suit these trials."""
        return True

    def prepare(self, x: Tensor) -> Tensor:
        """What can be done to trials once for all epochs; the result is on the device."""
        dtype = self.weight.dtype
        return x.to(self.weight.device, dtype.to_complex() if x.is_complex() else dtype)

    def head(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        """The outputs for prepared trials."""
        if ids is None or self.norm is None:
            return self.module(z)
        return _with_domains(self.module, z, ids)

    def penalty(self, z: Tensor) -> Tensor | None:
        """What training adds to the loss of each prepared trial, if anything."""
        return None

    def features(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        """What the last layer sees, ``(trials, features)``."""
        return self.input_of(self.last_layer, z, ids).flatten(1)

    def matrices(self, z: Tensor, ids: Tensor | None) -> Tensor:
        """What :attr:`norm` sees."""
        return self.input_of(self.norm, z, ids)

    def batch_outputs(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        """As :meth:`head`, in training and validation, where a batch stands for its domains."""
        return self.head(z, ids)

    def input_of(self, layer: Any, z: Tensor, ids: Tensor | None) -> Tensor:
        """The first argument that ``layer`` gets in :meth:`head`."""

        def stop(_: nn.Module, arguments: tuple) -> None:
            raise _Reached(arguments[0])

        with layer.register_forward_pre_hook(stop):
            try:
                self.head(z, ids)
            except _Reached as reached:
                return reached.args[0]
        raise ValueError(f"The module's forward must call its {type(layer).__name__} as layer(x).")


class ModelNetwork(Network):
    """A :class:`riemspd.models.Model`."""

    def fit_statistics(self, trials: TrialReader) -> None:
        with unit_known():
            self.module.fit_statistics(on_device(chunk, self.weight.device) for chunk in trials)

    def is_ready(self, trials: TrialReader) -> bool:
        if self.module.scale.scale != "auto" or not self.module.scale.fitted:
            return False
        try:
            self.module.prepare(on_device(next(iter(trials)), self.weight.device))
        except ValueError:  # another unit, or no graph; any other error comes again
            return False
        return True

    def prepare(self, x: Tensor) -> Tensor:
        # The estimator has judged the unit from the whole call and the range seen in training.
        with unit_known():
            return self.module.prepare(on_device(x, self.weight.device))

    def head(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        if ids is None or self.norm is None:
            return self.module.head(z)
        return _with_domains(self.module.head, z, ids)

    def penalty(self, z: Tensor) -> Tensor | None:
        return self.module.penalty(z)


class PublishedNetwork(ModelNetwork):
    """One of riemspd's architectures, which gives its features without a hook."""

    def __init__(self, module: Architecture) -> None:
        super().__init__(module)
        self.centers_features = self.norm is None
        self.mean_features: Tensor | None = None  # of the latest training batches

    def head(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        return self.module.head(z, None if self.norm is None else ids)

    def features(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        return self.module.features(z, None if self.norm is None else ids)

    def matrices(self, z: Tensor, ids: Tensor | None) -> Tensor:
        if isinstance(self.module, TSMNet):  # it does not call its batch norm as layer(x)
            return self.module.matrices(z)
        return super().matrices(z, ids)

    def batch_outputs(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        if ids is None or self.norm is not None:
            return self.head(z, ids)
        features = self.features(z)
        mean = features.mean(0)
        if self.mean_features is None:
            self.mean_features = mean.detach()
        if self.module.training:
            self.mean_features = self.mean_features.lerp(mean.detach(), _FOLLOWING)
        else:
            mean = self.mean_features
        together = (ids[:, None] == ids).to(features)
        shares = together / together.sum(1, keepdim=True)
        return self.module.last_layer(features - shares @ features + mean)


def as_network(module: nn.Module) -> Network:
    """``module`` behind the interface that training and prediction use."""
    if isinstance(module, Architecture) and type(module).head is Architecture.head:
        return PublishedNetwork(module)
    return ModelNetwork(module) if isinstance(module, Model) else Network(module)


def _with_domains(layer: Any, x: Tensor, ids: Tensor) -> Tensor:
    """Call what holds the domain batch norm. A ``Sequential`` is followed down to that layer."""
    if getattr(type(layer), "forward", None) is nn.Sequential.forward:
        for part in layer:
            holds = any(isinstance(m, DomainBatchNorm) for m in part.modules())
            x = _with_domains(part, x, ids) if holds else part(x)
        return x
    return layer(x, ids)
