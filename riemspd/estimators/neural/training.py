"""One run of gradient descent: its length, rates, decay and stopping."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from typing import Any, NamedTuple

from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from skorch.callbacks.scoring import ScoringBase
from skorch.helper import predefined_split
from skorch.history import History
from skorch.utils import noop
from torch import nn
from torch.optim.lr_scheduler import LambdaLR
from tqdm.auto import tqdm

from riemspd.estimators.neural.decay import DecayToStart
from riemspd.estimators.neural.examples import Batches, Examples, InOrder
from riemspd.estimators.neural.loop import Net
from riemspd.estimators.neural.network import Network
from riemspd.estimators.neural.seeding import Randomness
from riemspd.optim import RiemannianAdam

DEFAULT_RATE = 0.02

_MIN_EPOCHS, _MIN_STEPS = 10, 60
_SHORTER = 2  # times, after a start from the data, which has less to learn
# Adam divides a gradient by its own size, so it takes a whole step on one that is only rounding, as
# the bias's is after a least-squares start. This is a hundred roundings of float32.
_ADAM_EPS = 1e-5
_WARM_UP = 0.1  # the share of the steps over which the rate rises
_PATIENCE = 1 / 3  # the share of the epochs for which the validation loss may fail to improve


class _Progress(Callback):
    """One bar for the whole training, where skorch's own has one an epoch."""

    def __init__(self, bar: tqdm | None) -> None:
        self.bar = bar

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.set_postfix(loss=net.history[-1, "train_loss"], refresh=False)
            self.bar.update()

    def __getstate__(self) -> dict[str, Any]:
        return {"bar": None}


class Record(NamedTuple):
    """skorch's history of a run, and the number of its epochs behind the final weights."""

    history: History
    n_epochs: int


