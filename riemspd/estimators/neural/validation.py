"""Held-out trials, and the pilot run that tells how much training is worth keeping."""

import copy
import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from skorch.history import History
from torch.utils.data import Subset, TensorDataset

from riemspd.estimators.folds import validation_mask
from riemspd.estimators.neural.examples import Examples
from riemspd.estimators.neural.network import as_network
from riemspd.estimators.neural.start import Start, groups_of, set_linear
from riemspd.estimators.neural.training import Training

_PILOT_SHARE = 0.2  # of the trials that the pilot run holds out: one fold of five
_MIN_TRIALS = 10  # for a pilot run, which then holds out the two that a standard error needs
_MIN_HELD_OUT = 20  # fewer are too noisy to stop a model that is known to learn from few trials
_MARGIN = 2.0  # standard errors by which training must beat the start, as in a test at about 5%


def split(examples: Examples, validation: Any) -> tuple[Examples, Examples]:
    """The training and the held-out examples, by a share, a splitter or skorch's train_split."""
    y = examples.y.numpy()
    folds = None if examples.folds is None else examples.folds[examples.rows]
    if isinstance(validation, Real):
        if not 0 < float(validation) < 1:
            raise ValueError(f"validation must be a share between 0 and 1, got {validation!r}.")
        held = torch.from_numpy(validation_mask(y, groups_of(examples), float(validation)))
        return examples.only(~held), examples.only(held)
    order = examples.rows.argsort()  # a splitter expects the trials in the order of X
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


def epochs_worth_training(
    start: Start, examples: Examples, training: Training
) -> tuple[int, History | None]:
    """How many epochs to train for, and the history of the pilot run that decided it.

    The pilot run trains a copy of the start while some trials are held out. A gain on them that is
    within their noise counts as none, unless the model is known to learn from few trials. With too
    few trials there is no pilot run, and the history is None.
    """
    kept, held_out = split(examples, _PILOT_SHARE)
    learns_from_few = start.network.module.learns_from_few
    if learns_from_few and len(held_out) < _MIN_HELD_OUT:
        return training.epochs(examples), None
    if len(examples) < _MIN_TRIALS or len(held_out) < 2:
        return 0, None
    network = as_network(copy.deepcopy(start.network.module))
    set_linear(network, start.linear_fit(kept.rows))
    net = training.run(network, kept, held_out)
    stopper = dict(net.callbacks_)["early_stopping"]
    if not stopper.best_epoch_:
        return 0, net.history
    gains = stopper.initial_losses_ - net.evaluate(held_out)
    if not learns_from_few and gains.mean() <= _MARGIN * gains.std() / math.sqrt(len(gains)):
        return 0, net.history
    return math.ceil(stopper.best_epoch_ / net.max_epochs * training.epochs(examples)), net.history
