"""A decomposed matrix, and functions of it with derivatives of every order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riemspd.backends import plain as lapack
from riemspd.backends.cpu import backend as kernels
from riemspd.backends.tolerances import graded_resolution, resolution
from riemspd.linalg.checks import not_definite
from riemspd.linalg.derivatives import first_derivative, higher_derivative, second_derivative_sum
from riemspd.linalg.dispatch import MAX_EIGEN, MAX_PRODUCT, backend
from riemspd.linalg.errors import MatrixError, check_square, explain
from riemspd.linalg.operation import Gradients, Operation
from riemspd.linalg.scalar import Scalar
from riemspd.linalg.tensors import (
    anywhere,
    extent,
    first_index,
    full_precision,
    transformed,
    uncompiled,
)

_SOLVER_NOISE = 4  # times the resolution


class Spectrum(NamedTuple):
    """X = U diag(λ) Uᵀ. Derivatives flow through ``matrix``; the factors are constants."""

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
                raise MatrixError(
                    f"has eigenvalues whose image does not fit in {images.dtype}. Rescale it, or "
                    "use float64.",
                    first_index(~((images > bound) & images.isfinite()).all(-1)),
                )
        return images

    def size(self) -> Tensor:
        """The largest eigenvalue, as a constant shaped ``(..., 1)``."""
        return self.values.amax(-1, keepdim=True)

    def scaled(self, factor: Tensor) -> "Spectrum":
        """The spectrum of cX, for constants c shaped ``(..., 1)``."""
        return Spectrum(self.matrix * factor[..., None], self.values * factor, self.vectors)

    @uncompiled
    def differential(self, function: Scalar, direction: Tensor) -> Tensor:
        """The derivative of f at X along a symmetric ``direction``."""
        return _Differential(function)(*self, direction)


@uncompiled
def decompose(x: Tensor, positive: bool) -> Spectrum:
    """The spectrum of symmetric matrices, which may have to be ``positive`` definite."""
    check_square(x)
    values, vectors, failed = backend(MAX_EIGEN, x).eigh(x.detach(), vectors=True, sort=False)
    if failed is not None:
        explain(x, failed)
    spectrum = Spectrum(x, values, vectors)
    return _definite(spectrum) if positive else spectrum


def _definite(spectrum: Spectrum) -> Spectrum:
    """Find again the eigenvalues that the solver's rounding hides, or raise if they are lost."""
    x, values, vectors = spectrum
    eps = torch.finfo(x.dtype).eps
    noise = _SOLVER_NOISE * resolution(x.shape[-1], eps)
    low, high = extent(values)
    if low > noise * high:
        return spectrum
    suspect = values.amin(-1) <= noise * values.amax(-1)
    if not anywhere(suspect):
        return spectrum
    failed = not_definite(x)
    if failed is not None:
        explain(x, failed, positive=True)
    # What is left is badly scaled rather than singular, as when channels differ in unit.
    lowest = graded_resolution(eps)
    if x.dtype == torch.float32:
        values, vectors = _in_double(x.detach(), suspect, values, vectors)
    elif transformed():
        lowest = noise
    else:
        # Jacobi on the Cholesky factor, which only the kernels have, keeps relative accuracy.
        basis, roots, _ = kernels.svd(lapack.cholesky(x.detach()[suspect], False)[0].cpu())
        values[suspect], vectors[suspect] = roots.square().to(x), basis.to(x)
    lost = values.amin(-1) <= lowest * values.amax(-1)
    if anywhere(lost):
        explain(x, lost, positive=True)
    return Spectrum(x, values, vectors)


def _in_double(x: Tensor, mask: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
    if transformed():
        _, values, vectors = decompose(x.double(), positive=False)
        return values.float(), vectors.float()
    _, exact, basis = decompose(x[mask].double(), positive=False)
    values[mask], vectors[mask] = exact.float(), basis.float()
    return values, vectors


class _Derivative(torch.autograd.Function):
    """Dᵏf(X)[E₁, ..., Eₖ], where k may be 0. Its own derivatives are of the same form."""

    generate_vmap_rule = True

    @staticmethod
    @full_precision
    def forward(
        f: Scalar, x: Tensor, values: Tensor, vectors: Tensor, images: Tensor, *directions: Tensor
    ) -> Tensor:
        if not directions:
            return backend(MAX_PRODUCT, vectors).compose(vectors, images)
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
        return backend(MAX_PRODUCT, vectors).compose(vectors, images), ()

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
