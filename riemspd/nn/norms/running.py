"""How running statistics follow the batches, in training and under ``update_bn``."""

from collections import Counter
from typing import Self

from torch.nn.modules.batchnorm import _BatchNorm

from riemspd.nn.inputs import check_range
from riemspd.nn.module import ManifoldModule


class Momentum(_BatchNorm):
    """A batch norm that holds nothing but a momentum, and is never called.

    ``update_bn`` only sees torch's own batch norms, and sets their momentum to None while it
    replays the data. A layer cannot itself be one, or ``convert_sync_batchnorm`` would replace it.
    """

    def __init__(self, momentum: float) -> None:
        super().__init__(0, momentum=momentum, affine=False, track_running_stats=False)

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

    def _rate(self, trials: int, started: bool, group: int = 0) -> float:
        """How far a group's statistics move towards those of a batch of so many trials."""
        if self.momentum is not None:
            return self.momentum if started else 1.0
        self._replayed[group] += trials
        return trials / self._replayed[group]
