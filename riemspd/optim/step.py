"""The all-or-nothing step that the optimisers share."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import geoopt
import numpy as np
import torch
from torch import Tensor

from riemspd import _torch, checks, linalg
from riemspd.backends.small.matrix import Unsure
from riemspd.optim import small
from riemspd.optim.geometry import Geometry, curved_manifold

Group = dict[str, Any]
State = dict[str, Any]
Move = tuple[Tensor, Tensor, State]  # a parameter, its next value and its next state

_FEW = 3  # more small weights of one kind are faster as a stack
_BAD_GRADIENT = (
    "its gradient holds NaN or infinity. Check the batch and the loss; "
    "torch.autograd.detect_anomaly() finds the operation at fault."
)
_BAD_RESULT = "its update is not finite. Lower the learning rate or clip gradients."


class AtomicStep(torch.optim.Optimizer):
    """Work out every move on a manifold, check them all, and only then change anything.

    Where the checks cannot be read at once, their outcome decides on the device whether anything
    changes. All state lies there too and is updated in place, so a CUDA graph can hold a step.

    A subclass supplies its rule twice: ``_direction`` on a manifold, and ``_step_plain`` by
    calling torch's own implementation.
    """

    _momentum: str  # the entry of the state that is a tangent vector, and travels with the point
    _takes_sparse: bool  # whether ordinary parameters may have sparse gradients
    _stabilize: int | None

    def _direction(self, group: Group, geometry: Any, x: Any, grad: Any, state: State) -> Any:
        """The tangent vector to move by. Rebinds entries of ``state``, and writes to no tensor.

        ``state["step"]`` counts this step too. It is a number, or a tensor that broadcasts with x.
        Everything may also be a NumPy array, so the rule is written with operators.
        """
        raise NotImplementedError

    def _step_plain(self, group: Group, params: list[Any], skip: Tensor | None) -> None:
        """Update ordinary parameters in place, unless ``skip`` is true."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, and return the loss if ``closure`` is given to compute it.

        Raises:
            ValueError: if a gradient is not finite or a parameter cannot be moved. All parameters
                and the optimiser's state are then as they were.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            self._step()
        checks.settle()
        return loss

    @checks.checked
    def _step(self) -> None:
        self._check_gradients()
        moves: list[Move] = []
        plain = []
        for group in self.param_groups:
            alike = defaultdict(list)
            for param in group["params"]:
                if param.grad is not None:
                    alike[self._kind(param)].append(param)
            if None in alike:
                plain.append((group, alike.pop(None)))
            for params in alike.values():
                moves += self._moves(group, params)

        ledger = checks.current()
        failed = None if ledger is None else ledger.failed()
        for group, params in plain:
            self._step_plain(group, params, failed)
        for move in moves:
            self._commit(move, failed)
            count_on_device(self.state[move[0]], move[0]).add_(1 if failed is None else ~failed)

    def _commit(self, move: Move, failed: Tensor | None) -> None:
        param, point, state = move
        _overwrite(param, point, failed)
        for key, value in state.items():
            if self.state[param].get(key) is None:
                self.state[param][key] = torch.zeros_like(value)
            _overwrite(self.state[param][key], value, failed)

    def _kind(self, param: Tensor) -> tuple[Any, ...] | None:
        """What parameters must share to be stepped as one stack; None for an ordinary one."""
        if (manifold := curved_manifold(param)) is None:
            return None
        state = self.state.get(param, {})
        count = int(state.get("step", 0)) if checks.can_look(param) else None
        return manifold, param.shape, param.dtype, param.device, count, len(state)

    def _moves(self, group: Group, params: list[Any]) -> list[Move]:
        """The finite moves of parameters of one kind."""
        first, simple = params[0], not (group["stabilize"] or isinstance(group["lr"], Tensor))
        if simple and len(params) <= _FEW and checks.can_look(first) and small.suits(first):
            with contextlib.suppress(Unsure), np.errstate(all="ignore"):
                return [self._small_move(group, param) for param in params]
        moves = self._stacked_moves(group, params)
        results = [(param, t) for param, point, state in moves for t in (point, *state.values())]
        self._refuse_infinite(results, _BAD_RESULT)
        return moves

    def _stacked_moves(self, group: Group, params: list[Any]) -> list[Move]:
        states = [self.state.get(param, {}) for param in params]
        x, grad = _stack([p.detach() for p in params]), _stack([p.grad for p in params])
        state: State = {
            key: _stack([state[key] for state in states]) for key in _moments(states[0])
        }
        if checks.can_look(x):
            state["step"] = int(states[0].get("step", 0)) + 1
        else:
            counts = _stack([count_on_device(self.state[p], p) for p in params]).to(x.real.dtype)
            state["step"] = counts.reshape(*counts.shape, *[1] * params[0].ndim) + 1

        manifold, explain = params[0].manifold, functools.partial(self._failed_update, params)
        try:
            with checks.explaining(explain):
                y = self._move(group, Geometry(manifold), linalg.factored(x), grad, state)
                if group["stabilize"]:
                    y = self._stabilized(manifold, group["stabilize"], y, state)
        except RuntimeError as error:
            raise explain(error) from error
        del state["step"]
        if len(params) == 1:
            return [(params[0], y, state)]
        return [(p, y[i], {k: v[i] for k, v in state.items()}) for i, p in enumerate(params)]

    def _small_move(self, group: Group, param: Any) -> Move:
        stored = self.state.get(param, {})
        state: State = {key: small.to_array(stored[key]) for key in _moments(stored)}
        state["step"], x = int(stored.get("step", 0)) + 1, small.to_array(param)
        y = self._move(group, small.geometry_at(param, x), x, small.to_array(param.grad), state)
        moments = {key: small.to_tensor(state[key], param) for key in _moments(state)}
        return param, small.to_tensor(y, param), moments

    def _move(self, group: Group, geometry: Any, x: Any, grad: Any, state: State) -> Any:
        """The next point, in tensors or in arrays. ``state`` becomes the next state."""
        grad = geometry.egrad2rgrad(x, -grad if group["maximize"] else grad)
        shrinking = group["weight_decay"] * geometry.decay(x) if group["weight_decay"] else None
        decoupled = group.get("decoupled_weight_decay", False)
        if shrinking is not None and not decoupled:
            grad = grad + shrinking
        u = self._direction(group, geometry, x, grad, state)
        if shrinking is not None and decoupled:
            u = u - group["lr"] * shrinking
        if self._momentum not in state:
            return geometry.retr(x, u)
        y, state[self._momentum] = geometry.retr_transp(x, u, state[self._momentum])
        return y

    def _stabilized(self, manifold: geoopt.Manifold, every: int, y: Tensor, state: State) -> Tensor:
        due = torch.as_tensor(state["step"] % every == 0)
        if checks.maybe(due):
            y = torch.where(due, manifold.projx(y), y)
            if (v := state.get(self._momentum)) is not None:
                state[self._momentum] = torch.where(due, manifold.proju(y, v), v)
        return y

    def _check_gradients(self) -> None:
        grads = []
        for group in self.param_groups:
            for param in group["params"]:
                if (grad := param.grad) is None:
                    continue
                if grad.is_sparse:
                    if not self._takes_sparse or curved_manifold(param) is not None:
                        raise self._refusal(param, "its gradient is sparse. Make it dense.")
                    grad = grad.coalesce().values()
                grads.append((param, grad))
        self._refuse_infinite(grads, _BAD_GRADIENT)

    def _refuse_infinite(self, owned: list[tuple[Tensor, Tensor]], reason: str) -> None:
        """Refuse the step unless each tensor is finite, naming the parameter paired with it."""
        tensors = [tensor for _, tensor in owned]
        if not tensors:
            return
        # Faster than the largest entries, but it may overflow where they are finite.
        on_host = checks.can_look(tensors[0]) and all(tensor.is_cpu for tensor in tensors)
        if on_host and math.isfinite(sum(map(float, _torch.norms(tensors)))):
            return
        owned = [pair for pair in owned if pair[1].numel()]
        largest = _torch.norms([tensor for _, tensor in owned], math.inf)
        failed = ~torch.stack([value.to(largest[0].device) for value in largest]).isfinite()
        checks.refuse(
            failed,
            f"No step was taken because of a parameter: {reason}",
            functools.partial(self._first_refusal, [param for param, _ in owned], failed, reason),
        )

    def _first_refusal(self, params: list[Tensor], failed: Tensor, reason: str) -> ValueError:
        return self._refusal(params[failed.tolist().index(True)], reason)

    def _failed_update(self, params: list[Tensor], error: Exception) -> ValueError:
        index = getattr(error, "index", None) if len(params) > 1 else None
        return self._refusal(params[index[0] if index else 0], f"its update failed. {error}")

    def _refusal(self, param: Tensor, reason: str) -> ValueError:
        number, group, index = next(
            (number, group, index)
            for number, group in enumerate(self.param_groups)
            for index, other in enumerate(group["params"])
            if other is param
        )
        names = group.get("param_names")
        name = repr(names[index]) if names else f"{index} of group {number}"
        return ValueError(
            f"No step was taken because of parameter {name}, shaped {tuple(param.shape)}: {reason}"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_stabilize": self._stabilize}


def count_on_device(state: State, param: Tensor) -> Tensor:
    """The number of steps taken. A loaded state may hold it as a number, or on the host."""
    count = state.get("step", 0)
    if not (isinstance(count, Tensor) and count.device == param.device):
        count = state["step"] = torch.full(
            (), float(count), dtype=torch.float32, device=param.device
        )
    return count


def _moments(state: State) -> list[str]:
    return [key for key, value in state.items() if key != "step" and value is not None]


def _stack(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors)


def _overwrite(old: Tensor, new: Tensor, failed: Tensor | None) -> None:
    old.copy_(new if failed is None else torch.where(failed.to(old.device), old, new))
