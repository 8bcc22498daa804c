"""Functions of one variable, with the divided differences that differentiate them on matrices."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from riemspd import _torch, checks
from riemspd.backends.entries import log_slopes
from riemspd.backends.tolerances import safe_floor
from riemspd.linalg.calculus.graphs import Describable
from riemspd.linalg.tensors import extent

# Within this share of its natural scale, a Taylor series of this many terms is exact in float64.
_NEAR, _TERMS = 1 / 8, 14


class Scalar(Describable, ABC):
    """A function to apply to eigenvalues, which lie along the last dimension."""

    positive = False  # whether it needs a positive definite matrix
    uniform = True  # whether it is the same function for every matrix of a batch

    @abstractmethod
    def __call__(self, values: Tensor) -> Tensor:
        """f(λ)."""

    @abstractmethod
    def slopes(self, a: Tensor, b: Tensor) -> Tensor:
        """(f(a) - f(b)) / (a - b) without cancellation, and f'(a) where they are equal."""

    @abstractmethod
    def taylor(self, centre: Tensor, order: int) -> Tensor:
        """The Taylor coefficient of an order from 2 up, in units of ``reach``."""

    def bound(self) -> float | None:
        """What the finite values must exceed, or None if they cannot overflow or underflow."""
        return None

    def reach(self, centre: Tensor) -> Tensor:
        """The distance over which the function bends."""
        return centre if self.positive else torch.ones_like(centre)

    def smooth(self, low: Tensor, high: Tensor) -> Tensor:
        """Whether a short Taylor series covers the interval."""
        return high - low <= _NEAR * self.reach(low)

    def on(self, values: Tensor) -> "Scalar":
        """The function that these matrices' eigenvalues meet."""
        return self

    def differences(self, points: Tensor) -> Tensor:
        """The divided difference over the first dimension of ``points``, which is ascending."""
        order = len(points) - 1
        if order == 1:
            return self.slopes(points[0], points[1])
        low, high = points[0], points[-1]
        quotient = (self.differences(points[1:]) - self.differences(points[:-1])) / (high - low)
        smooth = self.smooth(low, high)
        if _torch.transformed() or not (self.uniform and checks.can_look(points)):
            return torch.where(smooth, self._series(points), quotient)
        return quotient.index_put_((smooth,), self._series(points[:, smooth]))

    def _series(self, points: Tensor) -> Tensor:
        """Term m holds the sum of all products of m offsets from the centre."""
        order, centre = len(points) - 1, (points[0] + points[-1]) / 2
        reach = self.reach(centre)
        offsets, sums = (points - centre) / reach, [torch.ones_like(centre)] * len(points)
        series = self.taylor(centre, order)
        for m in range(1, _TERMS):
            for i in range(len(points)):
                sums[i] = offsets[i] * sums[i] + (sums[i - 1] if i else 0)
            series = series + self.taylor(centre, order + m) * sums[-1]
        return series / reach**order


class Log(Scalar):
    positive = True

    def __call__(self, values: Tensor) -> Tensor:
        return values.log()

    def slopes(self, a: Tensor, b: Tensor) -> Tensor:
        return log_slopes(a, b)

    def taylor(self, centre: Tensor, order: int) -> Tensor:
        return torch.full_like(centre, (-1) ** (order + 1) / order)


class Exp(Scalar):
    def __call__(self, values: Tensor) -> Tensor:
        return values.exp()

    def slopes(self, a: Tensor, b: Tensor) -> Tensor:
        gap = (a - b).abs_().neg_()
        return gap.expm1().div_(gap).nan_to_num_(nan=1.0).mul_(torch.maximum(a.exp(), b.exp()))

    def taylor(self, centre: Tensor, order: int) -> Tensor:
        return centre.exp() / float(math.factorial(order))

    def bound(self) -> float | None:
        return -math.inf


