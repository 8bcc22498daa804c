"""Train a model's head on prepared trials, with skorch."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from skorch.history import History
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import update_bn
from torch.utils.data import TensorDataset
from tqdm.auto import tqdm

from riemspd.optim import RiemannianAdam

_GROUP = 16  # trials of one domain that travel together, enough for its batch statistics
_MIN_EPOCHS, _MIN_STEPS = 10, 60
_WARM_UP = 0.1  # the share of the steps over which the rate rises
# Decay would pull wavelets to 1 Hz and shrinkage to a half, since their zero is no neutral value.
_UNDECAYED = ("*.log2_center", "*.log2_width", "*.logit")


class Batches:
    """Shuffled batches of about ``batch_size`` trials, none much smaller than the others.

    ``dataset`` holds trials, labels and perhaps domains. If it does, a batch is made of groups of
    trials from one domain each.
    """

    def __init__(self, dataset: TensorDataset, batch_size: int) -> None:
        self.dataset = dataset
        _, labels, *domains = dataset.tensors
        ids = domains[0] if domains else torch.zeros_like(labels)
        self.members = [(ids == domain).nonzero()[:, 0] for domain in ids.unique()]
        size = _GROUP if len(self.members) > 1 else batch_size
        self.n_groups = [max(round(len(trials) / size), 1) for trials in self.members]
        self.n_batches = min(max(round(len(labels) / batch_size), 1), sum(self.n_groups))

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
        groups = [
            group
            for trials, count in zip(self.members, self.n_groups, strict=True)
            for group in trials[torch.randperm(len(trials))].tensor_split(count)
        ]
        for chosen in torch.randperm(len(groups)).tensor_split(self.n_batches):
            z, labels, *domains = self.dataset[torch.cat([groups[i] for i in chosen.tolist()])]
            yield {"z": z, **({"domains": domains[0]} if domains else {})}, labels


class _Head(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, z: Tensor, **domains: Tensor) -> Tensor:
        return self.model.head(z, **domains)


class _Progress(Callback):
    """One bar for the whole training, where skorch's own has one an epoch."""

    def __init__(self, bar: tqdm) -> None:
        self.bar = bar

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        self.bar.set_postfix(loss=net.history[-1, "train_loss"], refresh=False)
        self.bar.update()


def train(
    model: nn.Module,
    dataset: TensorDataset,
    *,
    max_epochs: int | None,
    batch_size: int,
    lr: float,
    weight_decay: float,
    callbacks: Sequence[Any],
    verbose: bool,
    undecayed: Sequence[str] = _UNDECAYED,
    **options: Any,
) -> History:
    """Minimise cross-entropy while the rate rises linearly and then falls along a cosine."""
    n_batches = len(Batches(dataset, batch_size))
    max_epochs = max_epochs or max(_MIN_EPOCHS, math.ceil(_MIN_STEPS / n_batches))
    steps = max_epochs * n_batches

    def rate(step: int) -> float:
        return min((step + 1) / (_WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)

    # Spread over the whole run, so that a long one on much data is not held back more.
    per_step = weight_decay / (lr * max(steps, _MIN_STEPS) / 2)
    decay = {"optimizer__weight_decay": per_step, "optimizer__decoupled_weight_decay": True}
    groups = [*options.pop("optimizer__param_groups", ())]
    groups += [(pattern, {"weight_decay": 0}) for pattern in undecayed]
    schedule = LRScheduler(LambdaLR, lr_lambda=rate, step_every="batch", event_name=None)
    with tqdm(
        total=max_epochs, desc=type(model).__name__, unit="epoch", disable=not verbose
    ) as bar:
        net = NeuralNet(
            _Head(model),
            nn.CrossEntropyLoss,
            RiemannianAdam,
            max_epochs=max_epochs,
            batch_size=batch_size,
            iterator_train=Batches,
            train_split=None,
            callbacks=[schedule, _Progress(bar), *callbacks],
            callbacks__print_log=None,
            lr=lr,
            optimizer__param_groups=groups,
            **decay | options,
        ).initialize()
        _fit(net, dataset)
    model.zero_grad()
    if not hasattr(model, "adapt"):  # running statistics lag behind the weights
        batches = (inputs["z"] for inputs, _ in Batches(dataset, batch_size))
        update_bn(batches, net.module_, net.device)
    return net.history


def _fit(net: NeuralNet, dataset: TensorDataset) -> None:
    """``net.fit``, which would swallow Ctrl-C and pass a half-trained model off as fitted."""
    net.notify("on_train_begin", X=dataset, y=None)
    try:
        net.fit_loop(dataset)
    except KeyboardInterrupt:  # also skorch's way to stop early
        stoppers = (c for _, c in net.callbacks_ if isinstance(c, EarlyStopping))
        if not any(stopper.misses_ == stopper.patience for stopper in stoppers):
            raise
    net.notify("on_train_end", X=dataset, y=None)