@dataclass
class Training:
    """The settings of a fit.

    Attributes:
        options: skorch's own, such as ``optimizer__betas``.
        from_data: whether the weights were started from the data, which lowers the rates.
        to_start: whether decay goes towards the first weights, rather than towards zero.
        stops_early: whether to stop by the loss of held-out trials, if there are any.
    """

    net: type[Net]
    max_epochs: int | None
    batch_size: int
    lr: float
    weight_decay: float
    callbacks: Sequence[Any]
    verbose: bool
    randomness: Randomness
    options: dict[str, Any]
    shuffle: bool
    from_data: bool
    to_start: bool
    stops_early: bool

    @property
    def _length(self) -> float:
        """Of the default run, relative to one from random weights."""
        return 1 / _SHORTER if self.from_data else 1

    def run(self, network: Network, examples: Examples, held_out: Examples | None) -> Record:
        """Train while the rate rises linearly and then falls along a cosine."""
        n_batches = len(Batches(examples, self.batch_size, self.randomness.generator))
        epochs = self.max_epochs or math.ceil(
            max(_MIN_EPOCHS, _MIN_STEPS / n_batches) * self._length
        )
        steps, name = epochs * n_batches, type(network.module).__name__
        with tqdm(total=epochs, desc=name, unit="epoch", disable=not self.verbose) as bar:
            net = self.net(
                network.module,
                max_epochs=epochs,
                batch_size=self.batch_size,
                lr=self.lr,
                iterator_train=Batches,
                iterator_train__generator=self.randomness.generator if self.shuffle else None,
                iterator_valid=InOrder,
                train_split=None if held_out is None else predefined_split(held_out),
                callbacks=self._callbacks(steps, epochs if held_out else None, bar),
                verbose=self.verbose,
                device=str(network.weight.device),
                **self.net.defaults | self._options(network.module, steps),
            )
            net.initialize().randomness = self.randomness
            net.get_ready(examples)
            stoppers = [c for _, c in net.callbacks_ if isinstance(c, EarlyStopping)]
            net.notify("on_train_begin", X=examples, y=None)
            try:
                net.fit_loop(examples)
            except KeyboardInterrupt:  # skorch's way to stop early; its fit would swallow Ctrl-C
                if not any(stopper.misses_ == stopper.patience for stopper in stoppers):
                    raise
                bar.total = bar.n
            net.notify("on_train_end", X=examples, y=None)
        network.module.zero_grad()
        restored = (stopper.best_epoch_ for stopper in stoppers if stopper.load_best)
        return Record(net.history, next(restored, len(net.history)))

    def _options(self, module: nn.Module, steps: int) -> dict[str, Any]:
        """The user's options over ours, with a group of its own for each parameter that differs."""
        options = {"optimizer": RiemannianAdam} | copy.deepcopy(self.options)
        options.pop("criterion__weight", None)  # it is among the examples' weights
        # skorch records the rate of the first group, which should be the one that the user gave.
        own: dict[str, dict[str, float]] = {next(module.named_parameters())[0]: {}}
        own |= self._rates(module) if self.from_data else {}
        if issubclass(options["optimizer"], RiemannianAdam):
            # Below the default rate it weakens, or it would erase what a small rate keeps.
            decay = 0 if self.to_start else self._decay(steps) / max(self.lr, DEFAULT_RATE)
            options = {
                "optimizer__eps": _ADAM_EPS,
                "optimizer__weight_decay": decay,
                "optimizer__decoupled_weight_decay": True,
            } | options
            # Zero is no neutral value for a gain, a wavelet's centre or a shrinkage.
            for name in (name for name, p in module.named_parameters() if decay and p.ndim < 2):
                own[name] = own.get(name, {}) | {"weight_decay": 0}
        groups = list(options.get("optimizer__param_groups", ()))
        for name, settings in own.items():
            settings |= next((group for pattern, group in groups if fnmatch(name, pattern)), {})
        return options | {"optimizer__param_groups": [*own.items(), *groups]}

    def _rates(self, module: nn.Module) -> dict[str, dict[str, float]]:
        """Adam moves every entry alike, so the step of a wide layer would swamp its start."""
        return {
            f"{name}.weight": {"lr": self.lr / math.sqrt(layer.in_features)}
            for name, layer in module.named_modules()
            if isinstance(layer, nn.Linear)
        }

    def _decay(self, steps: int) -> float:
        """The decay of one step at the peak rate, which is twice the mean rate."""
        return 2 * self.weight_decay / max(steps, _MIN_STEPS * self._length)

    def _callbacks(self, steps: int, validated_epochs: int | None, bar: tqdm) -> list[Any]:
        """Ours and then the user's, whose schedule or early stopping replaces ours."""
        theirs = copy.deepcopy(list(self.callbacks))
        kinds = [item if isinstance(item, type) else type(item) for item in unnamed(theirs)]
        ours: list[Any] = [("progress", _Progress(bar))]
        if self.to_start and self.weight_decay:
            ours.append(("decay", DecayToStart(self._decay(steps))))
        if not any(issubclass(kind, LRScheduler) for kind in kinds):
            rate = partial(_rate, steps=steps)
            schedule = LRScheduler(LambdaLR, lr_lambda=rate, step_every="batch", event_name=None)
            ours.append(("one_cycle", schedule))
        stops = any(issubclass(kind, EarlyStopping) for kind in kinds)
        if validated_epochs and self.stops_early and not stops:
            patience = math.ceil(_PATIENCE * validated_epochs)
            stopping = EarlyStopping(patience=patience, load_best=True, sink=noop)
            # Stopping skips the later callbacks, and the last epoch needs its scores too.
            scoring = [place for place, kind in enumerate(kinds) if issubclass(kind, ScoringBase)]
            theirs.insert(max(scoring, default=-1) + 1, ("early_stopping", stopping))
        return ours + theirs


def unnamed(callbacks: Sequence[Any]) -> list[Any]:
    """The callbacks or their classes, of which skorch lets each come in a pair with a name."""
    return [item[1] if isinstance(item, tuple | list) else item for item in callbacks]


def _rate(step: int, steps: int) -> float:
    return min((step + 1) / (_WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)
