"""Which examples to hold out of training."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from skorch.callbacks import EarlyStopping
from skorch.callbacks.scoring import ScoringBase
from torch.utils.data import Subset, TensorDataset

from riemspd.estimators.folds import validation_mask
from riemspd.estimators.neural.examples import Examples
from riemspd.estimators.neural.training import unnamed

_SHARE = 0.2  # that is held out for a callback, as in skorch


def hold_out(
    examples: Examples, validation: Any, callbacks: Sequence[Any]
) -> tuple[Examples, Examples | None]:
    """The training and the held-out examples. ``"auto"`` holds some out if a callback needs any."""
    needy = next(filter(_needs_validation, unnamed(callbacks)), None)
    if is_auto(validation):
        validation = None if needy is None else _SHARE
    if validation is None:
        if isinstance(needy, EarlyStopping):
            raise ValueError(
                f"EarlyStopping watches {needy.monitor}, but no trials are held out. Leave "
                'validation at "auto", or pass monitor="train_loss".'
            )
        return examples, None
    kept, held_out = _split(examples, validation)
    if not (len(kept) and len(held_out)):
        raise ValueError(
            "validation leaves no trial on one side: each group may hold a class of its own. "
            "Pass finer groups, or validation=None."
        )
    return kept, held_out


def is_auto(validation: Any) -> bool:
    """Whether ``validation`` is left to the callbacks."""
    return isinstance(validation, str) and validation == "auto"


def _needs_validation(callback: Any) -> bool:
    callback = callback() if isinstance(callback, type) else callback
    if isinstance(callback, ScoringBase):
        return not callback.on_train
    monitor = getattr(callback, "monitor", None)
    return isinstance(monitor, str) and monitor.startswith("valid_")


def _split(examples: Examples, validation: Any) -> tuple[Examples, Examples]:
    """The training and the held-out examples, by a share, a splitter or skorch's train_split."""
    y = examples.y.numpy()
    folds = None if examples.folds is None else examples.folds[examples.rows]
    if isinstance(validation, Real):
        if not 0 < float(validation) < 1:
            raise ValueError(f"validation must be a share between 0 and 1, got {validation!r}.")
        held = torch.from_numpy(validation_mask(y, examples.groups(), float(validation)))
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
