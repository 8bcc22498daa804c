"""Products of small matrices."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from riemspd.backends import plain as lapack
from riemspd.linalg.checks import check_symmetric
from riemspd.linalg.dispatch import MAX_MATMUL, MAX_PRODUCT, backend
from riemspd.linalg.entries import sym
from riemspd.linalg.errors import check_square
from riemspd.linalg.operation import Gradients, Operation
from riemspd.linalg.tensors import TensorLike, as_tensor, full_precision


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    return backend(MAX_MATMUL, a, b).product(a, b)


class _Product(Operation):
    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        return _multiply(*inputs), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        a, b = inputs
        to_a = _multiply(grad, b.mT) if needs[0] else None
        return to_a, _multiply(a.mT, grad) if needs[1] else None

    def reference(self, *inputs: Tensor) -> Tensor:
        return torch.matmul(*inputs)


class _Gram(Operation):
    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        (factor,) = inputs
        module = backend(MAX_PRODUCT, factor)
        if module is lapack:
            return self.reference(factor), ()
        return module.compose(factor, factor.new_ones(factor.shape[-1])), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        return (_multiply(grad + grad.mT, inputs[0]),)

    def reference(self, *inputs: Tensor) -> Tensor:
        return sym(inputs[0] @ inputs[0].mT)


@dataclass
class _Congruence(Operation):
    check: bool

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        w, x = inputs
        out, failed = backend(MAX_PRODUCT, w, x).congruence(w, x, self.check)
        if failed is not None:
            check_symmetric(x)
        return out, ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        w, x = inputs
        module = backend(MAX_PRODUCT, w, x, grad)
        to_w = module.congruence_pullback(w, x, grad).sum_to_size(w.shape) if needs[0] else None
        return to_w, module.congruence(w.mT, grad)[0] if needs[1] else None

    def reference(self, *inputs: Tensor) -> Tensor:
        w, x = inputs
        if self.check:
            check_symmetric(x)
        return sym(w.mT @ x @ w)


@full_precision
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """AB for matrices that broadcast, on the kernels where they are faster than ``a @ b``."""
    if a.shape[-1] != b.shape[-2] or backend(MAX_MATMUL, a, b) is lapack:
        return a @ b
    return _Product()(a, b)


def gram(factor: Tensor) -> Tensor:
    """FFᵀ for ``(..., n, m)``, exactly symmetric. Its gradient takes one product, not two."""
    return _Gram()(factor)


@full_precision
def congruence(w: TensorLike, x: TensorLike, check: bool = True) -> Tensor:
    """WᵀXW, exactly symmetric.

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
        w, x = (a.to(torch.promote_types(w.dtype, x.dtype)) for a in (w, x))
    if w.ndim < 2:
        raise ValueError(f"w must be (..., n, m), but has shape {tuple(w.shape)}.")
    if w.shape[-2] != x.shape[-1]:
        raise ValueError(
            f"x must hold {w.shape[-2]}x{w.shape[-2]} matrices, but has shape {tuple(x.shape)}."
        )
    return _Congruence(check)(w, x)
