"""The variance of each channel, in one pass over the samples."""

from typing import Any

import numba
import numpy as np
from torch import Tensor

from riemspd.backends.cpu.signals.trials import run_on_trials


def _variances(flat: Any, steps: Any, length: int, trials: Any, out: Any) -> None:
    trial_step, channel_step, sample_step = steps
    for trial in range(trials[0], trials[1]):
        for i in range(out.shape[1]):
            # The first sample takes any offset out exactly, so a flat channel gives zero. What is
            # left to cancel costs at most a factor of the length, in double precision.
            channel = flat[trial * trial_step + i * channel_step :]
            first, total, squares = np.float64(channel[0]), 0.0, 0.0
            if sample_step == 1:
                for t in range(length):
                    value = channel[t] - first
                    total, squares = total + value, squares + value * value
            else:
                for t in range(length):
                    value = channel[numba.uintp(t * sample_step)] - first
                    total, squares = total + value, squares + value * value
            out[trial, i] = squares / length - (total / length) ** 2


def variances(x: Tensor) -> Tensor:
    """The primitive, for real signals with any strides."""
    return run_on_trials(_variances, x, (x.shape[-2],))[0]
