"""The primitives on the lane kernels. ``primitives`` says what each one means."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from riemspd import _torch
from riemspd.backends import plain
from riemspd.backends.cpu.launch import launch
from riemspd.backends.cpu.layout import CHECK_ONLY, INVERT_ONLY

MIN_BATCH = 8  # smaller batches of small matrices are not worth a compilation

# The sizes beyond which LAPACK and BLAS win: for decompositions, and for the rest.
_MAX_DECOMPOSED = 384
_MAX_SIZE = {"product": 24, "compose": 256, "orthonormalize": 128} | dict.fromkeys(
    ("congruence", "congruence_pullback", "weigh", "log_differential", "separation"), 128
)

_MANY_SAMPLES, _MAX_CHANNELS = 2**16, 128  # for the kernels of signals

_DTYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)

# The places of the operands that are vectors, and of all that are real beside complex ones.
_VECTORS = {"compose": (1,), "log_differential": (0,), "separation": (1, 3)}
_REAL = _VECTORS | {"below": (1,), "weigh": (2,)}


def accepts(primitive: str, *tensors: Tensor) -> bool:
    real = _REAL.get(primitive, ())
    dtype = tensors[0 in real].dtype
    if dtype not in _DTYPES or (primitive in ("scatter", "variances") and dtype.is_complex):
        return False
    for i, x in enumerate(tensors):
        expected = dtype.to_real() if i in real else dtype
        if not (x.is_cpu and x.dtype is expected and _torch.has_storage(x) and x.numel()):
            return False
    return True


def prefers(primitive: str, *tensors: Tensor) -> bool:
    return _worthwhile(primitive, *[x.shape for x in tensors])


@functools.lru_cache(maxsize=256)
def _worthwhile(primitive: str, *shapes: tuple[int, ...]) -> bool:
    if primitive == "variances":
        return math.prod(shapes[0]) >= _MANY_SAMPLES
    if primitive == "scatter":
        *_, channels, samples = shapes[0]
        return math.prod(shapes[0]) >= _MANY_SAMPLES and channels <= min(
            samples // 2, _MAX_CHANNELS
        )
    shapes = tuple(s for i, s in enumerate(shapes) if i not in _VECTORS.get(primitive, ()))
    count = math.prod(np.broadcast_shapes(*(shape[:-2] for shape in shapes)))
    size = max(side for shape in shapes for side in shape[-2:])
    if size > _MAX_SIZE.get(primitive, _MAX_DECOMPOSED):
        return False
    if primitive == "product":
        return count >= max(MIN_BATCH, size)
    if size <= 32:
        return count >= (5 if size >= 16 else MIN_BATCH)
    # Empty lanes cost as much as full ones, and BLAS multiplies better than LAPACK decomposes.
    return count >= (size // 2 if primitive in _MAX_SIZE else MIN_BATCH if size <= 64 else 12)


def _by_rows(hermitian: Tensor) -> Tensor:
    """The same matrices in row order, for kernels that leave a result in their place."""
    if hermitian.stride(-1) == 1:
        return hermitian
    return hermitian.mH if hermitian.stride(-2) == 1 else hermitian


def faulty(x: Tensor) -> Tensor:
    return launch("cholesky", (x, None), (None, None), CHECK_ONLY)[-1]


def eigh(x: Tensor, vectors: bool, sort: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    n = x.shape[-1]
    values, rows, failed = launch("eigh", (_by_rows(x),), ((n,), (n, n) if vectors else None), sort)
    return values, rows.mT if vectors else None, failed


def cholesky(x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
    n = x.shape[-1]
    results = launch("cholesky", (x, None), (None, (n, n)) if inverse else ((n, n), None))
    return results[inverse], results[-1]


def invert(low: Tensor) -> Tensor:
    n = low.shape[-1]
    return launch("cholesky", (low, None), (None, (n, n)), INVERT_ONLY, status=False)[1]


def below(x: Tensor, floor: Tensor) -> Tensor:
    return launch("cholesky", (x, floor), (None, None))[-1]


def pencil(
    x: Tensor, y: Tensor, vectors: bool, low: Tensor | None = None, other: Tensor | None = None
) -> tuple[Tensor, Tensor | None, Tensor]:
    n, inputs = x.shape[-1], (x, _by_rows(y), low, other)
    logs, rows, failed = launch("pencil", inputs, ((n,), (n, n) if vectors else None))
    return logs, rows.mT if vectors else None, failed


def svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    n, m = x.shape[-2:]
    left, values, right, failed = launch("svd", (x,), ((m, n), (m,), (m, m)))
    # Only LAPACK completes the basis of a matrix without full rank.
    return plain.svd(x) if failed.any() else (left.mT, values, right.mT)


def orthonormalize(x: Tensor) -> Tensor:
    q, failed = launch("orthonormalize", (x.contiguous(),), (tuple(x.shape[-2:]),))
    return plain.orthonormalize(x) if failed.any() else q


def product(a: Tensor, b: Tensor) -> Tensor:
    return launch("product", (a, b, None), ((a.shape[-2], b.shape[-1]),), status=False)[0]


def congruence(w: Tensor, x: Tensor, check: bool = False) -> tuple[Tensor, Tensor | None]:
    m = w.shape[-1]
    result, failed = launch("congruence", (w, x), ((m, m),), status=check)
    return result, failed


def congruence_pullback(w: Tensor, x: Tensor, grad: Tensor) -> Tensor:
    return launch("product", (x, w, grad), (tuple(w.shape[-2:]),), status=False)[0]


def compose(vectors: Tensor, values: Tensor) -> Tensor:
    n = vectors.shape[-2]
    return launch("compose", (vectors, values.unsqueeze(-2)), ((n, n),), status=False)[0]


def weigh(vectors: Tensor, x: Tensor, weights: Tensor, logarithm: bool = False) -> Tensor:
    n = x.shape[-1]
    return launch("weigh", (vectors, x, weights), ((n, n),), logarithm, status=False)[0]


def log_differential(values: Tensor, vectors: Tensor, x: Tensor) -> Tensor:
    return weigh(vectors, x, values.unsqueeze(-2), logarithm=True)


def separation(u: Tensor, f: Tensor, v: Tensor, g: Tensor) -> Tensor:
    inputs = u, f.unsqueeze(-2), v, g.unsqueeze(-2)
    return launch("separation", inputs, ((1,),), status=False)[0].unsqueeze(-1)


def scatter(x: Tensor) -> tuple[Tensor, Tensor]:
    from riemspd.backends.cpu.signals import scatter  # imports numba

    return scatter.scatter(x)


def variances(x: Tensor) -> Tensor:
    from riemspd.backends.cpu.signals import variances  # imports numba

    return variances.variances(x)
