"""Eigenvalues and eigenvectors for their own sake."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riemspd import _torch, checks
from riemspd.backends import plain, primitives
from riemspd.backends.entries import diagonal, identity_like, magnitude, sym
from riemspd.backends.small.matrix import Matrix
from riemspd.backends.tolerances import resolution
from riemspd.linalg.calculus.graphs import opaque
from riemspd.linalg.calculus.operation import Gradients, Operation
from riemspd.linalg.decompositions.factors import inverse_cholesky
from riemspd.linalg.errors import check_square, check_symmetric, refuse_matrices
from riemspd.linalg.few import on_few
from riemspd.linalg.memory import factored
from riemspd.linalg.products import congruence, matmul
from riemspd.linalg.tensors import TensorLike, as_tensor, differentiable, full_precision

_TIED = (
    "The eigenvectors of a repeated eigenvalue have no derivative, and this result needs one. Use "
    "logm, expm, sqrtm, invsqrtm or powm, which are exact there."
)


class Eigh(NamedTuple):
    """What :func:`eigh` returns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


@opaque
def _solve(x: Tensor, *, vectors: bool) -> tuple[Tensor, ...]:
    values, basis, failed = primitives.eigh(x.detach(), vectors, True)
    refuse_matrices(x, failed)
    return (values, basis) if vectors else (values,)


def _couplings(values: Tensor) -> tuple[Tensor, Tensor]:
    """1/(λj - λi), or 0 for a tie, and which pairs are tied to working precision."""
    gaps = values[..., None, :] - values[..., :, None]
    noise = resolution(values.shape[-1], torch.finfo(values.dtype).eps)
    tied = gaps.abs() <= noise * values.abs().amax(-1)[..., None, None]
    return ~tied / torch.where(tied, 1, gaps), tied & (identity_like(values) == 0)


def _pullback(
    values: Tensor, vectors: Tensor, to_values: Tensor | None, to_vectors: Tensor | None
) -> Tensor:
    if to_values is None:
        to_values = torch.zeros_like(values)
    if to_vectors is None:
        compose = plain.compose if torch.is_grad_enabled() else primitives.compose
        return compose(vectors, to_values)
    (coupling, tied), turn = _couplings(values), plain.product(vectors.mH, to_vectors)
    if checks.maybe(tied):
        # Ties are harmless only to a loss that sees nothing of them but their eigenvectors' span.
        small = torch.finfo(turn.dtype).eps ** 0.5 * magnitude(turn)
        sees_basis = (turn - turn.mH).detach().abs() > small
        checks.refuse(tied & (sees_basis | (to_values[..., None, :] != 0)), _TIED)
    inner = turn * coupling + identity_like(values) * to_values[..., None, :]
    return plain.congruence(vectors.mH, inner)[0]


class _Eigh(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        return values.clone(), vectors.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*output)
        ctx.save_for_forward(*output)

    @staticmethod
    @full_precision
    def backward(ctx: Any, to_values: Tensor | None, to_vectors: Tensor | None) -> tuple:
        values, vectors = ctx.saved_tensors
        return _pullback(values, vectors, to_values, to_vectors), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *constants: None) -> tuple[Tensor, Tensor]:
        values, vectors = ctx.saved_tensors
        rotated = plain.congruence(vectors, tangent)[0]
        return diagonal(rotated).clone(), plain.product(vectors, rotated * _couplings(values)[0])


class _Joined(Operation):
    """The eigenvalues as a row above the eigenvectors: a node of a graph has one value."""

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        _, values, vectors = inputs
        return torch.cat([values[..., None, :], vectors], -2), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        _, values, vectors = inputs
        to_vectors = grad[..., 1:, :]
        used = to_vectors if checks.maybe(to_vectors != 0) else None
        return _pullback(values, vectors, grad[..., 0, :].real, used), None, None

    def reference(self, *inputs: Tensor) -> Tensor:
        return self.forward(False, inputs[0], *_Eigh.apply(*inputs))[0]


def eigh(x: TensorLike) -> Eigh:
    """Ascending eigenvalues ``(..., n)`` and eigenvectors as columns of symmetric matrices.

    At repeated eigenvalues the gradient is exact for any symmetric function of them, and for a
    function of the span of their eigenvectors. One that needs more is an error.

    >>> eigh([[2.0, 0.0], [0.0, 1.0]]).eigenvalues.tolist()
    [1.0, 2.0]
    """
    found = on_few(_columns, x)
    return _checked_eigh(as_tensor(x)) if found is None else Eigh(*found)


def _columns(matrix: Matrix) -> tuple:
    values, rows = matrix.spectrum()
    return values, rows.T


@checks.checked
def _checked_eigh(x: Tensor) -> Eigh:
    check_square(x)
    factors = _solve(x, vectors=True)
    if not differentiable(x):
        return Eigh(*factors)
    if torch.compiler.is_compiling():
        joined = _Joined()(x, *factors)
        return Eigh(joined[..., 0, :].real, joined[..., 1:, :])
    levels = _torch.derivative_levels()
    if "Jvp" in levels and len(levels) > 1:
        checks.refuse(_couplings(factors[0])[1], _TIED)
    if levels.count("Jvp") > 1:  # which a Function's jvp would not follow
        return Eigh(*torch.linalg.eigh(sym(x)))
    return Eigh(*_Eigh.apply(x, *factors))


def eigvalsh(x: TensorLike) -> Tensor:
    """Ascending eigenvalues ``(..., n)`` of symmetric matrices ``(..., n, n)``.

    >>> eigvalsh([[2.0, 0.0], [0.0, 1.0]]).tolist()
    [1.0, 2.0]
    """
    found = on_few(lambda matrix: matrix.spectrum(False)[0], x)
    if found is not None:
        return found
    x = as_tensor(x)
    check_square(x)
    return eigh(x).eigenvalues if differentiable(x) else _solve(x, vectors=False)[0]


@checks.checked
def generalized_eigh(a: TensorLike, b: TensorLike) -> Eigh:
    """Solve AV = BV diag(λ) with VᵀBV = I, for ascending λ, as common spatial patterns do.

    Args:
        a: Symmetric matrices, ``(..., n, n)``.
        b: Positive definite matrices, broadcast against them.

    >>> generalized_eigh([[2.0, 0.0], [0.0, 3.0]], [[1.0, 0.0], [0.0, 4.0]]).eigenvalues.tolist()
    [0.75, 2.0]
    """
    a, b = as_tensor(a), as_tensor(b)
    check_symmetric(a, "a")
    check_square(b, "b")
    whiten = inverse_cholesky(factored(b.to(torch.promote_types(a.dtype, b.dtype)), "b")).mH
    values, vectors = eigh(congruence(whiten, a, check=False))
    return Eigh(values, matmul(whiten, vectors))
