"""Euclidean alignment: each domain's signals, whitened by their mean covariance."""

from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.domains import Groups, domain_ids
from riemspd.estimators.inputs import Index, Trials
from riemspd.estimators.signals import deviations
from riemspd.estimators.steps import in_double
from riemspd.signal import covariance, shrink
from riemspd.signal.series import center
from riemspd.stats.domains import SETTLED, prior_trials

_SHRINKAGE = 0.02  # keeps whitening from raising the noise of the weakest components
_LOUD = 5  # times the median power: an artefact, rather than the effect of a class


class _Domain(NamedTuple):
    mean: Tensor  # of its own covariances, ([bands,] C, C)
    weight: int  # how many trials that mean counts for
    seen: int  # counts the forgotten trials too
    whitener: Tensor


class Whitening(NamedTuple):
    """Brings each domain's mean covariance near the identity, band by band.

    The result does not depend on any channel's gain. Methods return a new object.
    """

    domains: dict[Hashable, _Domain]
    prior: Tensor | None = None  # the mean of the training domains

    @classmethod
    def fit(cls, trials: Trials, groups: Groups) -> "Whitening":
        """Measure the training domains."""
        domains = cls({}).updated(trials, groups).domains
        means = [domain.mean for domain in domains.values()]
        return cls(domains, _capped_mean(torch.stack(means)) if means else None)

    @property
    def whiteners(self) -> dict[Hashable, Tensor]:
        """For each domain, the matrix W that turns signals x into Wx."""
        return {label: domain.whitener for label, domain in self.domains.items()}

    def updated(self, trials: Trials, groups: Groups, memory: int | None = None) -> "Whitening":
        """With these trials added to their domains, of which about ``memory`` trials count."""
        domains = dict(self.domains)
        for label, mean in _means(trials, groups, self).items():
            count = seen = len(groups[label])
            if old := domains.get(label):
                kept = old.weight if memory is None else min(old.weight, max(memory - count, 0))
                mean = old.mean.lerp(mean, count / (kept + count))
                count, seen = kept + count, old.seen + seen
            domains[label] = _Domain(mean, count, seen, _whitener(self._leaning(mean, seen), label))
        return self._replace(domains=domains)

    def including(self, trials: Trials, groups: Groups) -> "Whitening":
        """With the domains that are not stored yet, measured on these trials."""
        return self.updated(
            trials, {d: rows for d, rows in groups.items() if d not in self.domains}
        )

    def apply(self, trials: Trials, groups: Groups) -> Trials:
        """The trials, whitened as they are read. Without domains, they stay as they are."""
        if not groups:
            return trials
        whiteners = torch.stack([self.domains[label].whitener for label in groups])
        ids = domain_ids(groups, groups)

        def whiten(x: Tensor, index: Index) -> Tensor:
            w = (whiteners[0] if len(groups) == 1 else whiteners[ids[index]]).to(x)
            return linalg.congruence(w.mH, x) if trials.matrices else w @ center(x)

        return trials.then(whiten)

    def _leaning(self, mean: Tensor, seen: int) -> Tensor:
        """The mean of few trials, blended with the training domains' at its own power."""
        if self.prior is None or seen >= SETTLED:
            return mean
        power = _power(_variances(mean), _variances(self.prior))[..., None, None]
        prior = self.prior * torch.where(power > 0, power, 1)
        return prior.lerp(mean, seen / (seen + prior_trials(seen)))


def _means(trials: Trials, groups: Groups, stored: Whitening) -> dict[Hashable, Tensor]:
    """Each domain's mean covariance, in which artefacts count only as loud trials."""
    if not groups:
        return {}

    def covariances(x: Tensor) -> Tensor:
        return in_double(x) if trials.matrices else covariance(in_double(x))

    def variances(x: Tensor) -> Tensor:
        return _variances(covariances(x)) if trials.matrices else deviations(in_double(x)) ** 2

    powers = trials.map(variances)
    weights, ids = torch.zeros_like(powers[..., 0]), torch.full((len(trials),), -1)
    for place, (label, rows) in enumerate(groups.items()):
        old = stored.domains.get(label)
        settled = old is not None and old.seen >= SETTLED > len(rows)
        usual = _variances(old.mean) if old and settled else None
        weights[rows], ids[rows] = _caps(powers[rows], usual) / len(rows), place
    totals = None
    for chunk, x in trials.chunks():
        if (wanted := ids[chunk] >= 0).any():
            terms = covariances(x[wanted]) * weights[chunk][wanted][..., None, None]
            totals = terms.new_zeros(len(groups), *terms.shape[1:]) if totals is None else totals
            totals.index_add_(0, ids[chunk][wanted], terms)
    return dict(zip(groups, totals, strict=True))  # type: ignore[arg-type]


def _variances(matrices: Tensor) -> Tensor:
    return linalg.diagonal(matrices).real


def _power(variances: Tensor, usual: Tensor) -> Tensor:
    """The mean over the live channels of their variance over their ``usual`` one."""
    return (variances / usual).where(usual > 0, torch.nan).nanmean(-1).nan_to_num()


def _caps(variances: Tensor, usual: Tensor | None = None) -> Tensor:
    """Factors that bring trials down to ``_LOUD`` times the usual power, by default the median."""
    if usual is not None:
        return (_LOUD / _power(variances, usual)).clamp(max=1)
    power = _power(variances, variances.median(0).values)
    typical = power.where(power > 0, torch.nan).nanmedian(0).values
    return (_LOUD * typical / power).nan_to_num(1).clamp(max=1)


def _capped_mean(matrices: Tensor) -> Tensor:
    return (matrices * _caps(_variances(matrices))[..., None, None]).mean(0)


def _whitener(mean: Tensor, label: Hashable) -> Tensor:
    """Standardise each channel, then whiten. A flat channel stays zero."""
    amplitudes = _variances(mean).sqrt()
    if not amplitudes.any(-1).all():
        raise ValueError(f"Every trial of domain {label!r} is flat. Drop that domain.")
    gains = torch.where(amplitudes > 0, 1 / amplitudes, 0)[..., None, :]
    return linalg.invsqrtm(shrink(mean * gains * gains.mT, _SHRINKAGE)) * gains
