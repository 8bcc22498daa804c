"""What everything that takes time series does first: check, centre and split into chunks."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.backends import plain, primitives
from riemspd.backends.entries import center as center

# Temporaries of this many numbers stay in the cache, and the allocator reuses their pages.
CHUNK = 2**20


def as_signals(x: linalg.TensorLike, min_samples: int = 1, real: bool = True) -> Tensor:
    """Return ``x`` as a tensor shaped ``(..., channels, samples)``, or say why it is not one."""
    x = linalg.as_tensor(x)
    if x.ndim < 2 or x.shape[-2] < 1 or x.shape[-1] < min_samples:
        raise ValueError(
            f"Expected x shaped (..., channels, samples) with at least {min_samples} sample(s), "
            f"got {tuple(x.shape)}."
        )
    if real and x.is_complex():
        raise TypeError(f"x must be real, got {x.dtype}. For complex signals use real_covariance.")
    return x


def as_trials(x: linalg.TensorLike, n_chans: int | None, min_samples: int) -> Tensor:
    """As :func:`as_signals`, for exactly ``(trials, n_chans, samples)``; None allows any count."""
    x = linalg.as_tensor(x)
    if x.ndim != 3 or n_chans not in (None, x.shape[1]) or x.shape[2] < min_samples:
        raise ValueError(
            f"Expected x shaped (trials, {n_chans or 'channels'}, samples) with at least "
            f"{min_samples} samples, got {tuple(x.shape)}."
        )
    return as_signals(x)


def takes_unequal_lengths(estimate: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let a function of signals also take a list of trials that differ in length."""

    @functools.wraps(estimate)
    def wrapper(x: linalg.TensorLike, *args: Any, **kwargs: Any) -> Tensor:
        if not (isinstance(x, (list, tuple)) and len({np.shape(trial) for trial in x}) > 1):
            return estimate(x, *args, **kwargs)
        trials = [as_signals(trial, real=False) for trial in x]
        for index, trial in enumerate(trials):
            if trial.shape[:-1] != trials[0].shape[:-1]:
                raise ValueError(
                    f"Trials may differ only in their last axis, time, but x[0] is shaped "
                    f"{tuple(trials[0].shape)} and x[{index}] {tuple(trial.shape)}. If they are "
                    "(samples, channels), pass [trial.T for trial in x]."
                )
        results = []
        for index, trial in enumerate(trials):
            with checks.explaining(functools.partial(_in_trial, index)):
                results.append(estimate(trial, *args, **kwargs))
        return torch.stack(results)

    return wrapper


def _in_trial(index: int, error: Exception) -> Exception:
    if not isinstance(error, SampleError):
        return ValueError(f"In trial {index}: {error}")
    return type(error)((index, *error.index))


class SampleError(ValueError):
    """Signals with a value that is not finite, at an ``index`` of trial, ..., and channel."""

    def __init__(self, index: tuple[int, ...]) -> None:
        super().__init__(index)
        self.index = index

    def __str__(self) -> str:
        *leading, channel = self.index
        trial = f"trial {leading[0]}, " if leading else ""
        index = f" (index {self.index})" if len(leading) > 1 else ""
        return (
            f"x has a NaN, infinite or overflowing value in {trial}channel {channel}{index}. "
            "Drop that trial or interpolate the sample."
        )


class FlatError(SampleError):
    """A trial, or a part of one, at ``index`` that is flat in every channel."""

    def __str__(self) -> str:
        where = f" at index {self.index}" if self.index else ""
        return f"x has no positive trace{where}, as when every channel is flat. Drop that trial."


def known_finite(x: Tensor) -> bool:
    """Whether a free look shows x to be finite, which spares making a mask."""
    least, most = linalg.extent(x) if not x.is_complex() else (-math.inf, math.inf)
    return -math.inf < least and most < math.inf


def check_finite(summary: Tensor) -> None:
    """Refuse signals unless ``summary``, one number a channel such as its variance, is finite."""
    if known_finite(summary):
        return
    bad = ~summary.detach().isfinite()
    checks.refuse(
        bad,
        "x has a NaN, infinite or overflowing value. Drop that trial or interpolate the sample.",
        lambda: SampleError(linalg.first_index(bad)[-bad.ndim :]),
    )


def counted_from(*offsets: int) -> checks.explaining:
    """A block that works on a slice of the data, whose errors give the index in the whole."""

    def shift(error: Exception) -> Exception:
        if isinstance(error, (SampleError, linalg.MatrixError)) and error.index:
            pairs = itertools.zip_longest(error.index, offsets[: len(error.index)], fillvalue=0)
            error.index = tuple(map(sum, pairs))
        return error

    return checks.explaining(shift)


def refuse_flat(size: Tensor) -> None:
    """Refuse trials whose ``size``, such as a norm or a trace, is not positive."""
    flat = size <= 0
    message = "x has a trial in which every channel is flat. Drop it."
    checks.refuse(flat, message, lambda: FlatError(linalg.first_index(flat)))


def in_chunks(function: Callable[[Tensor], Tensor], x: Tensor, growth: float = 1) -> Tensor:
    """Apply a function that treats trials independently to a few trials at a time.

    Args:
        function: maps ``(trials, ...)`` to ``(trials, ...)``.
        x: the signals.
        growth: the size of the function's temporaries over the size of its input.
    """
    size = x.numel() * growth
    # A graph would hold the function once for each chunk, and suit only one number of trials.
    if torch.compiler.is_compiling() or size <= CHUNK or x.ndim < 3 or not x.is_cpu:
        return function(x)
    trials = max(int(len(x) * CHUNK / size), torch.get_num_threads())
    return torch.cat([function(chunk) for chunk in x.split(trials)])


def channel_variances(x: Tensor) -> Tensor:
    """The variance of each channel in each trial: ``(..., C, T)`` to ``(..., C)``."""
    if checks.can_look(x) and not x.requires_grad:
        return primitives.variances(x)
    return in_chunks(plain.variances, x)
