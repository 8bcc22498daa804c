"""The means of many groups at once, in time linear in the number of points.

No shape depends on the groups' sizes, so their labels may stay on the device.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.stats.descent import Curvature, Linear, Slope
from riemspd.stats.mean import approach, centre_of


class Partition(NamedTuple):
    """Each group's label and size, in the order of the labels, and each item's group."""

    labels: Tensor
    index: Tensor  # type: ignore[assignment]
    counts: Tensor


def partition(labels: Tensor, limit: int | None = None) -> Partition:
    """Group items by their integer labels.

    With a ``limit`` on the number of groups, no value is read and the last ones may be empty.
    """
    if limit is None:
        return Partition(*labels.unique(return_inverse=True, return_counts=True))
    ordered, order = labels.sort()
    ranks = (ordered.diff(prepend=ordered[:1]) != 0).cumsum(0)
    index, blank = torch.zeros_like(ranks).scatter(0, order, ranks), labels.new_zeros(limit)
    counts = blank.index_add(0, index, torch.ones_like(index))
    return Partition(blank.scatter(0, index, labels), index, counts)


def group_averages(values: Tensor, index: Tensor, n_groups: int) -> Tensor:
    """The arithmetic mean of ``values[index == g]`` for each g; 0 for an empty group."""
    if n_groups == 1:
        return values.mean(0, keepdim=True)
    counts = index.new_zeros(n_groups).index_add(0, index, torch.ones_like(index))
    totals = values.new_zeros(n_groups, *values.shape[1:]).index_add(0, index, values)
    return totals / counts.clamp(min=1).reshape(-1, *[1] * (values.ndim - 1))


def group_means(
    manifold: Any, x: Tensor, index: Tensor, n_groups: int, n_iter: int | None = None
) -> Tensor:
    """The Fréchet mean of ``x[index == g]`` for each g: ``(N, n, p)`` to ``(n_groups, n, p)``.

    An empty group gets the first point. ``n_iter`` is as for ``manifold.mean``.

    >>> from riemspd import SPD
    >>> x = torch.tensor([1.0, 9.0, 4.0]).view(3, 1, 1)
    >>> group_means(SPD(), x, torch.tensor([0, 1, 0]), 2).flatten()
    tensor([2.0000, 9.0000])
    """
    if n_groups == 1:
        return manifold.mean(x, n_iter=n_iter)[None]
    # A graph's node cannot hold a number that varies with the batch.
    metric = manifold.metric
    groups = _Groups(metric, None if torch.compiler.is_compiling() else n_groups)
    if hasattr(metric, "chart"):
        return metric.inverse(groups.blend(metric.chart(x), index)[:n_groups])
    if n_iter is None:
        return centre_of(groups, x, index)[:n_groups]
    return approach(groups, groups.start(x, index), x, index, n_iter)[:n_groups]


def for_members(metric: Any, means: Tensor, index: Tensor, roots: bool = False) -> Tensor:
    """``means[index]``, with each mean factored once, and with ``roots`` also decomposed."""
    means = linalg.factored(means)
    if metric.unitless and metric.symmetric:  # others are rescaled before use, or need no factors
        linalg.inverse_cholesky(linalg.detached(means))
        if roots:
            linalg.decompose_definite(linalg.detached(means))
    return linalg.rearranged(means, lambda t: t[index])


@dataclass
class _Groups(linalg.Describable):
    """A metric's descent, with each point's group where the points' weights would be.

    Each point gives a slope at its own group's estimate as if alone, and these are averaged.
    """

    metric: Any
    count: int | None  # None for as many groups as points

    def _count(self, index: Tensor) -> int:
        return index.shape[0] if self.count is None else self.count

    def blend(self, x: Tensor, index: Tensor) -> Tensor:
        count = self._count(index)
        filled = index.new_zeros(count, dtype=torch.bool).index_fill(0, index, True)
        return torch.where(filled[:, None, None], group_averages(x, index, count), x[:1])

    def start(self, x: Tensor, index: Tensor) -> Tensor:
        return self.metric.average(self.blend(x, index)[:, None], x.real.new_ones(1))

    def downhill(self, centre: Tensor, x: Tensor, index: Tensor) -> Slope:
        def averaged(values: Tensor) -> Tensor:
            return group_averages(values, index, self._count(index))

        def for_groups(linear: Linear) -> Linear:
            return lambda c: averaged(linear(c[index]))

        own = for_members(self.metric, centre, index)
        points = linalg.rearranged(x, lambda t: t[:, None])
        slope = self.metric.downhill(own, points, x.real.new_ones(x.shape[0], 1))
        safe, exact = slope.safe, slope.curvature
        if isinstance(safe, Tensor):  # its reciprocal bounds the Hessian, which is an average
            safe = averaged(safe.reciprocal()).clamp(min=1).reciprocal()
        return Slope(
            averaged(slope.direction),
            self.metric.size(centre),
            safe,
            curvature=None
            if exact is None
            else lambda full: Curvature(*map(for_groups, exact(full))),
        )

    def advance(self, centre: Tensor, step: Tensor) -> Tensor:
        return self.metric.advance(centre, step)
