"""The store of each subject's or session's statistics, for any kind of mean."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd import checks
from riemspd.stats.moments import (
    MIN_TRIALS,
    RULES,
    Moments,
    Rules,
    accumulate,
    measure,
    outlier_weights,
    shrink_to_prior,
)
from riemspd.stats.spaces import Space

#: The indices of each domain's trials, by its label.
Groups = Mapping[Hashable, Tensor]
#: All the trials' points, or a function that computes those at some indices.
Points = Tensor | Callable[[Tensor], Tensor]
_HELD_NUMBERS, _MIN_HELD_TRIALS = 2**22, 256  # what is held in memory at once
_GOLDEN = (5**0.5 - 1) / 2


class Domain(NamedTuple):
    """What is known of one domain.

    Attributes:
        own: the moments of its trials.
        used: those by which it is recentred, which for few trials are nearer to the prior.
        recent: the ``sizes`` of its latest trials, among which the next are judged.
        first: all its points while they are few, since only later ones can show that an early one
            was an artefact.
    """

    own: Moments
    used: Moments
    recent: NDArray | None = None
    first: Tensor | None = None


def absorb(
    space: Space,
    domain: Domain | None,
    x: Tensor,
    memory: int | None,
    prior: Moments | None,
    rules: Rules = RULES,
) -> Domain:
    """A domain, or a new one, after the further trials ``x`` in the order of their recording."""
    if domain is not None and domain.first is not None:
        x, domain = torch.cat([domain.first.to(x), x]), None
    sizes, old = space.sizes(x), None if domain is None else cast_moments(domain.own, x)
    if domain is not None and domain.recent is not None:
        seen = np.concatenate([domain.recent, sizes])
    elif prior is not None:  # it tells which of the first two trials is the artefact
        seen = np.concatenate([space.sizes(prior.mean[None]), sizes])
    else:
        seen = sizes
    own = accumulate(space, old, x, _weights_in_time(space, seen, len(x), rules), memory)
    used = own if prior is None else shrink_to_prior(space, own, cast_moments(prior, x), rules)
    first = x.detach().clone() if old is None and len(x) < rules.settled else None
    return Domain(own, used, seen[-rules.settled :].copy(), first)


def _weights_in_time(space: Space, sizes: NDArray, count: int, rules: Rules) -> NDArray:
    """Judge the last ``count`` trials among their predecessors, so that a lasting change counts."""
    weights, start = [], len(sizes) - count
    while start < len(sizes):
        stop = min(max(start + rules.judged_together, rules.settled + 1), len(sizes))
        window = sizes[max(stop - rules.settled - 1, 0) : stop]
        weights.append(outlier_weights(space, window, rules)[start - stop :])
        start = stop
    return np.concatenate(weights)


def cast_moments(moments: Moments, x: Tensor) -> Moments:
    """The moments in the precision of x, and on its device."""
    mean, variance, count = moments
    if (mean.dtype, mean.device) == (x.dtype, x.device):
        return moments
    return Moments(mean.to(x), variance.to(x.real), count)


@dataclass(frozen=True)
class DomainStatistics:
    """The statistics of each domain, by its label. Methods return a new store.

    Attributes:
        space: the kind of points, and of their mean.
        prior: the moments of a typical training domain.
        domains: the stored domains, in the order in which they were first seen.
        rules: the constants by which they are measured.

    >>> from riemspd import SPD
    >>> from riemspd.stats.spaces import Frechet
    >>> x, groups = torch.tensor([[[1.0]], [[4.0]]]), {"Ann": torch.tensor([0, 1])}
    >>> DomainStatistics.fit(Frechet(manifold=SPD()), x, groups)["Ann"].mean
    tensor([[2.0000]])
    """

    space: Space
    prior: Moments
    domains: dict[Hashable, Domain]
    rules: Rules

    def __getitem__(self, label: Hashable) -> Moments:
        """The moments by which this domain is recentred."""
        return self.domains[label].used

    @classmethod
    @checks.checked
    def fit(cls, space: Space, x: Points, groups: Groups, weights: Tensor | None = None) -> Self:
        """Measure the training domains, each of which stands by itself however few its trials."""
        domains = {}
        for label, rows in groups.items():
            if weights is not None and not len(rows := rows[weights.cpu()[rows] > 0]):
                raise ValueError(
                    f"Every sample_weight of domain {label!r} is zero. Drop it, or give it weight."
                )
            points = _take(x, some := _sample(x, rows))
            own = _measure(space, points, None if weights is None else weights[some], True, RULES)
            own = own._replace(count=len(rows))
            domains[label] = Domain(own, own, space.sizes(points[-RULES.settled :]))
        means, variances, counts = zip(*(domain.own for domain in domains.values()), strict=True)
        mean = _measure(space, torch.stack(means), None, False, RULES).mean
        return cls(
            space, Moments(mean, torch.stack(variances).mean(0), sum(counts)), domains, RULES
        )

    @checks.checked
    def adapted(self, x: Points, groups: Groups, memory: int | None = None) -> Self:
        """With these trials added to their domains, of which about ``memory`` trials count."""
        domains = dict(self.domains)
        for label, rows in groups.items():
            for part in rows.split(size) if len(rows) > (size := _capacity(x, rows)) else [rows]:
                given = domains.get(label), _take(x, part), memory
                domains[label] = absorb(self.space, *given, self.prior, self.rules)
        return replace(self, domains=domains)

    def including(self, x: Points, groups: Groups) -> Self:
        """With the domains that are not stored, measured on these trials in any order.

        One with too few trials for that is taken to be a typical training domain.
        """
        new = {}
        for label, rows in groups.items():
            if label in self.domains:
                continue
            own = used = self.prior
            if len(rows) >= MIN_TRIALS:
                points = _take(x, _sample(x, rows))
                own = _measure(self.space, points, None, self.space.dispersion, self.rules)
                used = shrink_to_prior(
                    self.space, own, cast_moments(self.prior, points), self.rules
                )
            new[label] = Domain(own, used)
        return replace(self, domains=self.domains | new) if new else self

    def moved(self, label: Hashable, before: Tensor, after: Tensor) -> Self:
        """Prepare to adapt a domain whose points are now computed differently.

        ``before`` and ``after`` are some trials' points in the old way and in the new.
        """
        own, used, recent, first = self.domains[label]
        own = own._replace(mean=self.space.moved(own.mean.to(after), before, after))
        first = None if first is None else self.space.moved(first.to(after), before, after)
        return replace(self, domains=self.domains | {label: Domain(own, used, recent, first)})

    def has_recent(self, label: Hashable) -> bool:
        """Whether this domain is stored with its ``recent`` sizes, which files of format 1 lack."""
        return label in self.domains and self.domains[label].recent is not None

    def without(self, label: Hashable) -> Self:
        """With this domain forgotten."""
        return replace(self, domains={k: v for k, v in self.domains.items() if k != label})

    def known_means(self, groups: Groups) -> dict[Hashable, Tensor | None]:
        """The own mean of each stored one of these domains; None if its trials are too few."""
        stored = ((label, self.domains[label].own) for label in groups if label in self.domains)
        return {label: own.mean if own.count >= MIN_TRIALS else None for label, own in stored}


def thinned(count: int, size: int) -> NDArray:
    """At most ``size`` of so many indices, spread by the golden ratio to follow no pattern."""
    if count <= size:
        return np.arange(count)
    chosen = np.zeros(count, bool)
    chosen[(np.arange(size) * _GOLDEN % 1 * count).astype(int)] = True
    return np.flatnonzero(chosen)


def _capacity(x: Points, rows: Tensor) -> int:
    """How many of these trials' points can be held at once."""
    if isinstance(x, Tensor) or len(rows) <= _MIN_HELD_TRIALS:
        return len(rows)
    return max(_HELD_NUMBERS // x(rows[:1]).numel(), _MIN_HELD_TRIALS)


def _sample(x: Points, rows: Tensor) -> Tensor:
    return rows[thinned(len(rows), _capacity(x, rows))]


def _take(x: Points, rows: Tensor) -> Tensor:
    return x[rows.to(x.device)] if isinstance(x, Tensor) else x(rows)


def _measure(
    space: Space, x: Tensor, weights: Tensor | None, dispersion: bool, rules: Rules
) -> Moments:
    """:func:`measure`, with the outliers among all of x muted."""
    muted = outlier_weights(space, space.sizes(x), rules)
    if muted.min() < 1:
        weights = x.real.new_tensor(muted) * (1 if weights is None else weights)
    return measure(space, x, weights, dispersion)
