"""Batch statistics of ordinary features, which agree across distributed ranks."""

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import checks, linalg
from riemspd.nn.inputs import cast_like
from riemspd.nn.module import ManifoldModule
from riemspd.nn.norms.distributed import gather
from riemspd.nn.norms.running import RunningStatistics

_EPSILON = 1e-5


class RunningMoments(RunningStatistics):
    """The mean and variance of each feature: the batch's in training, running ones otherwise.

    The running ones start from the first batch, so a short training already evaluates well.
    """

    mean: Tensor
    variance: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        shape: int | tuple[int, ...],
        momentum: float = 0.1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(momentum)
        self.register_buffer("mean", torch.empty(shape, device=device, dtype=dtype))
        self.register_buffer("variance", torch.empty(shape, device=device, dtype=dtype))
        self.register_buffer("num_batches_tracked", self.mean.new_empty((), dtype=torch.int64))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.mean.zero_()
        self.variance.fill_(1)
        self.num_batches_tracked.zero_()

    @checks.checked
    def forward(self, x: Tensor, within: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Moments over the trials of ``x``; ``within`` is the variance inside each trial.

        A batch too small to have a variance gets the running moments.
        """
        if not self.training:
            return self.mean, self.variance
        x, within = gather(x), None if within is None else gather(within)
        if x.shape[0] < (2 if within is None else 1):
            return self.mean.clone(), self.variance.clone()
        mean = x.mean(0)
        variance = (x - mean).square().mean(0)
        if within is not None:
            variance = variance + within.mean(0)
        message = "x has a NaN or infinite value, so it has no batch statistics."
        checks.refuse(~variance.isfinite(), message)
        if not linalg.transformed():
            rate = self._rate(x.shape[0], self.num_batches_tracked, self.mean)
            for running, batch in (self.mean, mean), (self.variance, variance):
                checks.write(running, running.lerp(batch.detach().to(running), rate))
            checks.write(self.num_batches_tracked, self.num_batches_tracked + 1)
        return mean, variance

    def checked(self, x: Tensor) -> Tensor:
        """The input in the statistics' precision, if it has the right shape."""
        x = linalg.as_tensor(x)
        if x.shape[1:] != self.mean.shape:
            shape = ", ".join(map(str, self.mean.shape))
            raise ValueError(f"Expected x shaped (trials, {shape}), got {tuple(x.shape)}.")
        return cast_like(x, self.mean)


class RunningCenter(ManifoldModule):
    """Subtract a running mean over trials from features ``(trials, *shape)``.

    Args:
        shape: the shape of one trial's features.
        momentum: the weight of each training batch after the first.

    >>> RunningCenter(1)(torch.tensor([[1.0], [3.0]])).tolist()
    [[-1.0], [1.0]]
    """

    def __init__(
        self,
        shape: int | tuple[int, ...],
        momentum: float = 0.1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.moments = RunningMoments(shape, momentum, device, dtype)

    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        x = self.moments.checked(x)
        self.moments(x.detach())
        return x - self.moments.mean


class FeatureBatchNorm(ManifoldModule):
    """Batch norm of features ``(trials, features)``, with statistics over all distributed ranks.

    Unlike ``torch.nn.BatchNorm1d``, its running statistics start from the first batch, and a
    training batch of one trial uses them.

    Args:
        num_features: the number of features.
        momentum: the weight of each training batch after the first.
        bias: whether to learn a shift as well as a gain.

    >>> FeatureBatchNorm(1)(torch.tensor([[10.0], [30.0]])).detach()
    tensor([[-1.],
            [ 1.]])
    """

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.1,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.moments = RunningMoments(num_features, momentum, device, dtype)
        self.weight = nn.Parameter(torch.empty(num_features, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty_like(self.weight)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def gain(self, variance: Tensor) -> Tensor:
        """The factor applied to features of this variance."""
        return self.weight * (variance + _EPSILON).rsqrt()

    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        x = self.moments.checked(x)
        mean, variance = self.moments(x)
        x = (x - mean) * self.gain(variance)
        return x if self.bias is None else x + self.bias
