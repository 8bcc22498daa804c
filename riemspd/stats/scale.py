"""The typical amplitude of signals, and the check that trials share its unit.

Everything here starts from channel variances, ``(trials, ..., C)``, which signals and covariances
both give.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riemspd import checks

#: An amplitude this many times off is in another unit, or an artefact. Units are 1,000 apart, and
#: a muscle's contraction can be 300 times its rest.
OTHER_UNIT = 400
#: No amplifier has this much range above a signal.
NO_ARTEFACT = 1e5
#: A channel within this factor of the typical one keeps its relative size.
ORDINARY = 4

_ARTEFACTS = 0.2  # the largest share of trials that can be put down to artefacts
# A filter leaves some 1e-14 of the other channels' amplitude in one that is held at a constant,
# while magnetometers in tesla have 1e-8 of the amplitude of EEG in volts.
_ROUNDING = 1e-11

_thread = threading.local()


def live_variances(variances: Tensor) -> Tensor:
    """The variances, with NaN for a channel that is flat or holds only rounding noise.

    >>> live_variances(torch.tensor([[0.0, 1e-30, 4.0, 9.0]]))
    tensor([[nan, nan, 4., 9.]])
    """
    positive = variances.masked_fill(variances <= 0, math.nan)
    upper_median = -(-positive.detach()).nanmedian(-1, keepdim=True).values
    return positive.masked_fill(variances < _ROUNDING**2 * upper_median, math.nan)


def trial_amplitudes(variances: Tensor) -> Tensor:
    """The median standard deviation of each trial's live channels; NaN for a flat trial.

    >>> trial_amplitudes(torch.tensor([[0.0, 4.0, 9.0, 1e6], [0.0, 0.0, 0.0, 0.0]]))
    tensor([3., nan])
    """
    return live_variances(torch.atleast_2d(variances)).flatten(1).nanmedian(-1).values.sqrt()


def typical(values: Tensor) -> Tensor:
    """The median along dimension 0 of what is not NaN; NaN if there is nothing."""
    if not values.shape[0]:
        return values.new_full(values.shape[1:], math.nan)
    return values.nanmedian(0).values


def amplitude(variances: Tensor) -> Tensor:
    """The median of :func:`trial_amplitudes`, which artefacts in a few trials do not move.

    >>> amplitude(torch.tensor([[4.0], [4.0], [1e6]]))
    tensor(2.)
    """
    return typical(trial_amplitudes(variances))


def channel_amplitudes(variances: Tensor) -> Tensor:
    """Each channel's median standard deviation where it is not flat, ``(C,)``; 0 if it always is.

    >>> channel_amplitudes(torch.tensor([[4.0, 0.0, 0.0], [4.0, 1.0, 0.0]]))
    tensor([2., 1., 0.])
    """
    rows = torch.atleast_2d(variances).flatten(0, -2)
    return typical(live_variances(rows)).sqrt().nan_to_num(0)


def amplitudes_and_levels(variances: Tensor) -> tuple[Tensor, Tensor]:
    """Standard deviations ``(trials, C)`` as products: a channel's amplitude, and a trial's level.

    A dead channel has the amplitude 0, and a flat trial the level NaN.

    >>> amplitudes_and_levels(torch.tensor([[1.0, 4.0], [9.0, 36.0]]))
    (tensor([1., 2.]), tensor([1., 3.]))
    """
    live, first = live_variances(variances), channel_amplitudes(variances)
    levels = (live / first.square()).nanmedian(-1).values.sqrt()
    return typical(live / levels[:, None].square()).sqrt().nan_to_num(0), levels


def gains(ratios: Tensor) -> Tensor:
    """What to divide out of channels whose amplitudes have these ``ratios`` to the typical one.

    It is nothing within a factor of four, the whole ratio beyond a factor of 16, and a rising power
    of the ratio in between. A dead channel has the gain 0.

    >>> gains(torch.tensor([2.0, 8.0, 1000.0, 0.0])).tolist()
    [1.0, 2.828..., 1000.0, 0.0]
    """
    live = ratios.masked_fill(ratios == 0, 1)
    return live ** (live.log().abs() / math.log(ORDINARY) - 1).clamp(0, 1) * (ratios != 0)


def all_near(variances: Tensor, expected: Tensor | float) -> bool:
    """Whether every channel is in the unit expected. False if looking would wait for a device."""
    if not (checks.can_look(variances) and variances.numel()):
        return False
    sizes = expected.numpy(force=True) if isinstance(expected, Tensor) else expected
    squares, found = np.square(sizes, dtype=np.float64), variances.numpy(force=True)
    inside = (found > squares / OTHER_UNIT**2) & (found < squares * OTHER_UNIT**2)
    return bool(inside.all())


def too_many(off: Any) -> Any:
    """Whether artefacts cannot explain the trials ``off``: over a fifth and over two, or most."""
    count = off.shape[0]
    return off.sum() > min(count / 2, max(2, _ARTEFACTS * count))


def unit_error(trial: int, count: int, ratio: float, remedy: str) -> ValueError:
    """For ``count`` trials in another unit, the first with ``ratio`` times the amplitude."""
    return ValueError(
        f"Trial {trial} {f'and {count - 1} more seem' if count > 1 else 'seems'} to be in another "
        f"unit than the training data: its amplitude is {ratio:.2g} times the typical one. {remedy}"
    )


@contextmanager
def unit_known() -> Iterator[None]:
    """A block in which :func:`check_unit` refuses nothing, since the caller has seen more data."""
    before, _thread.known = getattr(_thread, "known", False), True
    try:
        yield
    finally:
        _thread.known = before


def check_unit(
    variances: Tensor, expected: Tensor | float, remedy: str = "Convert x to the training unit."
) -> None:
    """Refuse trials in another unit than that of the amplitude ``expected``.

    Trials over 400 times larger or smaller pass as artefacts unless they are :func:`too_many`. A
    trial 100,000 times off never does.

    Args:
        variances: ``(trials, ..., C)``.
        expected: the amplitude. If it is NaN, nothing is refused.
        remedy: the last sentence of the error.

    >>> check_unit(torch.tensor([[1.0], [1.0], [1e12]]), 1.0)
    Traceback (most recent call last):
    ValueError: Trial 2 seems to be in another unit...
    """
    variances = variances.detach()
    known = not torch.compiler.is_compiling() and getattr(_thread, "known", False)
    if known or not variances.numel() or all_near(variances, expected):
        return
    ratios = trial_amplitudes(variances) / expected
    distances = ratios.log().abs()
    off = distances > math.log(OTHER_UNIT)
    failed = (off & too_many(off)) | (distances > math.log(NO_ARTEFACT))

    def explain() -> ValueError:
        first = int(failed.nonzero()[0, -1])
        return unit_error(first, int(off.sum()), float(ratios[..., first].max()), remedy)

    checks.refuse(
        failed, f"x seems to be in another unit than the training data. {remedy}", explain
    )
