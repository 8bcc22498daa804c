"""One positive definite matrix as seen from another: C = L⁻¹YL⁻ᴴ, where X = LLᴴ.

Forming C would square the condition number. Its spectrum is found without doing so.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from riemspd import checks
from riemspd.backends import primitives
from riemspd.linalg.calculus.graphs import opaque
from riemspd.linalg.calculus.operation import Gradients, Operation
from riemspd.linalg.calculus.scalar import Log
from riemspd.linalg.decompositions.factors import cholesky, inverse_cholesky
from riemspd.linalg.decompositions.spectrum import Spectrum
from riemspd.linalg.entries import dot, lower_half, weighted_sum
from riemspd.linalg.errors import MatrixError, check_square, first_fault
from riemspd.linalg.memory import recall, with_factors_of
from riemspd.linalg.products import congruence, matmul
from riemspd.linalg.tensors import differentiable, extent, first_index, full_precision


@opaque
def _pencil(x: Tensor, y: Tensor, *, vectors: bool) -> tuple[Tensor, ...]:
    """The logarithms of C's eigenvalues and, if asked, its eigenvectors."""
    check_square(x)
    known = [(recall(matrices, "cholesky") or [None])[0] for matrices in (x, y)]
    logs, basis, failed = primitives.pencil(x.detach(), y.detach(), vectors, *known)
    widest = -2 * math.log(torch.finfo(x.dtype).eps)
    low, high = extent(logs)
    if not high - low <= widest:
        failed = failed | ~(logs.amax(-1) - logs.amin(-1) <= widest)

    def explain() -> MatrixError:
        problem = (
            f"is too ill-conditioned beside its partner for {x.dtype}. Regularise both with "
            "riemspd.nn.Shrinkage, bring their channels to one scale, or use float64."
        )
        fault = first_fault(x, positive=True) or first_fault(y, positive=True)
        return fault or MatrixError(problem, first_index(failed))

    checks.refuse(failed, "A matrix is not positive definite, or too ill-conditioned.", explain)
    return (logs, basis) if vectors else (logs,)


def _logarithm(x: Tensor, y: Tensor, logs: Tensor, vectors: Tensor) -> Tensor:
    if not differentiable(x, y):
        return Spectrum(y, logs, vectors).apply(Log(), logs)
    whitened = congruence(inverse_cholesky(x).mH, y, check=False)
    return Spectrum(whitened, logs.exp(), vectors).apply(Log(), logs)


@full_precision
def relative_logm(x: Tensor, y: Tensor, basis: Tensor | None = None) -> Tensor:
    """log C, or for a ``basis`` B the matrix B log C Bᴴ."""
    logs, vectors = _pencil(x, y, vectors=True)
    if basis is None:
        return _logarithm(x, y, logs, vectors)
    if differentiable(x, y, basis):
        return congruence(basis.mH, _logarithm(x, y, logs, vectors), check=False)
    return _logarithm(x, y, logs, matmul(basis, vectors))  # one product fewer


@full_precision
def relative_log_spectrum(x: Tensor, y: Tensor) -> Spectrum:
    """log C, with its eigenvalues and vectors."""
    logs, vectors = _pencil(x, y, vectors=True)
    return Spectrum(_logarithm(x, y, logs, vectors), logs, vectors)


class _MeanLog(Operation):
    """The weighted sum of logarithms, without keeping them or C for the gradient."""

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        _, _, weights, logs, vectors = inputs
        return weighted_sum(primitives.compose(vectors, logs), weights), ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *inputs: Tensor) -> Gradients:
        x, y, weights, logs, vectors = inputs
        grad, to_x, to_weights = grad[..., None, :, :], None, None
        if needs[2]:
            to_weights = dot(primitives.compose(vectors, logs), grad)[..., 0, 0]
        whiten = inverse_cholesky(x)
        to_y = primitives.log_differential(logs.exp(), vectors, grad)
        to_y = congruence(whiten[..., None, :, :], to_y, check=False).mul_(weights[..., None, None])
        if needs[0]:
            total = matmul(to_y.flatten(-3, -2).mH, y.flatten(-3, -2))
            turn = matmul(matmul(cholesky(x).mH, total), whiten.mH)
            to_x = congruence(whiten, -2 * lower_half(turn), check=False)
        return to_x, to_y if needs[1] else None, to_weights, None, None

    def reference(self, *inputs: Tensor) -> Tensor:
        x, y, weights, logs, vectors = inputs
        return weighted_sum(_logarithm(x[..., None, :, :], y, logs, vectors), weights)


def mean_relative_logm(x: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Σ wₖ log Cₖ for Y ``(..., K, n, n)``, and as constants each logarithm's spectrum."""
    logs, vectors = _pencil(with_factors_of(x, x[..., None, :, :]), y, vectors=True)
    return _MeanLog()(x, y, weights, logs, vectors), logs, vectors


class _LogNorm(Operation):
    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        found = _pencil(inputs[0], inputs[1], vectors=keep)
        return torch.linalg.vecdot(found[0], found[0]), found

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> Gradients:
        x, _, logs, vectors = saved
        basis, weighted = matmul(inverse_cholesky(x).mH, vectors), 2 * grad[..., None] * logs
        # The columns of the basis whiten X, and over the root of C's eigenvalues they whiten Y.
        return (
            primitives.compose(basis, -weighted) if needs[0] else None,
            primitives.compose(basis * (-logs / 2).exp()[..., None, :], weighted)
            if needs[1]
            else None,
        )

    def reference(self, *inputs: Tensor) -> Tensor:
        logarithm = relative_logm(*inputs)
        return dot(logarithm, logarithm)[..., 0, 0]


def squared_log_norm(x: Tensor, y: Tensor) -> Tensor:
    """‖log C‖², shaped ``(...)``."""
    return _LogNorm()(x, y)
