"""Operations with a fast value and first derivative, and a plain form for everything else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from riemspd import _torch, checks
from riemspd.linalg.calculus.graphs import Describable, in_graph
from riemspd.linalg.tensors import differentiable, full_precision

Gradients = tuple[Tensor | None, ...]


class Operation(Describable, ABC):
    """A differentiable function of tensors.

    Training needs values and first derivatives, which ``forward`` and ``pullback`` give on the
    kernels. Double backward, forward mode and ``torch.func`` go through ``reference``. In a
    compiled graph it is one node, which holds its attributes, so those must be plain values.
    """

    @abstractmethod
    def forward(self, keep: bool, *inputs: Any) -> tuple[Tensor, tuple]:
        """The value and, if asked to ``keep`` them, the tensors that ``pullback`` needs."""

    @abstractmethod
    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs_and_kept: Any) -> Gradients:
        """The gradient for each input that ``needs`` one."""

    @abstractmethod
    def reference(self, *inputs: Any) -> Tensor:
        """The value, from operations that torch can transform and differentiate to any order."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        if _torch.autocasting():
            return _outside_autocast(self, *inputs)
        if _torch.transformed():
            return self.reference(*inputs)
        if torch.compiler.is_compiling():
            return in_graph(self, differentiable(*inputs), *inputs)[0]
        if differentiable(*inputs):
            return _Tracked.apply(self, *inputs)
        return self.forward(False, *inputs)[0]


_outside_autocast = full_precision(Operation.__call__)


class _Tracked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: Operation, *inputs: Tensor) -> Tensor:
        value, kept = operation.forward(True, *inputs)
        ctx.operation, ctx.ledger = operation, checks.current()
        ctx.save_for_backward(*inputs, *kept)
        return value

    @staticmethod
    @full_precision
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        needs = ctx.needs_input_grad[1:]
        graph = torch.is_grad_enabled()
        if not graph and _torch.has_storage(grad):  # batched gradients have none
            with checks.resumed(ctx.ledger):
                return None, *ctx.operation.pullback(grad, needs, *ctx.saved_tensors)
        with torch.enable_grad():
            # Fresh views, or an input computed from another would be counted twice.
            inputs = [x.view_as(x) for x in ctx.saved_tensors[: len(needs)]]
            value = ctx.operation.reference(*inputs)
        return None, *gradients(value, grad, needs, inputs, graph)


def gradients(
    value: Tensor, grad: Tensor, needs: Sequence[bool], inputs: Sequence[Tensor], graph: bool
) -> Gradients:
    """Autograd's gradient for each input that ``needs`` one, with a ``graph`` of its own or not."""
    wanted = [x for x, need in zip(inputs, needs, strict=True) if need]
    found = iter(torch.autograd.grad(value, wanted, grad, create_graph=graph, allow_unused=True))
    return tuple(next(found) if need else None for need in needs)
