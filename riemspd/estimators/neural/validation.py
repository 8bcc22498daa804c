"""Held-out trials, and the pilot run that tells how much training is worth keeping."""

import copy
import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from skorch.history import History
from torch import Tensor
from torch.utils.data import Subset, TensorDataset

from riemspd.estimators.neural.examples import Examples
from riemspd.estimators.neural.network import as_network
from riemspd.estimators.neural.start import Start, set_readout
from riemspd.estimators.neural.training import Training

SHARE = 0.2  # of the trials that the pilot holds out

_FEWEST = 10  # trials with which a pilot can be run
_TELLING = 20  # held-out trials that can overrule a model known to learn from few
_MARGIN = 2.0  # standard errors by which training must beat the start


def split(
    examples: Examples, validation: Any, generator: torch.Generator
) -> tuple[Examples, Examples]:
    """The training and the held-out examples, by a share, a splitter or skorch's train_split."""
    y = examples.y.numpy()
    folds = None if examples.folds is None else examples.folds[examples.rows]
    if isinstance(validation, Real):
        if not 0 < float(validation) < 1:
            raise ValueError(f"validation must be a share between 0 and 1, got {validation!r}.")
        held = _held_out(examples.y, folds, float(validation), generator)
        return examples.only(~held), examples.only(held)
    order = examples.rows.argsort()  # a splitter counts trials as X does
    y = y[order]
    if hasattr(validation, "split"):
        grouped = "groups" in validation.get_metadata_routing().split.requests
        groups = folds[order].numpy() if grouped and folds is not None else None
        parts = next(iter(validation.split(y, y, groups)))
    elif callable(validation):
        parts = _indices(validation, y)
    else:
        raise TypeError(
            f'validation must be "auto", None, a share or a splitter, got {validation!r}.'
        )
    training, held_out = (order[np.asarray(part)].sort().values for part in parts)
    return examples.only(training), examples.only(held_out)


def _indices(train_split: Any, y: np.ndarray) -> list[Any]:
    places = TensorDataset(torch.arange(len(y)))
    parts = train_split(places, y)
    if not all(isinstance(part, Subset) and part.dataset is places for part in parts):
        raise ValueError(
            "train_split must divide X. To validate on given trials, join them to X and pass "
            "validation=sklearn.model_selection.PredefinedSplit(...)."
        )
    return [part.indices for part in parts]


def _held_out(y: Tensor, folds: Tensor | None, share: float, generator: torch.Generator) -> Tensor:
    """Whole groups if there are several; else a share of each class, or of each range of y."""
    if folds is not None and len(labels := folds.unique()) > 1:
        count = min(max(round(share * len(labels)), 1), len(labels) - 1)
        held = torch.isin(folds, labels[torch.randperm(len(labels), generator=generator)[:count]])
        if not y.is_floating_point() and len(y[~held].unique()) < len(y.unique()):
            return _by_class(y, folds, count, generator)
        return held
    shuffled = torch.randperm(len(y), generator=generator)
    order = shuffled[y.reshape(len(y), -1)[shuffled, 0].argsort(stable=True)]
    count = min(max(round(share * len(y)), 1), len(y) - 1)
    held = torch.zeros(len(y), dtype=torch.bool)
    held[order[((torch.arange(count) + 0.5) * len(y) / count).long()]] = True
    return held


def _by_class(y: Tensor, folds: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Up to ``count`` groups that can be spared without losing a class; there may be none."""
    held, labels = torch.zeros(len(y), dtype=torch.bool), folds.unique()
    for label in labels[torch.randperm(len(labels), generator=generator)]:
        more = held | (folds == label)
        if count and len(y[~more].unique()) == len(y.unique()):
            held, count = more, count - 1
    return held


def epochs_worth_training(
    start: Start, examples: Examples, training: Training
) -> tuple[int, History | None]:
    """Train a copy of the start without some trials. The epochs that helped them, and its record.

    A gain that is within the noise of those trials counts as none, unless the model is known to
    learn from few trials. Without enough of them there is no pilot, and so no record.
    """
    kept, held_out = split(examples, SHARE, training.randomness.generator)
    trusted = start.network.module.learns_from_few
    if trusted and len(held_out) < _TELLING:
        return training.epochs(examples), None
    if len(examples) < _FEWEST or len(held_out) < 2:
        return 0, None
    network = as_network(copy.deepcopy(start.network.module))
    set_readout(network, start.readout(kept.rows))
    net = training.run(network, kept, held_out)
    stopper = dict(net.callbacks_)["early_stopping"]
    if not stopper.best_epoch_:
        return 0, net.history
    gains = stopper.initial_losses_ - net.evaluate(held_out)
    if not trusted and gains.mean() <= _MARGIN * gains.std() / math.sqrt(len(gains)):
        return 0, net.history
    return math.ceil(stopper.best_epoch_ / net.max_epochs * training.epochs(examples)), net.history
