"""Stochastic gradient descent on manifolds."""

from typing import Any

import geoopt
from torch import Tensor
from torch.optim.optimizer import ParamsT
from torch.optim.sgd import sgd

from riemspd.optim.step import AtomicStep, Group, State


class RiemannianSGD(AtomicStep, geoopt.optim.RiemannianSGD):
    """Gradient descent that keeps each ``ManifoldParameter`` on its manifold.

    Ordinary parameters follow :class:`torch.optim.SGD`. On a manifold, X ← retr(X, −lr·m), where
    m ← momentum·m + (1 − dampening)·g starts as the Riemannian gradient g and travels with X. A
    step that fails changes nothing.

    Args:
        params: parameters or groups of them. With ``named_parameters()``, errors give the name.
        lr: the learning rate.
        momentum: the share of m that is kept.
        dampening: the share of g that is left out of m.
        weight_decay: pulls SPD parameters to the identity along the geodesic, and ordinary ones to
            zero. Stiefel parameters are left alone.
        nesterov: move by g + momentum·m rather than m.
        stabilize: project points and momenta every so many steps. Only manifolds whose retraction
            drifts need it, and riemspd's do not.
        maximize: go uphill.

    >>> import torch
    >>> from riemspd.manifolds import SPD
    >>> P = geoopt.ManifoldParameter(torch.eye(2), SPD())
    >>> P.logdet().backward()
    >>> RiemannianSGD([P], lr=0.01).step()
    >>> P.detach().diagonal().round(decimals=3)
    tensor([0.9900, 0.9900])
    """

    _momentum = "momentum_buffer"
    _takes_sparse = True

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        stabilize: int | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        geoopt.optim.RiemannianSGD.__init__(
            self, params, lr, momentum, dampening, weight_decay, nesterov, stabilize
        )
        self.defaults["maximize"] = maximize
        for group in self.param_groups:
            group.setdefault("maximize", maximize)

    def _direction(self, group: Group, geometry: Any, x: Any, grad: Any, state: State) -> Any:
        if momentum := group["momentum"]:
            buffer = grad
            if "momentum_buffer" in state:
                damped = grad - group["dampening"] * (grad * (state["step"] > 1))
                buffer = momentum * state["momentum_buffer"] + damped
            state["momentum_buffer"] = buffer
            grad = grad + momentum * buffer if group["nesterov"] else buffer
        return grad * -group["lr"]

    def _step_plain(self, group: Group, params: list[Any], skip: Tensor | None) -> None:
        grads = [param.grad for param in params]
        sparse = any(grad.is_sparse for grad in grads)  # which have made the host wait already
        if skip is not None and not sparse:
            for param in params:
                self._step_unless(group, param, skip)
        elif skip is None or not skip:
            buffers = [self.state.get(param, {}).get("momentum_buffer") for param in params]
            options = ("lr", "momentum", "dampening", "weight_decay", "nesterov", "maximize")
            sgd(
                params,
                grads,
                buffers,
                has_sparse_grad=sparse,
                # torch's foreach form adds the Nesterov term to .grad in place.
                foreach=False if group["nesterov"] else None,
                **{name: group[name] for name in options},
            )
            if group["momentum"]:
                for param, buffer in zip(params, buffers, strict=True):
                    self.state[param]["momentum_buffer"] = buffer

    def _step_unless(self, group: Group, param: Any, failed: Tensor) -> None:
        """torch's step cannot be called off on the device, so this is the manifolds' rule."""
        buffer = self.state.get(param, {}).get("momentum_buffer")
        state = {"step": 1} if buffer is None else {"step": 2, "momentum_buffer": buffer}
        grad = (-param.grad if group["maximize"] else param.grad) + group["weight_decay"] * param
        point = param + self._direction(group, None, param, grad, state)
        del state["step"]
        self._commit((param, point, state), failed)
