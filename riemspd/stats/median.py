"""The geometric median: the point with the least weighted sum of distances."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.stats.descent import Slope
from riemspd.stats.mean import centre_of


class Space(Protocol):
    """The part of a metric that the median needs."""

    def start(self, x: Tensor, weights: Tensor) -> Tensor: ...

    def steps_to(self, centre: Tensor, x: Tensor) -> Tensor: ...

    def advance(self, centre: Tensor, step: Tensor) -> Tensor: ...

    def project(self, x: Tensor) -> Tensor: ...

    def size(self, x: Tensor) -> Tensor | float: ...


class Euclidean(linalg.Describable):
    """Matrices under the Frobenius norm, as in the chart of a flat metric."""

    def start(self, x: Tensor, weights: Tensor) -> Tensor:
        return linalg.weighted_sum(x, weights)

    def steps_to(self, centre: Tensor, x: Tensor) -> Tensor:
        return x - centre[..., None, :, :]

    def advance(self, centre: Tensor, step: Tensor) -> Tensor:
        return centre + step

    def project(self, x: Tensor) -> Tensor:
        return x

    def size(self, x: Tensor) -> Tensor:
        return _length(x.detach()) / 16  # differences carry no more than the rounding of x


def geometric_median(space: Space, x: Tensor, weights: Tensor) -> Tensor:
    """The median of ``(..., K, n, p)`` under weights ``(..., K)`` that sum to 1."""
    return centre_of(_Weiszfeld(space), x, weights)


def _length(c: Tensor) -> Tensor:
    return linalg.frobenius(c)[..., None, None]


@dataclass
class _Weiszfeld(linalg.Describable):
    """Weiszfeld's step, which bounds each distance but the shortest by a parabola.

    Keeping that one exact lets the step end on a point of the data, or leave one.
    """

    space: Space

    def start(self, x: Tensor, weights: Tensor) -> Tensor:
        return self.space.start(x, weights)

    def advance(self, centre: Tensor, step: Tensor) -> Tensor:
        return self.space.project(self.space.advance(centre, step))  # a bold step may overshoot

    def downhill(self, centre: Tensor, x: Tensor, weights: Tensor) -> Slope:
        towards, size = self.space.steps_to(centre, x), self.space.size(centre)
        distances = linalg.frobenius(towards)
        is_nearest = _beside_the_nearest(towards.detach(), distances.detach(), weights, size)

        held = weights * is_nearest
        resistance = held.sum(-1, keepdim=True)
        nearest = linalg.weighted_sum(towards, held / resistance)
        ignored = is_nearest | (distances == 0)
        stiffness = weights * ~ignored / torch.where(ignored, 1, distances)
        total = stiffness.sum(-1)[..., None, None]
        reach = (total > 0) / torch.where(total > 0, total, 1)

        # The other points move the estimate off the nearest only by what exceeds its weight.
        force = linalg.weighted_sum(towards, stiffness) - total * nearest
        share = 1 - resistance[..., None] / _length(force).maximum(resistance[..., None])
        direction = nearest + share * reach * force

        tiny, reach = torch.finfo(distances.dtype).tiny, reach.detach()
        longest = (reach / _length(direction.detach()).clamp(min=tiny)).clamp(1, 2.0**20)
        cost = (weights * distances).detach().sum(-1)[..., None, None]
        safe = 0.5 + 0.5 * (share == 0).to(reach)  # a whole step ends on a point of the data
        return Slope(direction, (size + reach / 16).clamp(min=tiny), safe, longest, cost)


def _beside_the_nearest(
    towards: Tensor, distances: Tensor, weights: Tensor, size: Tensor | float
) -> Tensor:
    """Which points are, up to rounding, the nearest one that has any weight, ``(..., K)``."""
    position = torch.where(weights > 0, distances, torch.inf).argmin(-1, keepdim=True)
    nearest = towards.take_along_dim(position[..., None, None], -3)
    noise = 32 * torch.finfo(distances.dtype).eps * (size + _length(nearest[..., 0, :, :]))
    return ~(linalg.frobenius(towards - nearest) > noise[..., 0])
