"""Layers that normalise, shrink or drop parts of a covariance, with no decomposition."""

import math

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import checks, linalg
from riemspd.nn.inputs import as_symmetric, check_range, check_sizes, real_dtype
from riemspd.nn.module import ManifoldModule
from riemspd.signal import shrink
from riemspd.signal.series import refuse_flat


class TraceNorm(ManifoldModule):
    """X / (tr X / n) + εI, which removes each matrix's unit: ``(..., n, n)`` to the same.

    Args:
        epsilon: the ridge ε.

    >>> TraceNorm()(torch.tensor([[1e-12, 0], [0, 3e-12]]))
    tensor([[0.5000, 0.0000],
            [0.0000, 1.5000]])
    """

    def __init__(
        self, epsilon: float = 0.0, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        check_range("epsilon", epsilon)
        self.epsilon = epsilon

    @checks.checked
    def forward(self, x: Tensor) -> Tensor:
        x = as_symmetric(x)
        size = linalg.mean_eigenvalue(x)
        refuse_flat(size[..., 0, 0])
        normalized = x / size
        return linalg.add_identity(normalized, self.epsilon) if self.epsilon else normalized


class Shrinkage(ManifoldModule):
    """(1 − a)X + a(tr X / n)I, with a = sigmoid(``logit``): ``(..., n, n)`` to the same.

    It keeps the trace, and makes a singular covariance positive definite.

    Args:
        n_chans: the size n.
        init_shrinkage: the first value of ``logit``, so 0 gives a = 0.5.
        learnable: whether ``logit`` is trained.

    >>> Shrinkage(2)(torch.tensor([[4.0, 0], [0, 0]]))
    tensor([[3., 0.],
            [0., 1.]])
    """

    logit: Tensor

    def __init__(
        self,
        n_chans: int,
        init_shrinkage: float = 0.0,
        learnable: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_sizes(n_chans=n_chans)
        check_range("init_shrinkage", init_shrinkage, low=-math.inf)
        self.n_chans, self.init_shrinkage = n_chans, init_shrinkage
        logit = torch.empty((), device=device, dtype=real_dtype(dtype))
        if learnable:
            self.logit = nn.Parameter(logit)
        else:
            self.register_buffer("logit", logit)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.logit, self.init_shrinkage)

    def forward(self, x: Tensor) -> Tensor:
        x = as_symmetric(x, self.n_chans)
        return shrink(x, self.logit.to(x.real.dtype).sigmoid())


class SPDDropout(ManifoldModule):
    """Drop whole channels in training, and stay positive definite: ``(..., n, n)`` to the same.

    A dropped channel's row and column become zero, but for ε(tr X / n) on the diagonal. Each
    matrix loses its own channels.

    Args:
        p: the probability of dropping a channel.
        use_scaling: whether to divide what is kept by 1 − p, which keeps the expected variances.
        epsilon: the variance ε of a dropped channel, relative to the mean eigenvalue.

    >>> SPDDropout(p=1, epsilon=0.5)(torch.tensor([[2.0, 1], [1, 6]]))
    tensor([[2., 0.],
            [0., 2.]])
    """

    def __init__(
        self,
        p: float = 0.5,
        use_scaling: bool = True,
        epsilon: float = 1e-5,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_range("p", p, high=1)
        if not epsilon > 0:
            raise ValueError(f"epsilon must be positive, got {epsilon!r}.")
        self.p, self.use_scaling, self.epsilon = p, use_scaling, epsilon

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return linalg.as_tensor(x)
        x = as_symmetric(x)
        variances = linalg.diagonal(x)
        dropped = torch.rand_like(variances) < self.p
        gain = (1 - self.p) ** -0.5 if self.use_scaling and self.p < 1 else 1
        gains = torch.full_like(variances, gain).masked_fill(dropped, 0)
        kept = x * (gains[..., None] * gains[..., None, :])
        linalg.diagonal(kept).add_(dropped * (self.epsilon * variances.mean(-1, keepdim=True)))
        return kept
