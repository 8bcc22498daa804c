"""One interface to the models, which state what they need, and to any other torch module."""

from typing import Any

from torch import Tensor, nn

from riemspd.estimators.inputs import Trials
from riemspd.estimators.steps import on_device
from riemspd.models.base import Model
from riemspd.nn import DomainBatchNorm
from riemspd.stats.scale import unit_known

_FOLLOWING = 0.5  # how far the mean features move towards those of a training batch


class _Reached(Exception):
    """Ends a forward pass at the layer whose input is wanted."""


class Network:
    """Any module that maps trials to outputs. With a ``DomainBatchNorm`` it also takes domains.

    ``ids`` holds an integer for each trial's domain, or is None.
    """

    #: Whether the estimator removes each domain's mean from the features.
    centers_features = False

    def __init__(self, module: Any) -> None:
        self.module = module
        self.mean_features: Tensor | None = None  # of the latest training batches

    @property
    def weight(self) -> Tensor:
        """A parameter, for its device and precision."""
        return next(self.module.parameters())

    @property
    def norm(self) -> DomainBatchNorm | None:
        """The layer that keeps statistics for each domain."""
        norms = [layer for layer in self.module.modules() if isinstance(layer, DomainBatchNorm)]
        if len(norms) > 1:
            raise ValueError(f"The module has {len(norms)} DomainBatchNorm layers. Keep one.")
        return norms[0] if norms else None

    @property
    def linear_layers(self) -> list[nn.Linear]:
        """The linear layers, of which the last gives the outputs."""
        layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        if not layers:
            raise ValueError("This needs a module that ends in a torch.nn.Linear. Add one.")
        return layers

    @property
    def undecayed(self) -> list[str]:
        """The names of the parameters that weight decay must leave alone."""
        return Model.undecayed(self.module)

    def fit_statistics(self, trials: Trials) -> None:
        """Measure what :meth:`prepare` needs."""

    def is_ready(self, trials: Trials) -> bool:
        """Whether it already has statistics that suit these trials."""
        return True

    def prepare(self, x: Tensor) -> Tensor:
        """What can be done to trials once for all epochs; the result is on the device."""
        dtype = self.weight.dtype
        return x.to(self.weight.device, dtype.to_complex() if x.is_complex() else dtype)

    def head(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        """The outputs for prepared trials."""
        return self.module(z) if ids is None or self.norm is None else self.module(z, ids)

    def features(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        """What the last layer sees."""
        return self.input_of(self.linear_layers[-1], z, ids)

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
    """A :class:`riemspd.models.base.Model`."""

    def __init__(self, module: Model) -> None:
        super().__init__(module)
        self.has_features = type(module).head is Model.head  # a user's own may skip them
        self.centers_features = self.has_features and not module.takes_domains

    @property
    def norm(self) -> DomainBatchNorm | None:
        return self.module.norm if self.module.takes_domains else None

    @property
    def undecayed(self) -> list[str]:
        return self.module.undecayed()

    def fit_statistics(self, trials: Trials) -> None:
        with unit_known():
            self.module.fit_statistics(on_device(chunk, self.weight.device) for chunk in trials)

    def is_ready(self, trials: Trials) -> bool:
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
        return self.module.head(z, ids) if self.module.takes_domains else self.module.head(z)

    def features(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        if not self.has_features:
            return super().features(z, ids)
        return self.module.features(z, ids if self.module.takes_domains else None)

    def matrices(self, z: Tensor, ids: Tensor | None) -> Tensor:
        return self.module.matrices(z)

    def batch_outputs(self, z: Tensor, ids: Tensor | None = None) -> Tensor:
        if ids is None or not self.centers_features:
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
    return ModelNetwork(module) if isinstance(module, Model) else Network(module)
