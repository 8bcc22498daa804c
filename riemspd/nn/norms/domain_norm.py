"""Batch normalisation with statistics for each subject or session."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from riemspd import linalg
from riemspd.linalg import listed
from riemspd.nn.norms.distributed import gather
from riemspd.nn.norms.domain_table import DomainTable, Statistics

Domains = linalg.TensorLike | None

_MIN_TRIALS = 4
_UNNAMED = torch.iinfo(torch.int64).min  # the one domain of domains=None


class DomainBatchNorm(DomainTable):
    """:class:`SPDBatchNorm` with statistics for each domain, and shared weights.

    It takes the same arguments. Input is ``(trials, ..., n, n)``, and ``domains`` holds any
    integer for each trial, or is None for a single domain. The state dict holds every domain seen;
    rows whose ``trials_seen`` is 0 are spare.

    Statistics need four trials. In training, a domain with fewer in the batch uses its running
    statistics, or the whole batch's mean until it has any. In evaluation, an unseen domain is
    normalised by its own trials in that call and nothing is stored; :meth:`adapt` stores them.

    >>> norm = DomainBatchNorm(1, variance=False, affine=False)
    >>> x = torch.tensor([1.0, 4, 1, 4, 100, 400, 100, 400]).view(8, 1, 1)
    >>> norm(x, domains=[7, 7, 7, 7, 9, 9, 9, 9]).flatten()
    tensor([0.5000, 2.0000, 0.5000, 2.0000, 0.5000, 2.0000, 0.5000, 2.0000])
    """

    @linalg.uncompiled
    def forward(self, x: Tensor, domains: Domains = None) -> Tensor:
        with self._checked(x) as x:
            return self._normalize(x, domains, tangent=False)

    @linalg.uncompiled
    def tangent(self, x: Tensor, domains: Domains = None) -> Tensor:
        """``to_vector`` of the output, ``(..., n(n+1)/2)``; cheaper than that without a bias."""
        with self._checked(x) as x:
            return self._normalize(x, domains, tangent=True)

    @torch.no_grad()
    @linalg.full_precision
    def adapt(self, x: Tensor, domains: Domains = None) -> Self:
        """Replace the statistics of these domains by those of all their trials in ``x``."""
        with self._checked(x) as x:
            batch, ids = gather(x.reshape(-1, *x.shape[-2:])), gather(self._ids(x, domains))
            if len(batch):
                present, rows, counts = ids.unique(return_inverse=True, return_counts=True)
                _check_enough(present, counts)
                means = self._means(batch, rows, torch.arange(len(present)))
                variances = _variances(self._deviations(batch, means[rows]), rows, counts, batch)
                self._store(Statistics(present, means, variances, counts))
        return self

    @linalg.full_precision
    def _normalize(self, x: Tensor, domains: Domains, tangent: bool) -> Tensor:
        if x.is_meta:
            return self._without_statistics(x, tangent)
        points, ids = x.reshape(-1, *x.shape[-2:]), self._ids(x, domains)
        if self.training:
            output = self._train(points, ids, tangent)
        else:
            output = self._evaluate(points, ids, domains is not None, tangent)
        return output.reshape(*x.shape[:-2], *output.shape[1:])

    def _train(self, x: Tensor, ids: Tensor, tangent: bool) -> Tensor:
        batch = gather(x)
        if not len(batch):
            return self._without_statistics(x, tangent)
        present, batch_rows, counts = gather(ids).unique(return_inverse=True, return_counts=True)
        rows, stored = torch.searchsorted(present, ids), self._lookup(present)
        known, enough = stored.trials_seen >= _MIN_TRIALS, counts >= _MIN_TRIALS
        if len(batch) == 1 and not known.all():
            self._refuse_one_matrix()
        measured = self._means(batch, batch_rows, torch.arange(len(present)))
        means = torch.where(enough[:, None, None], measured, stored.running_mean)
        if not (known | enough).all():
            pooled = self.manifold.mean(batch, n_iter=self.n_iter)
            means = torch.where((known | enough)[:, None, None], means, pooled)
        mean = _for_each(means, rows)
        deviations = self._deviations(x, mean)
        spread = _variances(deviations, batch_rows, counts, x, across_ranks=True)
        variances = torch.where(known & ~enough, stored.running_var, spread)
        output = self._output(x, mean, deviations, variances[rows], tangent)
        if not linalg.transformed():
            self._update(stored, measured.detach(), spread.detach(), counts)
        return output

    def _evaluate(self, x: Tensor, ids: Tensor, named: bool, tangent: bool) -> Tensor:
        self._check_table()
        seen = zip(listed(self.domains), listed(self.trials_seen), strict=True)
        slots = {domain: slot for slot, (domain, n) in enumerate(seen) if n >= _MIN_TRIALS}
        if not len(x) or not (named or slots):
            return self._without_statistics(x, tangent)
        if slots.keys() >= set(listed(ids)):
            rows = ids.new_tensor([slots[domain] for domain in listed(ids)])
            mean = _for_each(self.running_mean, rows)
            deviations = self._deviations(x, mean)
            return self._output(x, mean, deviations, self.running_var[rows], tangent)
        present, rows, counts = ids.unique(return_inverse=True, return_counts=True)
        stored = self._lookup(present)
        unseen = stored.trials_seen < _MIN_TRIALS
        _check_enough(present[unseen], counts[unseen])
        new = unseen.nonzero()[:, 0]
        mean = _for_each(stored.running_mean.index_put((new,), self._means(x, rows, new)), rows)
        deviations = self._deviations(x, mean)
        variances = torch.where(unseen, _variances(deviations, rows, counts, x), stored.running_var)
        return self._output(x, mean, deviations, variances[rows], tangent)

    def _ids(self, x: Tensor, domains: Domains) -> Tensor:
        """The domain of each matrix of ``x``, flattened."""
        if domains is not None:
            trials = len(x) if x.ndim > 2 else 1
            return _as_ids(domains, trials).to(x.device).repeat_interleave(math.prod(x.shape[1:-2]))
        if ((self.domains != _UNNAMED) & (self.trials_seen > 0)).any():
            raise ValueError(
                "This module holds statistics by domain, but domains is missing. Pass domains=, "
                "one integer for each trial; a new integer stands for a new domain."
            )
        return torch.full((math.prod(x.shape[:-2]),), _UNNAMED, device=x.device)

    def _means(self, batch: Tensor, rows: Tensor, wanted: Tensor) -> Tensor:
        """The mean of ``batch[rows == row]`` for each wanted row."""
        groups = [(rows == row).nonzero()[:, 0] for row in listed(wanted)]
        lengths = [len(group) for group in groups]
        if len(groups) * max(lengths) > 3 * sum(lengths):  # padding would outweigh the data
            return torch.stack([self.manifold.mean(batch[i], n_iter=self.n_iter) for i in groups])
        index = pad_sequence(groups, batch_first=True, padding_value=-1)
        real = index >= 0
        padded = batch[torch.where(real, index, index[:, :1])]
        return self.manifold.mean(padded, real.to(batch.dtype), dim=1, n_iter=self.n_iter)

    def _update(self, old: Statistics, means: Tensor, variances: Tensor, counts: Tensor) -> None:
        seen = old.trials_seen + counts
        fresh = (old.trials_seen == 0)[:, None, None]
        rows = torch.stack([old.domains, counts, seen], 1).tolist()
        rates = means.new_tensor([self._domain_rate(*row) for row in rows])
        start = torch.where(fresh, means, old.running_mean)
        means = self.manifold.geodesic(rates[:, None, None], start, means)
        self._store(Statistics(old.domains, means, old.running_var.lerp(variances, rates), seen))

    def _domain_rate(self, domain: int, count: int, seen: int) -> float:
        """A plain average until there are enough trials; afterwards, few trials count for less."""
        if self.momentum is None:
            return self._rate(count, True, domain)
        if seen - count < _MIN_TRIALS:
            return count / seen
        return self.momentum * min(count / _MIN_TRIALS, 1)


def _as_ids(domains: linalg.TensorLike, trials: int) -> Tensor:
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


def _for_each(means: Tensor, rows: Tensor) -> Tensor:
    """A copy of ``means[rows]``, as one matrix where they are all the same, to factor it once."""
    return means[rows[:1]][0] if len(rows) and (rows == rows[0]).all() else means[rows]


def _check_enough(domains: Tensor, counts: Tensor) -> None:
    for domain, count in zip(listed(domains), listed(counts), strict=True):
        if count < _MIN_TRIALS:
            raise ValueError(
                f"Cannot adapt to domain {None if domain == _UNNAMED else domain} from {count} "
                f"trial(s): at least {_MIN_TRIALS} are needed. Pass its trials together, or store "
                "its statistics first with adapt(x, domains)."
            )


def _variances(
    deviations: Tensor | None,
    rows: Tensor,
    counts: Tensor,
    like: Tensor,
    across_ranks: bool = False,
) -> Tensor:
    """The mean squared deviation of each domain, or ones if dispersion does not matter."""
    if deviations is None:
        return like.new_ones(len(counts))
    squares = deviations.square().sum(-1)
    squares = gather(squares) if across_ranks else squares
    return squares.new_zeros(len(counts)).index_add(0, rows, squares) / counts
