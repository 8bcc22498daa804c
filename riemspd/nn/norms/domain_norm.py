"""Batch normalisation with statistics for each subject or session."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.nn.norms.distributed import gather, gather_with_place, pooling_group
from riemspd.nn.norms.domain_table import DomainTable, Rows
from riemspd.stats.domains import Domain, absorb
from riemspd.stats.groups import Partition, for_members, group_averages, group_means, partition
from riemspd.stats.moments import MIN_TRIALS, RULES, Moments, is_settled, shrink_to_prior
from riemspd.stats.spaces import Frechet

Domains = linalg.TensorLike | None

_UNNAMED = torch.iinfo(torch.int64).min  # the one domain of domains=None


class DomainBatchNorm(DomainTable):
    """:class:`SPDBatchNorm` with statistics for each domain, and shared weights.

    It takes the same arguments. Input is ``(trials, ..., n, n)``, and ``domains`` holds any
    integer for each trial, or is None for a single domain. The state dict holds every domain seen;
    rows whose ``trials_seen`` is 0 are spare.

    In training, a domain with fewer than four trials in the batch uses its running statistics, or
    the whole batch's mean until it has any. In evaluation, an unseen domain is normalised by its
    own trials in that call and nothing is stored; :meth:`adapt` stores them. Either way, the
    statistics of fewer than 32 trials are drawn towards those of the training domains.

    >>> norm = DomainBatchNorm(1, variance=False, affine=False)
    >>> x = torch.tensor([1.0, 4, 1, 4, 100, 400, 100, 400]).view(8, 1, 1)
    >>> norm(x, domains=[7, 7, 7, 7, 9, 9, 9, 9]).flatten()
    tensor([0.5000, 2.0000, 0.5000, 2.0000, 0.5000, 2.0000, 0.5000, 2.0000])
    """

    rules, tolerance = RULES, Frechet.tolerance
    tuned_constants = ("rules", "tolerance")  # riemspd.save keeps them with the layer

    def forward(self, x: Tensor, domains: Domains = None) -> Tensor:
        return self._on_points(self._normalize, x, domains, False)

    def tangent(self, x: Tensor, domains: Domains = None) -> Tensor:
        """``to_vector`` of the output, ``(..., n(n+1)/2)``; cheaper than that without a bias."""
        return self._on_points(self._normalize, x, domains, True)

    @torch.no_grad()
    def adapt(self, x: Tensor, domains: Domains = None, memory: int | None = None) -> Self:
        """Add unlabelled trials, even one, to their domains' statistics, at a constant cost.

        The running statistics of a training domain only make up what its first trials lack of 32.

        Args:
            x, domains: as for ``forward``.
            memory: forget older trials, so that about this many count.
        """
        self._on_points(self._adapt, x, domains, memory)
        return self

    @checks.checked
    @torch.no_grad()
    def reset_domain(self, domain: int) -> Self:
        """Give a domain the statistics of a typical training domain, until it is adapted to."""
        rows, prior = self._find(self.domains.new_tensor([domain])), self._prior()
        # No trial is behind these statistics, which a negative count tells apart from a spare row.
        self._store_adapted(rows, Domain(prior._replace(count=-1), prior), 1)
        return self

    @torch.no_grad()
    def move_domain(self, domain: int, before: Tensor, after: Tensor) -> Self:
        """Keep a domain's mean valid after a change took inputs from ``before`` to ``after``."""
        rows = self._find(self.domains.new_tensor([domain]))
        if rows.found:
            slot = int(rows.slots)
            table = self.adapted_mean if self.trials_adapted[slot] > 0 else self.running_mean
            points = (x.flatten(0, -3).to(table) for x in (before, after))
            checks.write(table[slot], self._space.moved(table[slot], *points))
        return self

    @torch.no_grad()
    def measure(self, x: Tensor, domains: Domains = None) -> Self:
        """Replace these domains' statistics by those of all their trials in x, as in training."""
        self._on_points(self._measure, x, domains)
        return self

    def _normalize(self, x: Tensor, domains: Domains, tangent: bool) -> Tensor:
        points, ids = self._flatten(x, domains)
        if not self.training:
            self._check_table()
            if (slot := self._shared_slot(ids)) is not None:
                # A copy, since a later batch may update the buffer before this backward pass.
                mean = self.running_mean[slot].clone()
                return self._with_stored(x, mean, self.running_var[slot], tangent)
        pooled, place = self.training and pooling_group() is not None, slice(None)
        if pooled:
            (points, place), ids = gather_with_place(points), gather(ids.to(x.device))
        if not points.shape[0]:
            return self._with_stored(x, self.running_mean[0], self.running_var[0], tangent)
        limit = 1 if domains is None else points.shape[0] // math.prod(x.shape[1:-2])
        found = partition(ids, None if pooled or _readable(ids) else limit)
        groups = Partition(*(part.to(x.device, non_blocking=not x.is_cpu) for part in found))
        if self.training:
            output = self._train(points, groups, tangent)[place]
        else:
            output = self._evaluate(points, groups, domains is not None, tangent)
        return output.reshape(*x.shape[:-2], *output.shape[1:])

    def _train(self, x: Tensor, groups: Partition, tangent: bool) -> Tensor:
        rows, counts = self._find(groups.labels), groups.counts
        old = Moments(*self._stored(rows))
        enough, means = counts >= MIN_TRIALS, self._means(x, groups)
        measured, known = means, self._known(rows)
        if checks.maybe(~enough):
            means = torch.where(enough[:, None, None], means, old.mean)
            lacking = ~(known | enough) & (counts > 0)
            if x.shape[0] == 1:
                self._refuse_one_matrix(lacking)
            if checks.maybe(lacking):
                pooled = self.manifold.mean(x, n_iter=self.n_iter)
                means = torch.where(lacking[:, None, None], pooled, means)
        mean = self._for_each(means, groups)
        deviations = self._deviations(x, mean)
        spread = _variances(deviations, groups, x)
        variances = torch.where(known & ~enough, old.variance, spread)
        output = self._output(x, mean, deviations, variances[groups.index], tangent)
        if not linalg.transformed():
            self._update(rows, old, Moments(measured.detach(), spread.detach(), counts))
        return output

    def _update(self, rows: Rows, old: Moments, new: Moments) -> None:
        seen, counts = old.count + new.count, new.count.to(new.variance)
        if self.momentum is None:
            pairs = zip(new.count.tolist(), rows.domains.tolist(), strict=True)
            rates = counts.new_tensor([self._replay_rate(*pair) for pair in pairs])
        else:  # a plain average until there are enough trials; then few trials count for less
            later = self.momentum * (counts / MIN_TRIALS).clamp(max=1)
            rates = torch.where(old.count < MIN_TRIALS, counts / seen.clamp(min=1), later)
        mean = self._moved(old.mean, new.mean, rates.masked_fill(old.count == 0, 1))
        moments = Moments(mean, old.variance.lerp(new.variance, rates), seen)
        self._store_trained(rows, new.count > 0, moments)

    def _store_trained(self, rows: Rows, wanted: Tensor, moments: Moments) -> None:
        mean, variance, count = moments
        columns = {"running_mean": mean, "running_var": variance, "trials_seen": count}
        if checks.maybe(self.trials_adapted != 0):
            columns["trials_adapted"] = torch.zeros_like(count)
        self._store(rows, wanted, **columns)

    def _evaluate(self, x: Tensor, groups: Partition, named: bool, tangent: bool) -> Tensor:
        rows = self._find(groups.labels)
        means, variances, _ = self._stored(rows)
        unseen = ~self._known(rows) & (groups.counts > 0)
        if checks.maybe(unseen) and not named:
            x = self._centred_alone(x, unseen)
            means = torch.where(unseen, self.manifold.origin_like(means), means)
            variances = variances.masked_fill(unseen, 1)
        elif checks.maybe(unseen):
            self._refuse_few(groups, unseen & ~self._trained().any())
            own = self._shrunk(self._moments(x, groups))
            means = torch.where(unseen[:, None, None], own.mean, means)
            variances = torch.where(unseen, own.variance, variances)
        return self._with_stored(x, self._for_each(means, groups), variances[groups.index], tangent)

    def _measure(self, x: Tensor, domains: Domains) -> None:
        points, ids = (gather(part.to(x.device)) for part in self._flatten(x, domains))
        if len(points):
            groups = partition(ids)
            self._refuse_few(groups, groups.counts > 0)
            self._store_trained(
                self._find(groups.labels), groups.counts > 0, self._moments(points, groups)
            )

    def _adapt(self, x: Tensor, domains: Domains, memory: int | None) -> None:
        self._check_table()
        points, ids = (gather(part.to(x.device)) for part in self._flatten(x, domains))
        per_trial = math.prod(x.shape[1:-2])
        memory = memory and memory * per_trial
        for domain in ids.unique().split(1) if len(ids) else ():
            rows, trials = self._find(domain), points[ids == domain]
            slot, found = int(rows.slots), bool(rows.found)
            adapted, seen = (int(n[slot]) * found for n in (self.trials_adapted, self.trials_seen))
            old = None
            if adapted > 0:
                old = Moments(self.adapted_mean[slot], self.adapted_var.real[slot], adapted)
            elif seen and not adapted and len(trials) < self.rules.settled:
                count = self.rules.settled - len(trials)
                old = Moments(self.running_mean[slot], self.running_var.real[slot], count)
            count = len(trials) + (old.count if old else 0)
            if count < MIN_TRIALS:
                few = Partition(domain, ids, domain.new_tensor([count]))
                self._refuse_few(few, ~self._trained().any())
            prior = self._prior() if count < self.rules.settled and self._trained().any() else None
            updated = absorb(self._space, self._as_domain(old), trials, memory, prior, self.rules)
            self._store_adapted(rows, updated, count + (0 if adapted < 0 else seen - adapted))

    def _as_domain(self, old: Moments | None) -> Domain | None:
        """The table keeps no single trials, so a settled mean stands for the recent ones."""
        if old is None:
            return None
        recent = self._space.sizes(old.mean[None]).repeat(self.rules.settled, 0)
        return Domain(old, old, recent if old.count + 1 >= self.rules.settled else None)

    def _store_adapted(self, rows: Rows, domain: Domain, seen: int) -> None:
        (mean, variance, count), used = domain.own, domain.used
        self._store(
            rows,
            torch.ones_like(rows.found),
            running_mean=used.mean[None],
            running_var=used.variance[None] if self.variance else torch.ones_like(variance[None]),
            trials_seen=rows.domains.new_tensor([seen]),
            adapted_mean=mean[None],
            adapted_var=variance[None],
            trials_adapted=rows.domains.new_tensor([count]),
        )

    def _flatten(self, x: Tensor, domains: Domains) -> tuple[Tensor, Tensor]:
        """The matrices of ``x`` in a row, and the domain of each."""
        points = x if x.ndim == 3 else x.reshape(-1, *x.shape[-2:])
        if domains is not None:
            ids = _as_ids(domains, x.shape[0] if x.ndim > 2 else 1)
            if x.ndim > 3:
                ids = ids[:, None].expand(-1, math.prod(x.shape[1:-2])).flatten()
            return points, ids
        checks.refuse(
            (self.domains != _UNNAMED) & (self.trials_seen > 0),
            "This module holds statistics by domain, but domains is missing. Pass domains=, one "
            "integer for each trial; a new integer stands for a new domain.",
        )
        return points, torch.full(points.shape[:1], _UNNAMED, device=x.device)

    def _shared_slot(self, ids: Tensor) -> int | None:
        """The row of the one known domain of all these trials, if a free look finds one."""
        if not (checks.can_look(ids) and checks.can_look(self.domains) and len(ids)):
            return None
        labels, seen = ids.numpy(), self.trials_seen.numpy()
        matches = (self.domains.numpy() == labels[0]) & (seen >= MIN_TRIALS)
        slot = int(matches.argmax())
        return slot if matches[slot] and (labels == labels[0]).all() else None

    def _known(self, rows: Rows) -> Tensor:
        """Which of these domains have statistics to use."""
        usable = (self.trials_seen >= MIN_TRIALS) | (self.trials_adapted != 0)
        return usable[rows.slots] & rows.found

    def _trained(self) -> Tensor:
        """Which rows hold training domains."""
        return self.trials_seen - self.trials_adapted >= MIN_TRIALS

    def _means(self, x: Tensor, groups: Partition) -> Tensor:
        return group_means(self.manifold, x, groups.index, groups.labels.shape[0], self.n_iter)

    def _for_each(self, means: Tensor, groups: Partition) -> Tensor:
        """Each matrix's mean, or the one that they share."""
        if means.shape[0] == 1:
            return means[0]
        return for_members(self.manifold.metric, means, groups.index, roots=True)

    def _moments(self, x: Tensor, groups: Partition) -> Moments:
        means = self._means(x, groups)
        deviations = self._deviations(x, self._for_each(means, groups))
        return Moments(means, _variances(deviations, groups, x), groups.counts)

    @property
    def _space(self) -> Frechet:
        return Frechet(self.tolerance, self.variance, self.manifold, self.n_iter)

    def _prior(self) -> Moments:
        """The moments of a typical training domain."""
        means, variances, trained = self.running_mean, self.running_var.real, self._trained()
        if _readable(trained) and trained.any():
            means, variances, trained = means[trained], variances[trained], trained[trained]
        shares = (trained | ~trained.any()).to(variances)
        mean = self._space.mean(means, shares)
        return Moments(mean, (variances * shares).sum() / shares.sum(), None)

    def _shrunk(self, own: Moments) -> Moments:
        """``own``, drawn towards the training domains if there are any."""
        trained = self._trained()
        if is_settled(own.count, self.rules) or not checks.maybe(trained):
            return own
        count = torch.where(trained.any(), own.count, self.rules.settled).clamp(min=1)
        return shrink_to_prior(self._space, own._replace(count=count), self._prior(), self.rules)

    @staticmethod
    def _refuse_few(groups: Partition, concerned: Tensor) -> None:
        failed = concerned & (groups.counts < MIN_TRIALS)
        remedy = (
            f"at least {MIN_TRIALS} are needed, unless there are training domains to borrow from."
        )

        def explain() -> ValueError:
            domain, count = int(groups.labels[failed][0]), int(groups.counts[failed][0])
            name = None if domain == _UNNAMED else domain
            return ValueError(f"Cannot measure domain {name} from {count} trial(s): {remedy}")

        checks.refuse(failed, f"A domain has too few trials: {remedy}", explain)


def _as_ids(domains: linalg.TensorLike, trials: int) -> Tensor:
    if torch.compiler.is_compiling():
        domains = torch.as_tensor(domains)
    ids = domains if isinstance(domains, Tensor) else np.asarray(domains)
    if ids.shape != (trials,):
        raise ValueError(
            f"Expected domains shaped ({trials},), one for each trial, got {tuple(ids.shape)}."
        )
    whole = not ids.is_floating_point() if isinstance(ids, Tensor) else ids.dtype.kind in "biu"
    if trials and not whole:
        raise TypeError(
            f"domains must be integers, got {ids.dtype}. Give each subject or session a number."
        )
    return ids.long() if isinstance(ids, Tensor) else torch.from_numpy(ids.astype(np.int64))


def _readable(values: Tensor) -> bool:
    """As ``checks.can_look``, for labels, which no ``torch.func`` transform touches."""
    return checks.on_host(values) and checks.can_wait(values)


def _variances(deviations: Tensor | None, groups: Partition, like: Tensor) -> Tensor:
    """The mean squared deviation of each domain, or ones if dispersion does not matter."""
    if deviations is None:
        return like.real.new_ones(groups.labels.shape)
    return group_averages(deviations.square().sum(-1), groups.index, groups.labels.shape[0])
