"""Whitening each domain by its mean covariance."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.domains import Groups, domain_ids
from riemspd.estimators.inputs import Index, TrialReader
from riemspd.signal import shrink
from riemspd.signal.series import center
from riemspd.stats.domains import DomainStatistics, Points
from riemspd.stats.spaces import Space


@dataclass(frozen=True)
class Whitening:
    """The domains' statistics, with the matrix W that whitens each. Methods return a new object.

    Attributes:
        statistics: of covariances ``([bands,] C, C)``.
        shrinkage: keeps W from raising the noise of the weakest components. With it, W first
            standardises each channel, so that no channel's gain matters.
        whiteners: W by the domain's label.
    """

    statistics: DomainStatistics
    shrinkage: float
    whiteners: dict[Hashable, Tensor]

    @classmethod
    def fit(cls, space: Space, x: Points, groups: Groups, shrinkage: float = 0.0) -> Self:
        """Measure the training domains."""
        statistics = DomainStatistics.fit(space, x, groups)
        return cls(statistics, shrinkage, {})._with(statistics, groups)

    def adapted(self, x: Points, groups: Groups, memory: int | None) -> Self:
        """With these trials added to their domains."""
        return self._with(self.statistics.adapted(x, groups, memory), groups)

    def including(self, x: Points, groups: Groups) -> Self:
        """With the domains that are not stored yet, measured on these trials."""
        new = {label: rows for label, rows in groups.items() if label not in self.whiteners}
        return self._with(self.statistics.including(x, new), new) if new else self

    def for_trials(self, groups: Groups) -> Tensor:
        """Each trial's whitener, or the one that all share."""
        whiteners = [self.whiteners[label] for label in groups]
        if len(whiteners) == 1:
            return whiteners[0]
        return torch.stack(whiteners)[domain_ids(groups, groups).to(whiteners[0].device)]

    def apply(self, trials: TrialReader, groups: Groups) -> TrialReader:
        """The trials, whitened as they are read."""
        if not groups:
            return trials
        whiteners = torch.stack([self.whiteners[label] for label in groups])
        ids = domain_ids(groups, groups)

        def whiten(x: Tensor, index: Index) -> Tensor:
            w = whiteners[0] if len(groups) == 1 else whiteners[ids[index]]
            return _whitened(w, x, trials.matrices)

        return trials.then(whiten)

    def whitened(self, x: Tensor, label: Hashable, matrices: bool) -> Tensor:
        """Signals or ``matrices`` of one domain, whitened."""
        return _whitened(self.whiteners[label], x, matrices)

    def _with(self, statistics: DomainStatistics, changed: Groups) -> Self:
        whiteners = {label: self._whitener(statistics[label].mean) for label in changed}
        return replace(self, statistics=statistics, whiteners=self.whiteners | whiteners)

    def _whitener(self, mean: Tensor) -> Tensor:
        if not self.shrinkage:
            return linalg.invsqrtm(mean)
        amplitudes = linalg.diagonal(mean).real.sqrt()
        gains = torch.where(amplitudes > 0, 1 / amplitudes, 0)[..., None, :]  # flat stays flat
        return linalg.invsqrtm(shrink(mean * gains * gains.mT, self.shrinkage)) * gains


def _whitened(w: Tensor, x: Tensor, matrices: bool) -> Tensor:
    return linalg.congruence(w.to(x).mH, x) if matrices else w.to(x) @ center(x)
