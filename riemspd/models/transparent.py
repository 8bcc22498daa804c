"""Weights under which layers pass their input on, as a start for training."""

import torch
from torch import Tensor

from riemspd.nn import BiMap


@torch.no_grad()
def keep_leading_rows(bimap: BiMap) -> None:
    """Make ``bimap`` keep the top left corner of its padded input."""
    bimap.weight.copy_(torch.eye(*bimap.weight.shape[-2:]))


def delays(count: int, taps: int, lag: int) -> Tensor:
    """Filters ``(count, taps)`` that delay by 0, +lag, -lag, +2·lag and so on, or as far as fit."""
    places = torch.arange(count)
    steps = (places + 1) // 2 * torch.where(places % 2 == 1, 1, -1)
    center = (taps - 1) // 2
    lag = max(min(lag, center // max(count // 2, 1)), 1)
    return torch.eye(taps)[(center + lag * steps) % taps]


def copies(size: int, n_chans: int, count: int) -> Tensor:
    """Weights ``(size, n_chans, count)`` that pick each channel's first copy, then its second..."""
    return torch.eye(size, count * n_chans).unflatten(1, (count, n_chans)).mT
