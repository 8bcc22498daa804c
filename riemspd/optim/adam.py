"""Adam on manifolds."""

import functools
import math
from typing import Any

import geoopt
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.optimizer import ParamsT

from riemspd.optim.fused import fused
from riemspd.optim.step import AtomicStep, Group, State, count_on_device


class RiemannianAdam(AtomicStep, geoopt.optim.RiemannianAdam):
    """Adam that keeps each ``ManifoldParameter`` on its manifold.

    Ordinary parameters follow :class:`torch.optim.Adam`. On a manifold, X ← retr(X, −lr·m/(√v + ε))
    where m averages the Riemannian gradient and travels with X, and v averages its squared norm.
    For a matrix, v is divided by the number of entries, so they move as far as an ordinary weight's
    and one rate suits a whole model. A step that fails changes nothing.

    Args:
        params: parameters or groups of them. With ``named_parameters()``, errors give the name.
        lr: the learning rate. For a CUDA graph to follow a scheduler, a tensor on the device.
        betas: the decay rates of m and v.
        eps: ε above.
        weight_decay: pulls SPD parameters to the identity along the geodesic, and ordinary ones to
            zero. Stiefel parameters are left alone.
        amsgrad: use the largest v so far.
        maximize: go uphill.
        decoupled_weight_decay: keep the decay out of m and v, as AdamW does.
        stabilize: project points and momenta every so many steps. Only manifolds whose retraction
            drifts need it, and riemspd's do not.

    >>> from riemspd.manifolds import SPD
    >>> P = geoopt.ManifoldParameter(torch.eye(2), SPD())
    >>> optimizer = RiemannianAdam([P], lr=0.1)
    >>> for _ in range(100):
    ...     optimizer.zero_grad()
    ...     SPD().dist2(P, 4 * torch.eye(2)).backward()
    ...     optimizer.step()
    >>> P.detach().diagonal().round()
    tensor([4., 4.])
    """

    _momentum = "exp_avg"
    _takes_sparse = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        stabilize: int | None = None,
    ) -> None:
        geoopt.optim.RiemannianAdam.__init__(
            self,
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
            stabilize=stabilize,
        )

    def _direction(self, group: Group, geometry: Any, x: Any, grad: Any, state: State) -> Any:
        beta1, beta2 = group["betas"]
        first, second = (state.get(key, 0.0) for key in ("exp_avg", "exp_avg_sq"))
        state["exp_avg"] = first = beta1 * first + (1 - beta1) * grad
        state["exp_avg_sq"] = second = beta2 * second + (1 - beta2) * geometry.mean_square(x, grad)
        if group["amsgrad"]:
            state["max_exp_avg_sq"] = second = second.clip(min=state.get("max_exp_avg_sq", 0.0))
        root = _unbiased(beta2, state["step"]) ** 0.5
        rate = group["lr"] * root / _unbiased(beta1, state["step"])
        return first * (-rate / (second**0.5 + group["eps"] * root))

    def _step_plain(self, group: Group, params: list[Any], skip: Tensor | None) -> None:
        keys = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 2 + group["amsgrad"]]
        states = [self.state[param] for param in params]
        for param, state in zip(params, states, strict=True):
            if keys[-1] not in state:
                state.update({key: torch.zeros_like(param) for key in keys if key not in state})
        first, second, *largest = ([state[key] for state in states] for key in keys)
        kernel = functools.partial(
            adam,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            eps=group["eps"],
            weight_decay=group["weight_decay"],
            decoupled_weight_decay=group["decoupled_weight_decay"],
            amsgrad=group["amsgrad"],
            maximize=group["maximize"],
        )
        grads, counts = [param.grad for param in params], [*map(count_on_device, states, params)]
        fused(kernel, params, grads, first, second, sum(largest, []), counts, skip=skip)


def _unbiased(beta: float, count: Any) -> Any:
    """1 − βᵗ, the total weight of a running average, without cancellation in float32."""
    if isinstance(count, Tensor) and beta:
        return -(count * math.log(beta)).expm1()
    return 1 - beta**count
