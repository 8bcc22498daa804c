"""Labels, targets and weights as users have them, checked and turned into tensors."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d
from torch import Tensor


def as_array(values: Any) -> NDArray:
    """A list, an array or a tensor on any device, as an array."""
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


def per_trial(values: Any, n_trials: int, name: str) -> NDArray:
    """``values`` as an array with one entry for each trial."""
    array = as_array(values)
    if array.shape != (n_trials,):
        raise ValueError(
            f"Expected {name} shaped ({n_trials},), one for each trial, got {array.shape}."
        )
    return array


def read_labels(y: Any, n_trials: int) -> tuple[NDArray, Tensor]:
    """The sorted classes, and each trial's index into them."""
    y = _given(y)
    if not (isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind in "biuU"):
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
    y = per_trial(y, n_trials, "y")
    classes, indices = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"y holds one class, {classes.tolist()[0]!r}. Pass at least two.")
    return classes, torch.from_numpy(indices).long()


def read_targets(y: Any, n_trials: int) -> Tensor:
    """The finite targets of a regression in float64, ``(trials,)`` or ``(trials, outputs)``."""
    y = check_array(_given(y), ensure_2d=False, dtype=np.float64, input_name="y")
    if len(y) != n_trials:
        raise ValueError(f"Expected y with {n_trials} rows, one for each trial, got {y.shape}.")
    return torch.tensor(np.ascontiguousarray(y))


def _given(y: Any) -> Any:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    return y.numpy(force=True) if isinstance(y, Tensor) else y


def read_weights(sample_weight: Any, n_trials: int) -> Tensor:
    """A float64 weight for each trial, the largest of them 1."""
    if sample_weight is None:
        return torch.ones(n_trials, dtype=torch.float64)
    weights = per_trial(sample_weight, n_trials, "sample_weight").astype(np.float64)
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(bad):
        raise ValueError(
            f"sample_weight[{bad[0]}] is {weights[bad[0]]}. Weights must be finite and at least 0."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. Give some trial a positive weight.")
    return torch.from_numpy(weights / weights.max())
