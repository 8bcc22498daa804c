"""Channels that carried a signal throughout training, and later trials in which they do not."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd.estimators.layout import Layout
from riemspd.signal.series import FlatError, SampleError

_MAY_REST = 0.5  # a channel that repeats this share of its samples, like a trigger, may be flat
_SURVEYED = 4  # trials in which triggers are looked for


class FlatChannelError(SampleError):
    """A channel, at ``index`` of trial, ..., and channel, that was never flat in training."""

    name: str | None = None

    def __str__(self) -> str:
        trial, *_, channel = self.index
        return (
            f"Channel {self.name or channel!r} is flat in trial {trial} of X, but carried a signal "
            "in every training trial. Interpolate it, or refit without it."
        )


def repeats(x: Tensor) -> Tensor:
    """The share of each channel's samples that equal the one before, over all trials."""
    return (x[..., 1:] == x[..., :-1]).to(x.real.dtype).mean((0, -1))


def live_channels(chunks: Iterable[Tensor], matrices: bool) -> tuple[bool, ...]:
    """For each band and channel, whether it is no trigger, and flat only where all channels are."""
    live = None
    for x in chunks:
        flat = _flat(x, matrices)
        used = np.flatnonzero(~flat.all(1))
        if live is None and len(used):
            some = x[torch.from_numpy(used[:_SURVEYED])]
            live = matrices | (repeats(some) < _MAY_REST).flatten().numpy(force=True)
        if live is not None:
            live &= ~flat[used].any(0)
    return () if live is None else tuple(live.tolist())


def check_live(x: Tensor, fitted: Layout, matrices: bool, decoding: bool) -> None:
    """Raise if a live channel is flat. A wholly flat trial is left to the step ``decoding`` it."""
    flat = _flat(x, matrices)
    if not flat.any():
        return
    empty = np.asarray(flat.all(1))
    if decoding and empty.any():
        raise FlatError((int(empty.argmax()),))
    if fitted.live and (lost := flat & fitted.live & ~empty[:, None]).any():
        error = FlatChannelError(tuple(np.argwhere(lost.reshape(x.shape[:-1]))[0].tolist()))
        error.name = fitted.ch_names[error.index[-1]] if fitted.ch_names else None
        raise error


def _flat(x: Tensor, matrices: bool) -> NDArray:
    """``(trials, bands·C)``: which signals are constant, or which rows of matrices are zero."""
    ends = x[..., :: max(x.shape[-1] - 1, 1)].numpy(force=True)
    level = np.zeros_like(ends[..., 0]) if matrices or x.shape[-1] == 1 else ends[..., 0]
    flat = ends[..., -1] == level
    if flat.any():  # only these few rows need to be read whole
        rows = x[torch.from_numpy(flat)].numpy(force=True)
        flat[flat.copy()] = (rows == level[flat][:, None]).all(-1)
    return flat.reshape(len(x), math.prod(flat.shape[1:]))
