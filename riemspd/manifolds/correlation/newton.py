"""The diagonal that a chart defines by an equation, with its implicit derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from riemspd import checks, linalg

MAX_STEPS = 100


class Equation(linalg.Describable, ABC):
    """n equations for a diagonal ``(..., n)``, given matrices ``(..., n, n)``."""

    #: The number of Newton steps where nothing may be read back.
    budget: int

    @abstractmethod
    def start(self, x: Tensor) -> Tensor:
        """A first guess."""

    @abstractmethod
    def linearize(self, x: Tensor, diagonal: Tensor) -> tuple[Tensor, Tensor]:
        """The residual, and its Jacobian, which is positive definite."""

    @abstractmethod
    def advance(self, diagonal: Tensor, step: Tensor) -> Tensor:
        """The next guess, given the residual divided by the Jacobian."""

    def solve(self, x: Tensor) -> Tensor:
        """The diagonal that solves the equations."""
        name = type(self).__name__
        (root,) = linalg.remembered(x, name, lambda: _search(linalg.detached(x), equation=self))
        return _Root(self)(x, root)


def divide(vector: Tensor, matrix: Tensor) -> Tensor:
    """The z with Hz = b, for b ``(..., n)`` and a positive definite H."""
    whiten = linalg.inverse_cholesky(matrix)
    return (whiten * (whiten * vector[..., None, :]).sum(-1, keepdim=True)).sum(-2)


@linalg.opaque
def _search(x: Tensor, *, equation: Equation) -> tuple[Tensor]:
    diagonal, waits = equation.start(x), checks.can_wait(x)
    previous = torch.full_like(diagonal[..., 0], torch.inf)
    settled, eps = torch.zeros_like(previous, dtype=torch.bool), torch.finfo(x.dtype).eps
    for _ in range(MAX_STEPS if waits else equation.budget):
        step = divide(*equation.linearize(x, diagonal))
        diagonal, size = equation.advance(diagonal, step), step.abs().amax(-1)
        # The error left is the square of the step. A short step that fails to shrink is rounding.
        settled = settled | ~(size > eps**0.5 / 4) | ((size < 1 / 16) & (size >= previous))
        previous = size
        if waits and bool(checks.unwrapped(settled).all()):
            break
    checks.refuse(
        ~settled,
        "A correlation matrix is too nearly singular for this metric. Shrink it towards the "
        "identity, take a shorter step, or call this outside deferred_checks.",
    )
    return (diagonal,)


@dataclass
class _Root(linalg.Operation):
    """A known root as a function of the matrices. Newton steps from it have its derivatives."""

    equation: Equation

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        return inputs[1].clone(), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> linalg.Gradients:
        x, root = inputs[0].detach().requires_grad_(), inputs[1]
        with torch.enable_grad():
            residual, jacobian = self.equation.linearize(x, root)
            moved = self.equation.advance(root, divide(residual, jacobian.detach()))
        return torch.autograd.grad(moved, x, grad)[0], None

    def reference(self, *inputs: Tensor) -> Tensor:
        x, root = inputs
        for _ in range(2):  # for three derivatives
            root = self.equation.advance(root, divide(*self.equation.linearize(x, root)))
        return root
