"""How running statistics follow the batches, in training and under ``update_bn``."""

from collections import Counter
from typing import Self

import torch
from torch import Tensor, nn

from riemspd._torch import BatchNormBase
from riemspd.nn.inputs import check_range
from riemspd.nn.module import ManifoldModule


class Momentum(BatchNormBase):
    """A batch norm that holds nothing but a momentum, and is never called.

    ``update_bn`` and Lightning's weight averaging only see torch's own batch norms, and set their
    momentum to None while they replay the data. A layer cannot itself be one, or
    ``convert_sync_batchnorm`` would replace it.
    """

    def __init__(self, momentum: float) -> None:
        super().__init__(0, momentum=momentum, affine=False, track_running_stats=False)
        # Lightning insists on resetting these, so they exist, but outside the state dict.
        for name in ("running_mean", "running_var", "num_batches_tracked"):
            delattr(self, name)
            setattr(self, name, torch.zeros(0, dtype=torch.int64, device="cpu"))

    def extra_repr(self) -> str:
        return str(self.momentum)


class RunningStatistics(ManifoldModule):
    """The base of layers whose statistics ``torch.optim.swa_utils.update_bn`` can measure anew."""

    def __init__(self, momentum: float) -> None:
        super().__init__()
        check_range("momentum", momentum, high=1)
        self.averaging = Momentum(momentum)
        self._replayed: Counter[int] = Counter()

    @property
    def momentum(self) -> float | None:
        """The weight of a new batch; None for a plain average since the last ``train()``."""
        return self.averaging.momentum

    @momentum.setter
    def momentum(self, value: float | None) -> None:
        self.averaging.momentum = value

    def train(self, mode: bool = True) -> Self:
        self._replayed.clear()
        return super().train(mode)

    def add_module(self, name: str, module: nn.Module | None) -> None:
        # The copy that convert_sync_batchnorm makes would hold its empty statistics as buffers.
        if not isinstance(module, nn.SyncBatchNorm):
            super().add_module(name, module)

    def _rate(self, trials: int, batches: Tensor, like: Tensor) -> Tensor:
        """How far the statistics of so many ``batches`` move towards those of further trials."""
        rate = self._replay_rate(trials) if self.momentum is None else self.momentum
        return like.real.new_full((), rate).masked_fill(batches == 0, 1)

    def _replay_rate(self, trials: int, group: int = 0) -> float:
        self._replayed[group] += trials
        return trials / max(self._replayed[group], 1)