@dataclass
class Power(Scalar):
    exponent: float
    positive = True

    def __call__(self, values: Tensor) -> Tensor:
        if values.dtype == torch.float64 or self.exponent * 2 % 1 == 0:
            return values**self.exponent
        # Rounding the exponent to float32 would cost as many eps as the logarithm is large.
        rounded = round(self.exponent * 2**12) / 2**12
        return values**rounded * values ** (self.exponent - rounded)

    def slopes(self, a: Tensor, b: Tensor) -> Tensor:
        if self.exponent == 0.5:
            return (a.sqrt() + b.sqrt()).reciprocal_()
        # Factor out the larger power, so that nothing overflows before the result does.
        low, high = torch.minimum(a, b), torch.maximum(a, b)
        other, base = (low, high) if self.exponent > 0 else (high, low)
        ratio = other.div_(base)
        quotient = ratio.log().mul_(self.exponent).expm1_().div_(ratio.sub_(1))
        return quotient.nan_to_num_(nan=self.exponent).mul_(torch.maximum(self(a), self(b))) / base

    def taylor(self, centre: Tensor, order: int) -> Tensor:
        return math.prod((self.exponent - i) / (i + 1) for i in range(order)) * self(centre)

    def smooth(self, low: Tensor, high: Tensor) -> Tensor:
        return (high - low) * max(1, abs(self.exponent)) <= _NEAR * low

    def bound(self) -> float | None:
        return None if 0 <= self.exponent <= 1 else 0


@dataclass
class Floored(Scalar):
    """f(max(λ, floor)), or max(λ, floor) itself without an ``inner`` function f."""

    floor: Tensor | float
    inner: Scalar | None = None
    uniform = False

    def on(self, values: Tensor) -> Scalar:
        if isinstance(self.floor, Tensor):
            return self
        # A floor lost in the rounding of the largest eigenvalue would not keep a matrix definite.
        share = safe_floor(values.shape[-1], torch.finfo(values.dtype).eps)
        low, high = extent(values)
        if self.inner is not None and low > max(self.floor, share * high):
            return self.inner
        floor = (share * values.abs().amax(-1, keepdim=True)).clamp(min=self.floor)
        if self.inner is not None and not checks.maybe(~(values > floor)):
            return self.inner
        return Floored(floor[..., 0], self.inner)

    def bound(self) -> float | None:
        return None if self.inner is None or self.floor > 0 else -math.inf

    def _floor_like(self, values: Tensor) -> Tensor:
        if not isinstance(self.floor, Tensor):
            return values.new_full((), self.floor)
        floor = self.floor.to(values)
        return floor.reshape(*floor.shape, *[1] * (values.ndim - floor.ndim))

    def _raised(self, values: Tensor) -> Tensor:
        return torch.maximum(values, self._floor_like(values))

    def __call__(self, values: Tensor) -> Tensor:
        return self._raised(values) if self.inner is None else self.inner(self._raised(values))

    def slopes(self, a: Tensor, b: Tensor) -> Tensor:
        high_a, high_b = self._raised(a), self._raised(b)
        # With both above the floor this is exactly 1, with both below 0, and NaN for a tie.
        share = (high_a - high_b).div_(a - b).nan_to_num_(nan=1.0)
        share = share.mul_(torch.maximum((high_a == a).to(a), (high_b == b).to(b)))
        return share if self.inner is None else share.mul_(self.inner.slopes(high_a, high_b))

    def taylor(self, centre: Tensor, order: int) -> Tensor:
        if self.inner is None:
            return torch.zeros_like(centre)
        raised = self._raised(centre)
        return self.inner.taylor(raised, order) * (raised == centre)

    def reach(self, centre: Tensor) -> Tensor:
        return self._raised(centre)

    def smooth(self, low: Tensor, high: Tensor) -> Tensor:
        floor = self._floor_like(low)
        return (high < floor) | ((low >= floor) & super().smooth(low, high))
