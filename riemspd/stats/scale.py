"""The typical amplitude of signals, and the check that trials share its unit.

Everything here starts from channel variances, ``(trials, ..., C)``, which signals and covariances
both give.
"""

import math

import numpy as np
import torch
from torch import Tensor

from riemspd import checks

_ORDINARY = 4  # a channel within this factor of the typical one keeps its relative size
_OTHER_UNIT = 200  # an amplitude this many times off is not a louder subject, but maybe an artefact
_NO_ARTEFACT = 1e5  # no amplifier has this much range above a signal
_ARTEFACTS = 0.2  # the largest share of trials that can be put down to artefacts


def trial_amplitudes(variances: Tensor) -> Tensor:
    """The median standard deviation of each trial's live channels; NaN for a flat trial.

    >>> trial_amplitudes(torch.tensor([[0.0, 4.0, 9.0, 1e6], [0.0, 0.0, 0.0, 0.0]]))
    tensor([3., nan])
    """
    variances = torch.atleast_2d(variances).flatten(1)
    return variances.masked_fill(variances <= 0, math.nan).nanmedian(-1).values.sqrt()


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
    return typical(rows.masked_fill(rows <= 0, math.nan)).sqrt().nan_to_num(0)


def gains(variances: Tensor, amplitude: Tensor) -> Tensor:
    """:func:`channel_amplitudes` over ``amplitude``, but 1 for those within a factor of four.

    >>> gains(torch.tensor([[4.0, 1e6, 0.0]]), torch.tensor(1.0)).tolist()
    [1.0, 1000.0, 0.0]
    """
    ratios = channel_amplitudes(variances) / amplitude
    return ratios.masked_fill((ratios >= 1 / _ORDINARY) & (ratios <= _ORDINARY), 1)


def plainly_in_unit(variances: Tensor, expected: Tensor | float) -> bool:
    """Whether a free look shows that every channel is finite and near the amplitude expected."""
    if not (checks.can_look(variances) and variances.numel()):
        return False
    sizes = expected.numpy(force=True) if isinstance(expected, Tensor) else expected
    squares, found = np.square(sizes, dtype=np.float64), variances.numpy(force=True)
    inside = (found > squares / _OTHER_UNIT**2) & (found < squares * _OTHER_UNIT**2)
    return bool(inside.all())


def check_unit(
    variances: Tensor,
    expected: Tensor | float,
    trials: Tensor | None = None,
    remedy: str = "Convert x to the training unit.",
) -> None:
    """Refuse trials in another unit than that of the amplitude ``expected``.

    Trials over 200 times larger or smaller pass as artefacts while they are few: at most half of
    them, and at most two or a fifth. A trial 100,000 times off never does.

    Args:
        variances: ``(trials, ..., C)``.
        expected: the amplitude. If it is NaN, nothing is refused.
        trials: the number by which the user knows each trial.
        remedy: the last sentence of the error.

    >>> check_unit(torch.tensor([[1.0], [1.0], [1e12]]), 1.0)
    Traceback (most recent call last):
    ValueError: Trial 2 seems to be in another unit...
    """
    variances = variances.detach()
    if not variances.numel() or plainly_in_unit(variances, expected):
        return
    ratios = trial_amplitudes(variances) / expected
    distances, count = ratios.log().abs(), ratios.shape[0]
    off = distances > math.log(_OTHER_UNIT)
    many = off.sum() > min(count / 2, max(2, _ARTEFACTS * count))
    failed = (off & many) | (distances > math.log(_NO_ARTEFACT))

    def explain() -> ValueError:
        first, others = int(failed.nonzero()[0, -1]), int(off.sum()) - 1
        return ValueError(
            f"Trial {first if trials is None else int(trials[first])} "
            f"{f'and {others} more seem' if others else 'seems'} to be in another unit than the "
            f"training data: its amplitude is {float(ratios[..., first].max()):.2g} times the "
            f"typical one of {float(expected):.2g}. {remedy}"
        )

    checks.refuse(
        failed, f"x seems to be in another unit than the training data. {remedy}", explain
    )
