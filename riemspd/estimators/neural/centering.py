"""Each domain's mean features, which whitening its signals does not make equal."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from riemspd.estimators.domains import Groups
from riemspd.stats.domains import prior_trials


class _Center(NamedTuple):
    mean: Tensor
    weight: float  # how many trials that mean counts for
    seen: int  # counts the forgotten trials too


class Centering(NamedTuple):
    """Moves each domain's mean features to ``overall``, the training domains' mean."""

    domains: dict[Hashable, _Center]
    overall: Tensor

    @classmethod
    def fit(cls, means: dict[Hashable, Tensor], groups: Groups) -> "Centering":
        """From the mean features of the training domains, which stand by themselves."""
        domains = {d: _Center(mean, len(groups[d]), 2**31) for d, mean in means.items()}
        return cls(domains, torch.stack(list(means.values())).mean(0))

    def updated(
        self, means: dict[Hashable, Tensor], groups: Groups, memory: float | None
    ) -> "Centering":
        """With further trials of these mean features, of which about ``memory`` count."""
        domains = dict(self.domains)
        for label, mean in means.items():
            count = len(groups[label])
            old = domains.get(label, _Center(mean, 0, 0))
            kept = old.weight if memory is None else min(old.weight, max(memory - count, 0))
            mean = old.mean.lerp(mean, count / (kept + count))
            domains[label] = _Center(mean, kept + count, old.seen + count)
        return self._replace(domains=domains)

    def apply_(self, values: Tensor, groups: Groups, affine: Callable[[Tensor], Tensor]) -> Tensor:
        """Centre ``values``, the ``affine`` function of features. New domains use their own."""
        overall = affine(self.overall)
        for label, rows in groups.items():
            if stored := self.domains.get(label):
                mean, seen = affine(stored.mean), stored.seen
            else:
                mean, seen = values[rows].mean(0), len(rows)
            values[rows] -= (mean - overall) * (seen / (seen + prior_trials(seen)))
        return values
