"""Weight decay towards the weights from which training started."""

from typing import Any

import torch
from geoopt import ManifoldParameter
from skorch import NeuralNet
from skorch.callbacks import Callback


class DecayToStart(Callback):
    """After each step, move every trained weight a ``share`` of the way back to its start.

    The share follows the schedule of the learning rate, as AdamW's decay does.
    """

    def __init__(self, share: float) -> None:
        self.share = share

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        groups = net.optimizer_.param_groups
        self.starts_ = [[p.detach().clone() for p in group["params"]] for group in groups]
        self.peaks_ = [group["lr"] for group in groups]

    @torch.no_grad()
    def on_batch_end(self, net: NeuralNet, training: bool = False, **kwargs: Any) -> None:
        groups = zip(net.optimizer_.param_groups, self.starts_, self.peaks_, strict=True)
        for group, starts, peak in groups if training else ():
            share = min(self.share * group["lr"] / peak, 1) if peak else 0
            for weight, start in zip(group["params"], starts, strict=True):
                if weight.grad is None or not share:
                    continue
                if isinstance(weight, ManifoldParameter):
                    point, manifold = weight.detach(), weight.manifold
                    step = manifold.proju(point, share * (start - point))
                    weight.copy_(manifold.retr(point, step))
                else:
                    weight.lerp_(start, share)
