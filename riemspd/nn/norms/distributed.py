"""Joining the batches of several processes, so that their statistics agree."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from riemspd.linalg import uncompiled


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _SumOverRanks.apply(grad)


def _distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


@uncompiled
def gather(x: Tensor) -> Tensor:
    """Concatenate ``x`` from all ranks along dimension 0, differentiably.

    Every rank must make the call, and their lengths may differ. Without a process group the
    result is ``x`` itself.

    >>> gather(torch.ones(2))
    tensor([1., 1.])
    """
    if not _distributed() or x.is_meta:
        return x
    rank = dist.get_rank()
    lengths = torch.zeros(dist.get_world_size(), dtype=torch.int64, device=x.device)
    lengths[rank] = len(x)
    dist.all_reduce(lengths)
    before, after = (
        x.new_zeros(int(part.sum()), *x.shape[1:]) for part in (lengths[:rank], lengths[rank + 1 :])
    )
    return _SumOverRanks.apply(torch.cat([before, x, after]))


def with_zero_gradients(x: Tensor, unused: nn.Module) -> Tensor:
    """``x``, tied to weights it does not need: ``DistributedDataParallel`` waits for them all."""
    if not (_distributed() and torch.is_grad_enabled()):
        return x
    return x + sum(weight.flatten()[:0].sum() for weight in unused.parameters())


def mean_over_ranks(total: Tensor, count: int) -> Tensor:
    """The mean of all ranks' items, from each rank's sum and number of them; NaN for none."""
    return gather(total[None]).sum(0) / gather(total.new_tensor([count])).sum()
