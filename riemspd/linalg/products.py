"""Products of small matrices."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from riemspd import checks
from riemspd.backends import plain, primitives
from riemspd.backends.entries import sym
from riemspd.backends.table import choose
from riemspd.linalg.calculus.operation import Gradients, Operation
from riemspd.linalg.errors import check_square, check_symmetric, first_fault
from riemspd.linalg.tensors import TensorLike, as_tensor, full_precision

_FAULTY = "A matrix is not finite and symmetric."


class _Product(Operation):
    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        return primitives.product(*inputs), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        a, b = inputs
        to_a = primitives.product(grad, b.mH) if needs[0] else None
        return to_a, primitives.product(a.mH, grad) if needs[1] else None

    def reference(self, *inputs: Tensor) -> Tensor:
        return plain.product(*inputs)


class _Gram(Operation):
    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        (factor,) = inputs
        if choose("compose", factor) is plain:
            return self.reference(factor), ()
        return primitives.compose(factor, factor.real.new_ones(factor.shape[-1])), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        return (primitives.product(grad + grad.mH, inputs[0]),)

    def reference(self, *inputs: Tensor) -> Tensor:
        return sym(plain.product(inputs[0], inputs[0].mH))


@dataclass
class _Congruence(Operation):
    check: bool

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        w, x = inputs
        out, failed = primitives.congruence(w, x, self.check)
        if self.check:
            checks.refuse(failed, _FAULTY, lambda: first_fault(x, False) or ValueError(_FAULTY))
        return out, ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        w, x = inputs
        to_w = primitives.congruence_pullback(w, x, grad).sum_to_size(w.shape) if needs[0] else None
        return to_w, primitives.congruence(w.mH, grad)[0] if needs[1] else None

    def reference(self, *inputs: Tensor) -> Tensor:
        w, x = inputs
        if self.check:
            check_symmetric(x)
        return plain.congruence(w, x)[0]


def _promoted(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(a.dtype, b.dtype)
    return a.to(dtype), b.to(dtype)


@full_precision
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """AB for matrices that broadcast: never in TF32, and on the kernels where they are faster."""
    if a.dtype != b.dtype:
        a, b = _promoted(a, b)
    eager = not torch.compiler.is_compiling()
    if eager and (a.shape[-1] != b.shape[-2] or choose("product", a, b) is plain):
        return plain.product(a, b)
    return _Product()(a, b)


def gram(factor: Tensor) -> Tensor:
    """FFᴴ for ``(..., n, m)``, exactly symmetric. Its gradient takes one product, not two."""
    return _Gram()(factor)


@full_precision
def congruence(w: TensorLike, x: TensorLike, check: bool = True) -> Tensor:
    """WᵀXW, exactly symmetric; for complex matrices, WᴴXW.

    Args:
        w: ``(..., n, m)``, broadcast against ``x``.
        x: Symmetric matrices, ``(..., n, n)``.
        check: If false, take the symmetric part of ``x`` without asking how large the rest is.

    >>> congruence(torch.ones(2, 1), torch.eye(2))
    tensor([[2.]])
    """
    w, x = as_tensor(w), as_tensor(x)
    check_square(x)
    if w.dtype != x.dtype:
        w, x = _promoted(w, x)
    if w.ndim < 2:
        raise ValueError(f"w must be (..., n, m), but has shape {tuple(w.shape)}.")
    if w.shape[-2] != x.shape[-1]:
        raise ValueError(
            f"x must hold {w.shape[-2]}x{w.shape[-2]} matrices, but has shape {tuple(x.shape)}."
        )
    return _Congruence(check)(w, x)
