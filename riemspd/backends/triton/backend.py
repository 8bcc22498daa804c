"""The primitives, on the Triton kernels. None of them waits for the device."""

import os

import torch
from torch import Tensor

from riemspd import _torch
from riemspd.backends.shapes import batch_shape
from riemspd.backends.triton.launch import MAX_TILE, launch, packed, repeating, runs_on

#: Jacobi finds the small eigenvalues of a graded matrix, so that they need no second look.
RELATIVE_ACCURACY = True


def accepts(primitive: str, *tensors: Tensor) -> bool:
    """Real matrices that fit a tile, on one CUDA device, or on the CPU in Triton's interpreter."""
    dtype, device = tensors[0].dtype, tensors[0].device
    for x in tensors:
        if not (x.dtype is dtype and x.device == device and _torch.has_storage(x) and x.numel()):
            return False
    # The last operand of compose, and the first of log_differential, holds eigenvalues.
    n, m = tensors[1 if primitive == "log_differential" else 0].shape[-2:]
    tall = m < n and primitive in ("svd", "orthonormalize", "compose")
    fits = max(n, m) <= MAX_TILE and (m == n or tall or primitive == "congruence")
    if not (fits and dtype in (torch.float32, torch.float64)):
        return False
    return device.type == "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else runs_on(device)


def prefers(primitive: str, *tensors: Tensor) -> bool:
    """Never: the kernels have not been timed on a device, so they run only when asked for."""
    return False


def _status(like: Tensor, batch: tuple[int, ...]) -> Tensor:
    return like.new_empty(batch, dtype=torch.bool)


def faulty(x: Tensor) -> Tensor:
    """Which matrices are not finite and symmetric."""
    failed = _status(x, x.shape[:-2])
    launch("faulty", x.shape[:-2], x.shape[-1:], packed(x), failed)
    return failed


def eigh(x: Tensor, vectors: bool, sort: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    """Eigenvalues, which are always sorted, eigenvectors as columns if asked, and the failures."""
    batch, n = x.shape[:-2], x.shape[-1]
    values, failed = x.new_empty(*batch, n), _status(x, batch)
    basis = x.new_empty(x.shape) if vectors else None
    launch("eigh", batch, (n,), packed(x), values, basis, failed)
    return values, basis, failed


def cholesky(x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    """The lower Cholesky factor or its inverse, and the failures."""
    batch, n = x.shape[:-2], x.shape[-1]
    out, failed = x.new_empty(x.shape), _status(x, batch)
    results = (None, out) if inverse else (out, None)
    launch("cholesky", batch, (n,), *repeating(x, batch), None, 0, *results, failed)
    return out, failed


def invert(low: Tensor) -> Tensor:
    """The inverse of a lower triangular matrix."""
    out = low.new_empty(low.shape)
    launch("invert", low.shape[:-2], low.shape[-1:], packed(low), out)
    return out


def below(x: Tensor, floor: Tensor) -> Tensor:
    """The matrices that are faulty or may have an eigenvalue below ``floor``, ``(..., 1, 1)``."""
    batch, n = batch_shape(x, floor), x.shape[-1]
    failed = _status(x, batch)
    operands = *repeating(x, batch), *repeating(floor, batch)
    launch("cholesky", batch, (n,), *operands, None, None, failed)
    return failed


def pencil(
    x: Tensor, y: Tensor, vectors: bool, low: Tensor | None = None, other: Tensor | None = None
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The logarithms of the eigenvalues of L⁻¹YL⁻ᵀ for X = LLᵀ, its vectors, and the failures."""
    batch, n = batch_shape(x, y), x.shape[-1]
    logs, failed = x.new_empty(*batch, n), _status(x, batch)
    basis = x.new_empty(*batch, n, n) if vectors else None
    operands = [part for a in (x, y, low, other) for part in repeating(a, batch)]
    launch("pencil", batch, (n,), *operands, logs, basis, failed)
    return logs, basis, failed


def svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """U, σ and V of a tall X = U diag(σ) Vᵀ, unsorted."""
    batch, (n, m) = x.shape[:-2], x.shape[-2:]
    left, values, right = x.new_empty(x.shape), x.new_empty(*batch, m), x.new_empty(*batch, m, m)
    launch("svd", batch, (n, m), packed(x), left, values, right)
    return left, values, right


def orthonormalize(x: Tensor) -> Tensor:
    """The Q of X = QR, where R has a positive diagonal."""
    out = x.new_empty(x.shape)
    launch("orthonormalize", x.shape[:-2], x.shape[-2:], packed(x), out)
    return out


def congruence(w: Tensor, x: Tensor, check: bool = False) -> tuple[Tensor, Tensor | None]:
    """WᵀXW for the symmetric part of X, and with ``check`` which X are faulty."""
    batch, (n, m) = batch_shape(w, x), w.shape[-2:]
    out, failed = x.new_empty(*batch, m, m), _status(x, batch)
    launch("congruence", batch, (n, m), *repeating(w, batch), *repeating(x, batch), out, failed)
    return out, failed if check else None


def compose(vectors: Tensor, values: Tensor) -> Tensor:
    """U diag(λ) Uᵀ."""
    values, (n, m) = values[..., None, :], vectors.shape[-2:]
    batch = batch_shape(vectors, values)
    out = vectors.new_empty(*batch, n, n)
    launch("compose", batch, (n, m), *repeating(vectors, batch), *repeating(values, batch), out)
    return out


def _weigh(vectors: Tensor, x: Tensor, weights: Tensor, logarithm: bool) -> Tensor:
    batch, n = batch_shape(vectors, x, weights), x.shape[-1]
    out = x.new_empty(*batch, n, n)
    operands = *repeating(vectors, batch), *repeating(x, batch), *repeating(weights, batch)
    launch("weigh", batch, (n,), *operands, out, LOGARITHM=logarithm)
    return out


def weigh(vectors: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """U (K ∘ UᵀXU) Uᵀ for symmetric weights K and the symmetric part of X."""
    return _weigh(vectors, x, weights.expand(*weights.shape[:-2], *x.shape[-2:]), logarithm=False)


def log_differential(values: Tensor, vectors: Tensor, x: Tensor) -> Tensor:
    """``weigh`` by the logarithm's divided differences, which are never stored."""
    return _weigh(vectors, x, values[..., None, :], logarithm=True)
