"""The decompositions and products on plain torch: any device, any batch, any transform.

``kernels.backend`` has the same functions. None of them tracks gradients on purpose, and the
last result of a decomposition marks the matrices that failed, or is None.
"""

import math

import torch
from torch import Tensor

from riemspd.backends.threads import spread
from riemspd.backends.tolerances import CLOSE, resolution, suspect_pivot
from riemspd.linalg.entries import add_identity, diagonal, identity_like, sym
from riemspd.linalg.errors import is_symmetric
from riemspd.linalg.scalar import Log
from riemspd.linalg.tensors import anywhere, finite, smallest, transformed


def _marked(sound: Tensor, failed: Tensor | None = None) -> Tensor | None:
    """Add the matrices that are not ``sound`` to those that ``failed``."""
    if not anywhere(~sound):
        return failed
    return ~sound if failed is None else failed | ~sound


def _exactly_symmetric(x: Tensor) -> bool:
    """A test of the whole batch in one operation. It fails on NaN, but not on infinity."""
    return x.is_meta or (not transformed() and torch.equal(x, x.mT))


def _symmetrized(x: Tensor) -> tuple[Tensor, Tensor | None]:
    return (x, None) if _exactly_symmetric(x) else (sym(x), _marked(is_symmetric(x)))


def faulty(x: Tensor) -> Tensor | None:
    return None if _exactly_symmetric(x) and finite(x) else _marked(is_symmetric(x))


def _solve(low: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(low, b, upper=False)


def eigh(x: Tensor, vectors: bool, sort: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    x, failed = _symmetrized(x)
    if failed is None:
        try:
            found = spread(torch.linalg.eigh if vectors else torch.linalg.eigvalsh, x)
        except torch.linalg.LinAlgError:
            failed = _marked(is_symmetric(x))
            if failed is None:
                raise
        else:
            values, basis = found if vectors else (found, None)
            return values, basis, None if finite(values) else _marked(values.isfinite().all(-1))
    return diagonal(x), x, failed


def cholesky(x: Tensor, inverse: bool) -> tuple[Tensor, Tensor | None]:
    x, failed = _symmetrized(x)
    low, info = torch.linalg.cholesky_ex(x)
    eps, root = torch.finfo(x.dtype).eps, diagonal(x).sqrt()
    inverted = _solve(low, identity_like(x)) if inverse else None
    if anywhere(info) or not smallest(diagonal(low) / root) > math.sqrt(suspect_pivot(eps)):
        # Row i of the inverse tells how much of each diagonal entry's rounding reached pivot i.
        rows = _solve(low, identity_like(x)) if inverted is None else inverted
        growth = torch.linalg.vector_norm(rows * root[..., None, :], dim=-1).amax(-1)
        failed = _marked((info == 0) & (growth <= resolution(x.shape[-1], eps) ** -0.5), failed)
    return low if inverted is None else inverted, failed


def below(x: Tensor, floor: Tensor) -> Tensor | None:
    x, failed = _symmetrized(x)
    low, info = torch.linalg.cholesky_ex(add_identity(x, -floor))
    if not anywhere(info) and finite(diagonal(low)):
        return failed
    return _marked((info == 0) & diagonal(low).isfinite().all(-1), failed)


def pencil(x: Tensor, y: Tensor, vectors: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
    if x.shape == y.shape:
        factors, failed = cholesky(torch.stack([x, y]), False)
        low, other = factors.unbind()
    else:
        (low, failed), (other, failed_too) = cholesky(x, False), cholesky(y, False)
        failed = failed_too if failed is None else failed
    if failed is not None:
        return diagonal(x), None, failed
    m = _solve(low, other)
    gap = torch.linalg.matrix_norm(m - identity_like(m))
    close = None if smallest(gap) > CLOSE else gap <= CLOSE
    if close is not None:
        # C - I has the vectors of C, and forming it from B - A cancels nothing.
        excess = sym(_solve(low, _solve(low, sym(y - x)).mT))
        excess = torch.where(close[..., None, None], excess, 0)
        values, near_basis = spread(torch.linalg.eigh, excess)
        if not anywhere(~close):
            return values.log1p(), near_basis, None
    found = spread(torch.linalg.svd if vectors else torch.linalg.svdvals, m)
    basis, singular = found[:2] if vectors else (None, found)
    logs = singular.log().mul_(2)
    if close is not None:
        logs = torch.where(close[..., None], values.log1p(), logs)
        basis = basis if basis is None else torch.where(close[..., None, None], near_basis, basis)
    return logs, basis, None


def svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    left, values, right = spread(lambda x: torch.linalg.svd(x, full_matrices=False), x)
    # With clustered values, divide and conquer leaves its vectors short of orthonormal.
    return _polished(left), values, _polished(right.mT)


def _polished(q: Tensor) -> Tensor:
    """One Newton-Schulz step, at the sizes where LAPACK divides."""
    return q if q.shape[-1] <= 25 else q @ add_identity(q.mT @ q / -2, 1.5)


def orthonormalize(x: Tensor) -> Tensor:
    q, r = torch.linalg.qr(x)
    return torch.where(diagonal(r)[..., None, :] < 0, -q, q)


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def congruence(w: Tensor, x: Tensor, check: bool = False) -> tuple[Tensor, Tensor | None]:
    return sym(w.mT @ (x @ w)), faulty(x) if check else None


def weigh(vectors: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    return sym(vectors @ (weights * (vectors.mT @ x @ vectors)) @ vectors.mT)


def log_differential(values: Tensor, vectors: Tensor, x: Tensor) -> Tensor:
    return weigh(vectors, x, Log().slopes(values[..., :, None], values[..., None, :]))


def compose(vectors: Tensor, values: Tensor) -> Tensor:
    return sym((vectors * values[..., None, :]) @ vectors.mT)


def congruence_pullback(w: Tensor, x: Tensor, grad: Tensor) -> Tensor:
    return sym(x) @ w @ (grad + grad.mT)
