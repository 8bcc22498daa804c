"""The primitives on plain torch: any device, any batch, any transform."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from riemspd import _torch, checks
from riemspd.backends.entries import (
    add_identity,
    center,
    diagonal,
    identity_like,
    is_symmetric,
    log_slopes,
    magnitude,
    sym,
)
from riemspd.backends.threads import joined, spread
from riemspd.backends.tolerances import CLOSE, resolution, suspect_pivot

_CUSOLVER_BATCH = 2**14  # its eigensolver refuses about twice as many matrices


def _decompose(function: Callable[[Tensor], Any], x: Tensor) -> Any:
    """One of torch's decompositions, in the pieces that suit the device."""
    if checks.on_host(x) or _torch.traced(x) or x.shape[:-2].numel() <= _CUSOLVER_BATCH:
        return spread(function, x)
    return joined([*map(function, x.flatten(0, -3).split(_CUSOLVER_BATCH))], x.shape[:-2])


def _symmetrized(x: Tensor) -> tuple[Tensor, Tensor]:
    """The Hermitian part, with the identity for a faulty matrix, on which LAPACK might raise."""
    if checks.can_look(x) and not checks.maybe((x - x.mH).bool()):
        return x, x.new_zeros(x.shape[:-2], dtype=torch.bool)
    failed, half = ~is_symmetric(x), x * 0.5
    return torch.where(failed[..., None, None], identity_like(x), half + half.mH), failed


def faulty(x: Tensor) -> Tensor:
    return _symmetrized(x)[1] if checks.can_look(x) else ~is_symmetric(x)


def _solve(low: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(low, b, upper=False)


def invert(low: Tensor) -> Tensor:
    return _solve(low, identity_like(low))


def eigh(x: Tensor, vectors: bool, sort: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    x, failed = _symmetrized(x)
    found = _decompose(torch.linalg.eigh if vectors else torch.linalg.eigvalsh, x)
    values, basis = found if vectors else (found, None)
    return values, basis, failed | (values * 0).sum(-1).isnan()


def cholesky(x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    x, failed = _symmetrized(x)
    low, info = torch.linalg.cholesky_ex(x)
    eps, root = torch.finfo(x.dtype).eps, diagonal(x).sqrt()
    failed, inverted = failed | info.bool(), invert(low) if inverse else None
    if checks.maybe(diagonal(low) <= suspect_pivot(eps) ** 0.5 * root):
        # Row i of the inverse tells how much of each diagonal entry's rounding reached pivot i.
        rows = invert(low) if inverted is None else inverted
        growth = torch.linalg.vector_norm(rows * root[..., None, :], dim=-1).amax(-1)
        failed = failed | ~(growth <= resolution(x.shape[-1], eps) ** -0.5)
    return low if inverted is None else inverted, failed


def below(x: Tensor, floor: Tensor) -> Tensor:
    x, failed = _symmetrized(x)
    low, info = torch.linalg.cholesky_ex(add_identity(x, -floor))
    return failed | info.bool() | (diagonal(low) * 0).sum(-1).isnan()


def pencil(
    x: Tensor, y: Tensor, vectors: bool, low: Tensor | None = None, other: Tensor | None = None
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Decomposes (C/g² - g²C⁻¹)/2, whose norm is only the root of C's condition number."""
    low, failed = cholesky(x, False) if low is None else (low, False)
    other, failed_too = cholesky(y, False) if other is None else (other, False)
    m = _solve(low, other)
    close = torch.linalg.matrix_norm(m - identity_like(m), keepdim=True) <= CLOSE
    inverse = invert(m)
    gain = magnitude(m).sqrt() / magnitude(inverse).sqrt()
    m, inverse = m / gain, inverse * gain
    target = product(m, m.mH) - product(inverse.mH, inverse)
    any_close = checks.maybe(close)
    if any_close:
        # C - I has the vectors of C, and forming it from Y - X cancels nothing.
        target = torch.where(close, _solve(low, _solve(low, sym(y - x)).mH) * 2, target)
    values, basis, unresolved = eigh((target + target.mH) * 0.25, vectors, False)
    logs = values.asinh().add(gain[..., 0].log(), alpha=2)
    if any_close:
        logs = torch.where(close[..., 0], values.log1p(), logs)
    return logs, basis, unresolved | failed | failed_too


def svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    finite = x.nan_to_num(0.0, 0.0, 0.0)  # or LAPACK would raise
    left, values, right = _decompose(lambda x: torch.linalg.svd(x, full_matrices=False), finite)
    # With clustered values, divide and conquer leaves its vectors short of orthonormal.
    return _polished(left), values, _polished(right.mH)


def _polished(q: Tensor) -> Tensor:
    """One Newton-Schulz step, at the sizes where LAPACK divides."""
    return q if q.shape[-1] <= 25 else product(q, add_identity(product(q.mH, q) / -2, 1.5))


def orthonormalize(x: Tensor) -> Tensor:
    q, r = torch.linalg.qr(x)
    return torch.where(diagonal(r)[..., None, :] < 0, -q, q)


def product(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype != b.dtype:  # a real factor beside a complex one
        a, b = (x.to(torch.promote_types(a.dtype, b.dtype)) for x in (a, b))
    if a.dtype in (torch.float32, torch.complex64) and _torch.coarse_products() and not a.is_mps:
        wide = torch.promote_types(a.dtype, torch.float64)
        return (a.to(wide) @ b.to(wide)).to(a.dtype)
    return a @ b


def congruence(w: Tensor, x: Tensor, check: bool = False) -> tuple[Tensor, Tensor | None]:
    out = sym(product(w.mH, product(x, w)))
    return out, faulty(x).expand(out.shape[:-2]) if check else None


def congruence_pullback(w: Tensor, x: Tensor, grad: Tensor) -> Tensor:
    return product(product(sym(x), w), grad + grad.mH)


def compose(vectors: Tensor, values: Tensor) -> Tensor:
    return sym(product(vectors * values[..., None, :], vectors.mH))


def weigh(vectors: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    inner = weights * product(product(vectors.mH, x), vectors)
    return sym(product(product(vectors, inner), vectors.mH))


def log_differential(values: Tensor, vectors: Tensor, x: Tensor) -> Tensor:
    return weigh(vectors, x, log_slopes(values[..., :, None], values[..., None, :]))


def separation(u: Tensor, f: Tensor, v: Tensor, g: Tensor) -> Tensor:
    terms = product(u.mH, v) * (g[..., None, :] - f[..., :, None])
    size = magnitude(terms).clamp(min=torch.finfo(terms.dtype).tiny)
    return size * torch.linalg.matrix_norm(terms / size, keepdim=True)


def scatter(x: Tensor) -> tuple[Tensor, Tensor]:
    centered = center(x)
    return x.mean(-1, keepdim=True), sym(product(centered, centered.mT))


def variances(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(center(x), dim=-1).square() / x.shape[-1]
