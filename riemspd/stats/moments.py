"""A domain's mean and dispersion, and the three rules that they follow in any space.

:func:`accumulate` forgets old trials, :func:`outlier_weights` mutes artefacts, and
:func:`shrink_to_prior` steadies the statistics of few trials with those of the training domains.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd import checks
from riemspd.stats.recentering import EPSILON
from riemspd.stats.spaces import Space

#: A mean of fewer trials would take most of each trial with it.
MIN_TRIALS = 4


class Moments(NamedTuple):
    """A mean, the mean squared deviation from it, and the number of trials."""

    mean: Tensor
    variance: Tensor
    count: Any


@dataclass(frozen=True)
class Rules:
    """The constants of the rules, chosen on replays of SSVEP and EMG sessions.

    Attributes:
        settled: statistics from this many trials stand by themselves. As many recent trials tell
            what is usual for a domain.
        prior_trials: how many trials the training domains count for, at first.
        unrelated: a mean this many standard errors from the training domains' ignores them.
        ordinary: the share of trials that is taken to be free of artefacts.
        judged_together: so many trials of a long call are compared with the same recent ones.
    """

    settled: int = 32
    prior_trials: float = 4.0
    unrelated: float = 8.0
    ordinary: float = 0.75
    judged_together: int = 8


RULES = Rules()


def check_memory(memory: Any) -> None:
    """Raise unless ``memory`` is a number of trials or None."""
    if memory is not None and not (isinstance(memory, Integral) and int(memory) >= 1):
        raise ValueError(f"memory must be a number of trials or None, got {memory!r}.")


def measure(space: Space, x: Tensor, weights: Tensor | None, dispersion: bool) -> Moments:
    """The moments of ``x`` along dimension 0. Without ``dispersion``, the variance is left at 0."""
    mean = x[0].clone() if len(x) == 1 else space.mean(x, weights)
    if len(x) == 1 or not dispersion:
        return Moments(mean, x.real.new_zeros(x.shape[1:-2]), len(x))
    squares = space.squared_deviations(x, mean).movedim(0, -1)
    variance = squares.mean(-1) if weights is None else squares @ (weights / weights.sum())
    return Moments(mean, variance, len(x))


def accumulate(
    space: Space, old: Moments | None, x: Tensor, weights: NDArray, memory: int | None
) -> Moments:
    """The moments after the further trials ``x``, at a cost that does not depend on ``old``.

    The mean moves towards theirs by their share of the weight. All trials have equal shares until
    there are ``memory`` of them, and then each new one takes 1/``memory``. ``weights``, of at most
    1, reduce those shares. In a flat space, it makes no difference how trials are split into calls.
    """
    check_memory(memory)
    before = 0 if old is None else old.count
    count = before + len(x)
    shares = np.full(len(x), 1 / count)
    if memory is not None and count > memory:
        ages = count - np.maximum(np.arange(before, count) + 1, memory)
        shares = (1 - 1 / memory) ** ages / memory
    kept, shares = max(1 - shares.sum(), 0), shares * weights
    equal = len(x) == 1 or (shares == shares[0]).all()
    new = measure(space, x, None if equal else x.real.new_tensor(shares), space.dispersion)
    if old is None:
        return new
    share, variance = float(shares.sum() / (shares.sum() + kept)), old.variance
    if space.dispersion:
        apart = space.squared_deviations(new.mean, old.mean)
        variance = variance.lerp(new.variance + (1 - share) * apart, share)
    return Moments(space.between(old.mean, new.mean, share), variance, count)


def outlier_weights(space: Space, sizes: NDArray, rules: Rules) -> NDArray:
    """A weight for each trial: 1, unless it is far out among these, and then ever nearer to 0.

    The limit is ``space.tolerance`` times the excess that ordinary trials reach, so classes that
    differ widely are no outliers. Beyond it, the weight is (limit / excess)².
    """
    usual = np.sort(sizes, 0)[(len(sizes) - 1) // 2]
    if not usual.all():  # a channel that is flat throughout
        sizes, usual = sizes[:, usual > 0], usual[usual > 0]
    if not (usual.size and np.isfinite(sizes).all() and sizes.min() >= 0):
        return np.ones(len(sizes))  # the space's own checks will name a faulty trial
    excess = space.excess(np.maximum(sizes / usual, 1e-100))
    # Rounded up a little, so that neither of two trials is an outlier, but one of three can be.
    limit = space.tolerance * np.sort(excess)[int(rules.ordinary * (len(sizes) - 1) + 0.25)]
    return np.square(limit / np.maximum(excess, limit))


def is_settled(count: Any, rules: Rules = RULES) -> bool:
    """Whether so many trials need no prior. A tensor gives False, to avoid reading the device."""
    return isinstance(count, int) and count >= rules.settled


def shrink_to_prior(space: Space, own: Moments, prior: Moments, rules: Rules = RULES) -> Moments:
    """Draw the moments of few trials towards ``prior``, those of a typical training domain.

    A mean of n trials would take 1/n of each with it. So the prior counts as four trials at first,
    and as none once there are 32. It also fades for a mean four to eight standard errors away, such
    as one with another gain, where it would add more error than it removes.
    """
    if is_settled(own.count, rules):
        return own
    count = torch.as_tensor(own.count).to(own.variance)
    trials = rules.prior_trials * (1 - count / rules.settled).clamp(min=0)
    target = space.comparable(prior.mean, own.mean)
    apart = space.squared_deviations(own.mean, target, symmetric=True)
    errors = (apart * count / (prior.variance + EPSILON)).clamp(min=1).sqrt()
    related = trials * (2 - 2 * errors / rules.unrelated).clamp(0, 1)
    share = related / (count + related)
    constant = share.numel() == 1 and checks.can_look(share) and not share.requires_grad
    mean = space.between(own.mean, target, float(share) if constant else share)
    if not space.dispersion:
        return own._replace(mean=mean)
    return Moments(mean, own.variance.lerp(prior.variance, trials / (count + trials)), own.count)
