"""A decomposed matrix, and functions of it with derivatives of every order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riemspd import checks
from riemspd.backends import primitives
from riemspd.linalg.calculus.daleckii_krein import (
    first_derivative,
    higher_derivative,
    second_derivative_sum,
)
from riemspd.linalg.calculus.operation import Gradients, Operation
from riemspd.linalg.calculus.scalar import Scalar
from riemspd.linalg.decompositions.definite import eigenpairs
from riemspd.linalg.errors import MatrixError, check_square
from riemspd.linalg.memory import recall, remembered
from riemspd.linalg.tensors import extent, first_index, full_precision


class Spectrum(NamedTuple):
    """X = U diag(λ) Uᴴ. Derivatives flow through ``matrix``; the factors are constants."""

    matrix: Tensor
    values: Tensor
    vectors: Tensor

    def apply(self, function: Scalar, images: Tensor | None = None) -> Tensor:
        """f(X). ``images`` are the f(λ), where the caller knows them more accurately than λ."""
        return _Apply(function)(*self, self._images(function) if images is None else images)

    def map(self, function: Scalar) -> "Spectrum":
        """The spectrum of f(X), without decomposing it."""
        images = self._images(function)
        return Spectrum(self.apply(function, images), images, self.vectors)

    def _images(self, function: Scalar) -> Tensor:
        images, bound = function.on(self.values)(self.values), function.bound()
        if bound is not None:
            low, high = extent(images)
            if not (low > bound and high < math.inf):
                failed = ~((images > bound) & images.isfinite()).all(-1)
                problem = (
                    f"has eigenvalues whose image does not fit in {images.dtype}. Rescale it, or "
                    "use float64."
                )
                checks.refuse(
                    failed, f"A matrix {problem}", lambda: MatrixError(problem, first_index(failed))
                )
        return images

    def size(self) -> Tensor:
        """The largest eigenvalue, as a constant shaped ``(..., 1)``."""
        return self.values.amax(-1, keepdim=True)

    def scaled(self, factor: Tensor) -> "Spectrum":
        """The spectrum of cX, for constants c shaped ``(..., 1)``."""
        return Spectrum(self.matrix * factor[..., None], self.values * factor, self.vectors)

    def differential(self, function: Scalar, direction: Tensor) -> Tensor:
        """The derivative of f at X along a symmetric ``direction``."""
        return _Differential(function)(*self, direction)


def decompose(x: Tensor, positive: bool) -> Spectrum:
    """The spectrum of symmetric matrices, which may have to be ``positive`` definite."""
    check_square(x)
    factors = recall(x, "singular") or recall(x, "definite")
    kind = "definite" if positive else "spectrum"
    return Spectrum(x, *factors or remembered(x, kind, lambda: eigenpairs(x, positive=positive)))


class _Derivative(torch.autograd.Function):
    """Dᵏf(X)[E₁, ..., Eₖ], where k may be 0. Its own derivatives are of the same form."""

    generate_vmap_rule = True

    @staticmethod
    @full_precision
    def forward(
        f: Scalar, x: Tensor, values: Tensor, vectors: Tensor, images: Tensor, *directions: Tensor
    ) -> Tensor:
        if not directions:
            return primitives.compose(vectors, images)
        derivative = first_derivative if len(directions) == 1 else higher_derivative
        return derivative(f, values, vectors, *directions)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.f = inputs[0]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])

    @staticmethod
    def _vary(ctx: Any, slot: int, change: Tensor) -> Tensor:
        """The derivative along ``change`` in one argument. It is its own adjoint."""
        point, directions = ctx.saved_tensors[:4], ctx.saved_tensors[4:]
        others = [e for i, e in enumerate(directions, 5) if i != slot]
        return _Derivative.apply(ctx.f, *point, *others, change)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        needs = enumerate(ctx.needs_input_grad)
        return tuple(_Derivative._vary(ctx, i, grad) if need else None for i, need in needs)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        moving = [(i, t) for i, t in enumerate(tangents) if t is not None and (i == 1 or i > 4)]
        return _Sum.apply(*(_Derivative._vary(ctx, i, t) for i, t in moving))


class _Sum(torch.autograd.Function):
    """A sum for use inside ``jvp``, where a plain one would drop an outer forward derivative."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*terms: Tensor) -> Tensor:
        return torch.stack(terms).sum(0)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.count = len(inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return (grad,) * ctx.count

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Sum.apply(*tangents)


@dataclass
class _Apply(Operation):
    f: Scalar

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        _, _, vectors, images = inputs
        return primitives.compose(vectors, images), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        _, values, vectors, _ = inputs
        return first_derivative(self.f, values, vectors, grad), None, None, None

    def reference(self, *inputs: Tensor) -> Tensor:
        return _Derivative.apply(self.f, *inputs)


@dataclass
class _Differential(Operation):
    f: Scalar

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        return first_derivative(self.f, *inputs[1:]), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        _, values, vectors, direction = inputs
        to_x = second_derivative_sum(self.f, values, vectors, direction, grad) if needs[0] else None
        to_direction = first_derivative(self.f, values, vectors, grad) if needs[3] else None
        return to_x, None, None, to_direction

    def reference(self, *inputs: Tensor) -> Tensor:
        x, values, vectors, direction = inputs
        return _Derivative.apply(self.f, x, values, vectors, values, direction)
