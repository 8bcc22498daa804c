"""The primitives on the lane kernels."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from riemspd import _torch
from riemspd.backends import plain
from riemspd.backends.cpu.launch import launch
from riemspd.backends.shapes import batch_shape

MIN_BATCH = 8  # smaller batches would leave lanes empty, and are not worth a compilation

# The sizes beyond which LAPACK and BLAS win. Chains of products stop at _MAX_PRODUCT.
_MAX_PRODUCT = 128
_MAX_SIZE = {"eigh": 256, "pencil": 256, "product": 24} | dict.fromkeys(
    ("faulty", "cholesky", "below", "svd", "orthonormalize"), 192
)


def accepts(primitive: str, *tensors: Tensor) -> bool:
    dtype = tensors[0].dtype
    for x in tensors:
        if not (x.is_cpu and x.dtype is dtype and _torch.has_storage(x) and x.numel()):
            return False
    return dtype in (torch.float32, torch.float64)


def prefers(primitive: str, *tensors: Tensor) -> bool:
    return _worthwhile(primitive, *[x.shape for x in tensors])


@functools.lru_cache(maxsize=256)
def _worthwhile(primitive: str, *shapes: tuple[int, ...]) -> bool:
    if primitive in ("compose", "log_differential"):  # one operand holds eigenvalues
        shapes = shapes[:1] if primitive == "compose" else shapes[1:]
    count = math.prod(np.broadcast_shapes(*(shape[:-2] for shape in shapes)))
    size = max(side for shape in shapes for side in shape[-2:])
    largest = _MAX_SIZE.get(primitive, _MAX_PRODUCT)
    # BLAS multiplies well, so a product needs fuller lanes than a decomposition does.
    enough = size if largest <= _MAX_PRODUCT else size // 4
    return size <= largest and count >= max(MIN_BATCH, enough)


def _status(failed: Tensor | None, batch: tuple[int, ...]) -> Tensor:
    return torch.zeros(batch, dtype=torch.bool, device="cpu") if failed is None else failed


def _by_rows(symmetric: Tensor) -> Tensor:
    """The same matrices in row order, for kernels that work in place."""
    return symmetric.mT if symmetric.stride(-2) == 1 else symmetric


def faulty(x: Tensor) -> Tensor:
    """The matrices that are not finite and symmetric."""
    return _status(launch("cholesky", x.shape[:-2], [x, None], [None, None], True), x.shape[:-2])


def eigh(x: Tensor, vectors: bool, sort: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    """Eigenvalues, eigenvectors as columns if asked, and the failures."""
    values = x.new_empty(x.shape[:-1])
    rows = x.new_empty(x.shape) if vectors else None
    failed = launch("eigh", x.shape[:-2], [_by_rows(x)], [values[..., None, :], rows], sort)
    return values, None if rows is None else rows.mT, _status(failed, x.shape[:-2])


def cholesky(x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    """The lower Cholesky factor or its inverse, and the failures."""
    out = x.new_empty(x.shape)
    failed = launch("cholesky", x.shape[:-2], [x, None], [None, out] if inverse else [out, None])
    return out, _status(failed, x.shape[:-2])


def below(x: Tensor, floor: Tensor) -> Tensor:
    """The matrices that are faulty or may have an eigenvalue below ``floor``, ``(..., 1, 1)``."""
    return _status(launch("cholesky", x.shape[:-2], [x, floor], [None, None]), x.shape[:-2])


def pencil(
    x: Tensor, y: Tensor, vectors: bool, low: Tensor | None = None
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The logarithms of the eigenvalues of L⁻¹YL⁻ᵀ for X = LLᵀ, its vectors, and the failures."""
    batch, n = batch_shape(x, y), x.shape[-1]
    values, gain = x.new_empty(*batch, n), x.new_empty(*batch, 1)
    rows = x.new_empty(*batch, n, n) if vectors else None
    failed = launch(
        "pencil", batch, [x, _by_rows(y)], [values[..., None, :], gain[..., None], rows]
    )
    logs = values.abs().log1p_().copysign_(values).add_(gain.log_(), alpha=2)
    return logs, None if rows is None else rows.mT, _status(failed, batch)


def svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """U, σ and V of a tall X = U diag(σ) Vᵀ, unsorted."""
    *batch, n, m = x.shape
    left, right = x.new_empty(*batch, m, n), x.new_empty(*batch, m, m)
    values = x.new_empty(*batch, m)
    failed = launch("svd", x.shape[:-2], [x], [left, values[..., None, :], right])
    # Only LAPACK completes the basis of a matrix without full rank.
    return (left.mT, values, right.mT) if failed is None else plain.svd(x)


def orthonormalize(x: Tensor) -> Tensor:
    """The Q of X = QR, where R has a positive diagonal."""
    out = x.new_empty(x.shape)
    failed = launch("orthonormalize", x.shape[:-2], [x.contiguous()], [out])
    return out if failed is None else plain.orthonormalize(x)


def product(a: Tensor, b: Tensor) -> Tensor:
    """AB."""
    batch = batch_shape(a, b)
    out = a.new_empty(*batch, a.shape[-2], b.shape[-1])
    launch("product", batch, [a, b, None], [out])
    return out


def congruence(w: Tensor, x: Tensor, check: bool = False) -> tuple[Tensor, Tensor | None]:
    """WᵀXW for the symmetric part of X, and with ``check`` the faulty X."""
    batch, m = batch_shape(w, x), w.shape[-1]
    out = x.new_empty(*batch, m, m)
    failed = launch("congruence", batch, [w, x], [out], check)
    return out, _status(failed, batch) if check else None


def weigh(vectors: Tensor, x: Tensor, weights: Tensor, logarithm: bool = False) -> Tensor:
    """U (K ∘ UᵀXU) Uᵀ for symmetric weights K and the symmetric part of X."""
    batch = batch_shape(vectors, x, weights)
    out = x.new_empty(*batch, *x.shape[-2:])
    launch("weigh", batch, [vectors, x, weights], [out], logarithm)
    return out


def log_differential(values: Tensor, vectors: Tensor, x: Tensor) -> Tensor:
    """``weigh`` by the logarithm's divided differences, which are never stored."""
    logs = (values / values[..., :1]).log_()
    return weigh(vectors, x, torch.stack([values, logs], -2), logarithm=True)


def compose(vectors: Tensor, values: Tensor) -> Tensor:
    """U diag(λ) Uᵀ."""
    batch = batch_shape(vectors, values[..., None])
    out = vectors.new_empty(*batch, vectors.shape[-2], vectors.shape[-2])
    launch("compose", batch, [vectors, values[..., None, :]], [out])
    return out


def congruence_pullback(w: Tensor, x: Tensor, grad: Tensor) -> Tensor:
    """The gradient of WᵀXW in W: 2XWG, for the symmetric parts of X and G."""
    out = w.new_empty(*grad.shape[:-2], *w.shape[-2:])
    launch("product", grad.shape[:-2], [x, w, grad], [out])
    return out
