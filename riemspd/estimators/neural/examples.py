"""Prepared trials with their targets, and batches of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import skorch.dataset
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd.estimators.inputs import TrialReader
from riemspd.estimators.neural.network import Network

Batch = tuple[dict[str, Tensor], Tensor]

_GROUP = 16  # trials of one domain that travel together, enough for its batch statistics
_EVALUATED = 2**21  # numbers that go through the network at a time outside training
_KEPT = 2**27  # bytes of prepared trials that may be held, beyond the size of an X in memory


@dataclass(eq=False, repr=False)
class Examples(skorch.dataset.Dataset):
    """Some ``rows`` of the training set. The other tensors have an entry for every trial of X.

    Attributes:
        targets: class indices, or ``(trials, outputs)`` numbers.
        weights: how much each trial counts in the loss.
        ids: each trial's domain as an integer, or None.
        folds: each trial's group as an integer, or None.
        in_memory: the bytes that X takes in memory, which is 0 for data on disk.
        inputs: gives the prepared trials at any rows.
    """

    trials: TrialReader
    targets: Tensor
    weights: Tensor
    ids: Tensor | None
    folds: Tensor | None
    rows: Tensor
    in_memory: int = 0
    inputs: Callable[[Tensor], Tensor] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Batch:
        rows = self.rows[index]
        assert self.inputs is not None
        z = self.inputs(rows) if rows.ndim else self.inputs(rows[None])[0]
        batch = {"z": z, "weights": self.weights[rows].to(z.real.dtype)}
        targets = self.targets[rows]
        targets = targets.to(z.real.dtype) if targets.is_floating_point() else targets
        return batch if self.ids is None else batch | {"ids": self.ids[rows]}, targets

    @property
    def X(self) -> Self:
        """What skorch's scoring passes to ``predict``."""
        return self

    @property
    def y(self) -> Tensor:
        """The targets of the rows."""
        return self.targets[self.rows]

    def groups(self) -> list[NDArray]:
        """For each group, the positions of its trials among the examples."""
        if self.folds is None:
            return []
        ids = self.folds[self.rows].numpy()
        return [np.flatnonzero(ids == group) for group in np.unique(ids)]

    def only(self, index: Any) -> Self:
        """The examples at ``index``."""
        return replace(self, rows=self.rows[index])

    def sample(self, size: int, generator: torch.Generator) -> Self:
        """At most about ``size`` examples, with several of each domain among them."""
        if len(self) <= size:
            return self
        return self.only(next(Batches(self, size, generator).indices())[: 2 * size].sort().values)

    def unprepared(self) -> TrialReader:
        """The trials of the rows, in the order of X."""
        whole = len(self) == len(self.trials)
        return self.trials if whole else self.trials.subset(self.rows.sort().values)

    @torch.no_grad()
    def prepared_by(self, network: Network) -> Self:
        """With ``inputs``: kept on the device or the host if they fit, else made for each batch."""
        device, rows = network.weight.device, self.rows.sort().values
        size = network.prepare(self.trials.take(rows[:1])).nbytes * len(self)
        if size > _KEPT + self.in_memory and size > _free_memory(device) / 2:
            return replace(self, inputs=lambda rows: _prepared(self.trials, rows, network))
        kept = _prepared(self.trials, rows, network)
        kept = kept.to(device) if size <= _free_memory(device) / 2 else kept
        places = torch.zeros_like(self.weights, dtype=torch.int64)
        places[rows] = torch.arange(len(rows))
        return replace(self, inputs=lambda rows: kept[_sent(places[rows], kept.device)])


@torch.no_grad()
def _prepared(trials: TrialReader, rows: Tensor, network: Network) -> Tensor:
    try:
        return trials.subset(rows).map(network.prepare)
    except ValueError:
        if not torch.equal(rows, torch.arange(len(rows))):
            trials.map(lambda x: network.prepare(x).new_empty(len(x)))  # names it as X counts
        raise


def _free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def _sent(x: Tensor, device: torch.device) -> Tensor:
    return x.to(device, non_blocking=device.type == "cuda")


def batch_on(batch: Batch, device: torch.device) -> Batch:
    """The batch on the device, without waiting for the work queued there."""
    inputs, targets = batch
    return {name: _sent(x, device) for name, x in inputs.items()}, _sent(targets, device)


class Batches:
    """Shuffled batches of about ``batch_size`` trials, none much smaller than the others.

    With several domains, a batch is made of groups of trials from one domain each. Without a
    ``generator``, nothing is shuffled.
    """

    def __init__(
        self, dataset: Examples, batch_size: int, generator: torch.Generator | None
    ) -> None:
        self.dataset, self.generator = dataset, generator
        self.members = _by_domain(dataset)
        size = _GROUP if len(self.members) > 1 else batch_size
        self.n_groups = [max(round(len(trials) / size), 1) for trials in self.members]
        self.n_batches = min(max(round(len(dataset) / batch_size), 1), sum(self.n_groups))

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[Batch]:
        return (self.dataset[index] for index in self.indices())

    def indices(self) -> Iterator[Tensor]:
        """The places in the dataset of each batch of one epoch."""
        groups = [
            group
            for trials, count in zip(self.members, self.n_groups, strict=True)
            for group in trials[self._shuffled(len(trials))].tensor_split(count)
        ]
        for chosen in self._shuffled(len(groups)).tensor_split(self.n_batches):
            yield torch.cat([groups[i] for i in chosen.tolist()])

    def _shuffled(self, count: int) -> Tensor:
        if self.generator is None:
            return torch.arange(count)
        return torch.randperm(count, generator=self.generator)


class InOrder:
    """Batches for evaluation: in order, of one domain each, and as large as memory suggests."""

    def __init__(self, dataset: Examples, batch_size: int = _GROUP) -> None:
        size = max(_EVALUATED // dataset[0][0]["z"].numel(), batch_size)
        self.dataset = dataset
        self.pieces = [
            piece for run in _by_domain(dataset) for piece in run.tensor_split(-(-len(run) // size))
        ]

    def __iter__(self) -> Iterator[Batch]:
        return (self.dataset[piece] for piece in self.pieces)


def _by_domain(examples: Examples) -> tuple[Tensor, ...]:
    """The places of each domain's examples, which are adjacent."""
    places = torch.arange(len(examples))
    if examples.ids is None:
        return (places,)
    counts = examples.ids[examples.rows].unique_consecutive(return_counts=True)[1]
    return places.split(counts.tolist())
