"""One run of gradient descent: its length, schedule, decay and stopping."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from typing import Any

from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from skorch.callbacks.scoring import ScoringBase
from skorch.helper import predefined_split
from skorch.utils import noop
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from riemspd.estimators.neural.examples import Batches, Examples, InOrder
from riemspd.estimators.neural.loop import Net
from riemspd.estimators.neural.network import Network
from riemspd.estimators.neural.seeding import Randomness
from riemspd.optim import RiemannianAdam

DEFAULT_RATE = 0.02

_MIN_EPOCHS, _MIN_STEPS = 10, 60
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


class KeepBest(EarlyStopping):
    """Early stopping at the best weights, of which the initial ones are the first candidate."""

    initial_losses_: Tensor

    def on_train_begin(self, net: Net, X: Any = None, **kwargs: Any) -> None:
        super().on_train_begin(net, **kwargs)
        if self.monitor == "valid_loss":
            self.initial_losses_ = net.evaluate(net.get_split_datasets(X)[1])
            self.dynamic_threshold_ = self._calc_new_threshold(self.initial_losses_.mean().item())
            self.best_model_weights_ = copy.deepcopy(net.module_.state_dict())


@dataclass
class Training:
    """The settings of a fit. ``options`` are skorch's own, such as ``optimizer__betas``."""

    net: type[Net]
    max_epochs: int | None
    batch_size: int
    lr: float
    weight_decay: float
    callbacks: Sequence[Any]
    verbose: bool
    randomness: Randomness
    options: dict[str, Any]

    def epochs(self, examples: Examples) -> int:
        """The number of epochs that the schedule spans."""
        batches = Batches(examples, self.batch_size, self.randomness.generator)
        return self.max_epochs or max(_MIN_EPOCHS, math.ceil(_MIN_STEPS / len(batches)))

    def run(
        self,
        network: Network,
        examples: Examples,
        held_out: Examples | None = None,
        stop_after: int | None = None,
    ) -> Net:
        """Train while the rate rises linearly and then falls along a cosine."""
        epochs, name = self.epochs(examples), type(network.module).__name__
        with tqdm(
            total=stop_after or epochs, desc=name, unit="epoch", disable=not self.verbose
        ) as bar:
            net = self._net(network, examples, held_out, epochs, bar)
            net.notify("on_train_begin", X=examples, y=None)
            try:
                net.fit_loop(examples, epochs=stop_after)
            except KeyboardInterrupt:  # skorch's way to stop early; its fit would swallow Ctrl-C
                stoppers = (c for _, c in net.callbacks_ if isinstance(c, EarlyStopping))
                if not any(stopper.misses_ == stopper.patience for stopper in stoppers):
                    raise
                bar.total = bar.n
            net.notify("on_train_end", X=examples, y=None)
        network.module.zero_grad()
        return net

    def _net(
        self,
        network: Network,
        examples: Examples,
        held_out: Examples | None,
        epochs: int,
        bar: tqdm,
    ) -> Net:
        options = self._iterators() | copy.deepcopy(self.options)
        options.setdefault("optimizer", RiemannianAdam)
        options.pop("criterion__weight", None)  # it is among the examples' weights
        iterator = options["iterator_train"]
        prefix = "iterator_train__"
        arguments = {k.removeprefix(prefix): v for k, v in options.items() if k.startswith(prefix)}
        steps = epochs * len(iterator(examples, **{"batch_size": self.batch_size} | arguments))
        if issubclass(options["optimizer"], RiemannianAdam):
            options = {"optimizer__eps": _ADAM_EPS} | self._decay(steps) | options
        groups = options.get("optimizer__param_groups", ())
        options["optimizer__param_groups"] = _sparing(groups, network.undecayed)
        net = self.net(
            network.module,
            max_epochs=epochs,
            batch_size=self.batch_size,
            lr=self.lr,
            train_split=None if held_out is None else predefined_split(held_out),
            callbacks=self._callbacks(steps, epochs if held_out else None, bar),
            verbose=self.verbose,
            device=str(network.weight.device),
            **self.net.defaults | options,
        )
        net.initialize().randomness = self.randomness
        weights = examples.weights[examples.rows]
        if not hasattr(net.criterion_, "reduction") and weights.min() < weights.max():
            raise ValueError(
                "The criterion has no reduction, so it cannot weigh trials. Give it one, or pass "
                "class_weight=None and no sample_weight."
            )
        net.get_ready(examples, validating=held_out is not None)
        return net

    def _iterators(self) -> dict[str, Any]:
        """Our batches, unless the user's arguments are meant for torch's ``DataLoader``."""
        given = {name for name in self.options if name.startswith("iterator_train")}
        found: dict[str, Any] = {"iterator_train": DataLoader, "iterator_train__shuffle": True}
        if not given:
            found = {"iterator_train": Batches}
        if "iterator_train" in given and self.options["iterator_train"] is not DataLoader:
            found = {}
        elif given & {"iterator_train__sampler", "iterator_train__batch_sampler"}:
            del found["iterator_train__shuffle"]
        if found:
            found["iterator_train__generator"] = self.randomness.generator
        if not any(name.startswith("iterator_valid") for name in self.options):
            found["iterator_valid"] = InOrder
        return found

    def _decay(self, steps: int) -> dict[str, Any]:
        """Spread over the whole run, so that a long one is not held back more.

        Below the default rate it weakens with the rate, or it would erase what a small one keeps.
        """
        total_rate = max(self.lr, DEFAULT_RATE) * max(steps, _MIN_STEPS) / 2
        return {
            "optimizer__weight_decay": self.weight_decay / total_rate,
            "optimizer__decoupled_weight_decay": True,
        }

    def _callbacks(self, steps: int, validated_epochs: int | None, bar: tqdm) -> list[Any]:
        """Ours and then the user's, whose schedule or early stopping replaces ours."""
        theirs = copy.deepcopy(list(self.callbacks))
        bare = [item[1] if isinstance(item, tuple | list) else item for item in theirs]
        kinds = [item if isinstance(item, type) else type(item) for item in bare]
        ours: list[Any] = [("progress", _Progress(bar))]
        if not any(issubclass(kind, LRScheduler) for kind in kinds):
            rate = partial(_rate, steps=steps)
            schedule = LRScheduler(LambdaLR, lr_lambda=rate, step_every="batch", event_name=None)
            ours.append(("one_cycle", schedule))
        if validated_epochs and not any(issubclass(kind, EarlyStopping) for kind in kinds):
            patience = math.ceil(_PATIENCE * validated_epochs)
            stopping = KeepBest(patience=patience, load_best=True, sink=noop)
            # Stopping skips the later callbacks, and the last epoch needs its scores too.
            scoring = [place for place, kind in enumerate(kinds) if issubclass(kind, ScoringBase)]
            theirs.insert(max(scoring, default=-1) + 1, ("early_stopping", stopping))
        return ours + theirs


def _rate(step: int, steps: int) -> float:
    return min((step + 1) / (_WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)


def _sparing(groups: Sequence[tuple[str, dict]], undecayed: list[str]) -> list[tuple[str, dict]]:
    """The user's groups of parameters, after one without decay for each of ``undecayed``."""
    spared = []
    for name in undecayed:
        theirs = next((group for pattern, group in groups if fnmatch(name, pattern)), {})
        spared.append((name, {"weight_decay": 0} | theirs))
    return [*spared, *groups]
