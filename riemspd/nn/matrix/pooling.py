"""Layers that combine several points by Fréchet means."""

import math

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import checks, linalg
from riemspd.manifolds import MetricLike, as_manifold
from riemspd.nn.inputs import cast_like, real_dtype
from riemspd.nn.module import ManifoldModule


class FrechetPool(ManifoldModule):
    """The weighted Fréchet mean along one batch dimension: ``(..., k, n, p)`` to ``(..., n, p)``.

    ``forward(x, weights=None)`` also takes weights for one call, shaped ``(k,)`` or like the batch
    dimensions of x.

    Args:
        metric: a metric of :class:`riemspd.SPD`, or any manifold.
        dim: the dimension of x to pool.
        weights: k numbers, which need not sum to 1. By default they are equal.
        learnable: learn the weights, as a softmax, from the positive ``weights`` given.
        n_iter: steps of the mean's iteration; by default it converges.

    >>> FrechetPool(weights=[3, 1])(torch.tensor([[[1.0]], [[4.0]]]))
    tensor([[1.4142]])
    """

    logits: Tensor | None

    def __init__(
        self,
        metric: MetricLike = "AIRM",
        dim: int = -3,
        weights: linalg.TensorLike | None = None,
        learnable: bool = False,
        n_iter: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.manifold = as_manifold(metric)
        self.dim, self.n_iter = dim, n_iter
        self.init_weights = [] if weights is None else linalg.as_tensor(weights).tolist()
        if weights is not None or learnable:
            _check_weights(self.init_weights, learnable)
        logits = torch.empty(len(self.init_weights), device=device, dtype=real_dtype(dtype))
        if learnable:
            self.logits = nn.Parameter(logits)
        else:
            self.register_buffer("logits", None if weights is None else logits)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        if self.logits is not None:
            self.logits.copy_(self.logits.new_tensor(self.init_weights).log())

    def forward(self, x: Tensor, weights: linalg.TensorLike | None = None) -> Tensor:
        x = linalg.as_tensor(x)
        if weights is None and self.logits is not None:
            weights = self.logits.to(x.real.dtype).softmax(0)
        return self.manifold.mean(x, weights, dim=self.dim, n_iter=self.n_iter)


def _check_weights(weights: list[float], learnable: bool) -> None:
    valid = isinstance(weights, list) and all(
        isinstance(weight, float) and 0 <= weight < math.inf for weight in weights
    )
    if not (valid and any(weights) and (all(weights) or not learnable)):
        raise ValueError(
            f"weights must be {'positive' if learnable else 'non-negative'} numbers with a "
            f"positive sum, one for each matrix pooled, such as [1] * k; got {weights or None}."
        )


class SPDResidual(ManifoldModule):
    """The point at a learned fraction t along the geodesic from X to block(X), ``(..., n, p)``.

    Args:
        block: a module that keeps the shape. Further arguments of ``forward`` go to it.
        metric: a metric of :class:`riemspd.SPD`, or any manifold.
        init_fraction: the first value of t, which stays between 0 and 1.

    >>> from riemspd.nn import TraceNorm
    >>> SPDResidual(TraceNorm())(torch.tensor([[2.0]])).detach()
    tensor([[1.4142]])
    """

    def __init__(
        self,
        block: nn.Module,
        metric: MetricLike = "AIRM",
        init_fraction: float = 0.5,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not 0 < init_fraction < 1:
            raise ValueError(f"init_fraction must be strictly between 0 and 1: {init_fraction!r}.")
        self.block, self.init_fraction = block, init_fraction
        self.manifold = as_manifold(metric)
        self.logit = nn.Parameter(torch.empty((), device=device, dtype=real_dtype(dtype)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.logit, math.log(self.init_fraction / (1 - self.init_fraction)))

    @property
    def fraction(self) -> Tensor:
        """The current t."""
        return self.logit.sigmoid()

    @checks.checked
    def forward(self, x: Tensor, *args: object, **kwargs: object) -> Tensor:
        x = cast_like(linalg.as_tensor(x), self.logit)
        y = self.block(x, *args, **kwargs)
        if y.shape != x.shape:
            raise ValueError(
                f"block must keep the shape {tuple(x.shape)}, but it returned {tuple(y.shape)}."
            )
        return self.manifold.geodesic(self.fraction, x, y)
