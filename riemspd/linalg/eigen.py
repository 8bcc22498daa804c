"""Eigenvalues and eigenvectors for their own sake."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from riemspd.backends.tolerances import resolution
from riemspd.linalg.dispatch import MAX_EIGEN, backend
from riemspd.linalg.entries import diagonal, identity_like, sym
from riemspd.linalg.errors import check_square, explain
from riemspd.linalg.tensors import (
    TensorLike,
    anywhere,
    as_tensor,
    differentiable,
    full_precision,
    uncompiled,
)


class Eigh(NamedTuple):
    """What :func:`eigh` returns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def _solve(x: Tensor, vectors: bool) -> tuple[Tensor, Tensor]:
    check_square(x)
    values, basis, failed = backend(MAX_EIGEN, x).eigh(x.detach(), vectors, sort=True)
    if failed is not None:
        explain(x, failed)
    return values, basis


def _couplings(values: Tensor) -> tuple[Tensor, Tensor]:
    """1/(λj - λi), or 0 for a tie, and which pairs are tied to working precision."""
    gaps = values[..., None, :] - values[..., :, None]
    noise = resolution(values.shape[-1], torch.finfo(values.dtype).eps)
    tied = gaps.abs() <= noise * values.abs().amax(-1)[..., None, None]
    return ~tied / torch.where(tied, 1, gaps), tied & (identity_like(values) == 0)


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
        if to_values is None:
            to_values = torch.zeros_like(values)
        if to_vectors is None:
            if torch.is_grad_enabled():
                return sym((vectors * to_values[..., None, :]) @ vectors.mT), None, None
            return (
                backend(MAX_EIGEN, vectors, to_values[..., None]).compose(vectors, to_values),
                None,
                None,
            )
        (coupling, tied), turn = _couplings(values), vectors.mT @ to_vectors
        if anywhere(tied):
            _check_ties(tied, turn.detach(), to_values.detach())
        inner = turn * coupling + identity_like(values) * to_values[..., None, :]
        return sym(vectors @ inner @ vectors.mT), None, None

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *constants: None) -> tuple[Tensor, Tensor]:
        values, vectors = ctx.saved_tensors
        rotated = vectors.mT @ sym(tangent) @ vectors
        return diagonal(rotated).clone(), vectors @ (rotated * _couplings(values)[0])


def _check_ties(tied: Tensor, turn: Tensor, to_values: Tensor) -> None:
    """Ties are harmless only to a loss that sees nothing of them but their eigenvectors' span."""
    small = torch.finfo(turn.dtype).eps ** 0.5 * turn.abs().amax((-2, -1), keepdim=True)
    sees_basis = (turn - turn.mT).abs() > small
    _refuse(tied & (sees_basis | (to_values[..., None, :] != 0)))


def _refuse(tied: Tensor) -> None:
    if anywhere(tied):
        raise ValueError(
            "The eigenvectors of a repeated eigenvalue have no derivative, and this result needs "
            "one. Use logm, expm, sqrtm, invsqrtm or powm, which are exact there."
        )


def _levels() -> list[str]:
    """The derivatives that ``torch.func`` is taking."""
    kinds = (level.key().name for level in torch._C._functorch.get_interpreter_stack() or ())
    return [kind for kind in kinds if kind in ("Jvp", "Grad")]


@uncompiled
def eigh(x: TensorLike) -> Eigh:
    """Ascending eigenvalues ``(..., n)`` and eigenvectors as columns of symmetric matrices.

    At repeated eigenvalues the gradient is exact for any symmetric function of them, and for a
    function of the span of their eigenvectors. One that needs more is an error.

    >>> eigh([[2.0, 0.0], [0.0, 1.0]]).eigenvalues.tolist()
    [1.0, 2.0]
    """
    x = as_tensor(x)
    factors = _solve(x, vectors=True)
    if not differentiable(x):
        return Eigh(*factors)
    levels = _levels()
    if "Jvp" in levels and len(levels) > 1:
        _refuse(_couplings(factors[0])[1])
    if levels.count("Jvp") > 1:  # which a Function's jvp would not follow
        return Eigh(*torch.linalg.eigh(sym(x)))
    return Eigh(*_Eigh.apply(x, *factors))


@uncompiled
def eigvalsh(x: TensorLike) -> Tensor:
    """Ascending eigenvalues ``(..., n)`` of symmetric matrices ``(..., n, n)``.

    >>> eigvalsh([[2.0, 0.0], [0.0, 1.0]]).tolist()
    [1.0, 2.0]
    """
    x = as_tensor(x)
    return eigh(x).eigenvalues if differentiable(x) else _solve(x, vectors=False)[0]
