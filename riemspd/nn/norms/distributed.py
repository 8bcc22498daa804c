"""Joining the batches of several processes, so that their statistics agree."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from riemspd import _torch


class _Choice(threading.local):
    groups: tuple[Any, ...] = ()


_chosen = _Choice()


@contextmanager
def statistics_over(group: Any) -> Iterator[None]:
    """Inside this block, measure statistics over the ranks of ``group``, or with None over none.

    Otherwise a forward pass of ``DistributedDataParallel`` uses that wrapper's process group, and
    any other call, such as ``fit_graph``, the default group.

    >>> from riemspd.nn import Scale
    >>> with statistics_over(None):  # waits for no other rank
    ...     Scale().fit(torch.tensor([[[2.0, -2.0]]])).amplitude
    tensor(2.)
    """
    _chosen.groups += (group,)
    try:
        yield
    finally:
        _chosen.groups = _chosen.groups[:-1]


def _distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def pooling_group() -> Any:
    """The process group whose batches are joined here, or None."""
    if not _distributed():
        return None
    if _chosen.groups:
        return _chosen.groups[-1]
    group, joining = _torch.enclosing_ddp() or (dist.group.WORLD, False)
    # A rank that has run out of batches answers DDP's own messages, but none of ours.
    return None if joining or dist.get_world_size(group) == 1 else group


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(grad, ctx.group), None


def gather_with_place(x: Tensor) -> tuple[Tensor, slice]:
    """:func:`gather`, and where this rank's part lies in the result."""
    group = pooling_group()
    if group is None or x.is_meta:
        return x, slice(None)
    rank = dist.get_rank(group)
    lengths = torch.zeros(dist.get_world_size(group), dtype=torch.int64, device=x.device)
    lengths[rank] = len(x)
    dist.all_reduce(lengths, group=group)
    before, after = (
        x.new_zeros(int(part.sum()), *x.shape[1:]) for part in (lengths[:rank], lengths[rank + 1 :])
    )
    place = slice(len(before), len(before) + len(x))
    return _SumOverRanks.apply(torch.cat([before, x, after]), group), place


def gather(x: Tensor) -> Tensor:
    """Concatenate ``x`` from all ranks along dimension 0, differentiably.

    Every rank must make the call, and their lengths may differ. Without a process group the
    result is ``x`` itself.

    >>> gather(torch.ones(2))
    tensor([1., 1.])
    """
    return gather_with_place(x)[0]


def with_zero_gradients(x: Tensor, unused: nn.Module) -> Tensor:
    """``x``, tied to weights it does not need: ``DistributedDataParallel`` waits for them all."""
    if not (_distributed() and torch.is_grad_enabled()):
        return x
    return x + sum(weight.flatten()[:0].sum() for weight in unused.parameters())


def mean_over_ranks(total: Tensor, count: int) -> Tensor:
    """The mean of all ranks' items, from each rank's sum and number of them; NaN for none."""
    return gather(total[None]).sum(0) / gather(total.new_tensor([count])).sum()
