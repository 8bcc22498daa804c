"""Tiles: matrices padded with zeros to sides that are powers of two, and arithmetic on them."""

import triton
import triton.language as tl

from riemspd.backends import tolerances

ASYMMETRY = tl.constexpr(tolerances.ASYMMETRY)
INFINITY = tl.constexpr(float("inf"))


@triton.constexpr_function
def epsilon(dtype: tl.dtype) -> float:
    return 2.0**-dtype.fp_mantissa_width


@triton.jit
def item() -> tl.tensor:
    """This program's place in the batch, wide enough to address any tensor."""
    return tl.program_id(0).to(tl.int64)


@triton.jit
def load(
    batch: tl.tensor, index: tl.tensor, n: tl.tensor, m: tl.tensor, N: tl.constexpr, M: tl.constexpr
) -> tl.tensor:
    """Matrix ``index`` of a contiguous batch of n × m matrices, as an N × M tile."""
    i, j = tl.arange(0, N)[:, None], tl.arange(0, M)[None, :]
    return tl.load(batch + index * n * m + (i * m + j), (i < n) & (j < m), other=0.0)


@triton.jit
def store(batch: tl.tensor, a: tl.tensor, n: tl.tensor, m: tl.tensor) -> None:
    """Write the n × m corner of a tile as this program's result."""
    i, j = tl.arange(0, a.shape[0])[:, None], tl.arange(0, a.shape[1])[None, :]
    tl.store(batch + item() * n * m + (i * m + j), a, (i < n) & (j < m))


@triton.jit
def store_vector(batch: tl.tensor, v: tl.tensor, n: tl.tensor) -> None:
    i = tl.arange(0, v.shape[0])
    tl.store(batch + item() * n + i, v, i < n)


@triton.jit
def identity(like: tl.tensor, n: tl.tensor) -> tl.tensor:
    """The n × n identity, in a square tile with as many columns as ``like``."""
    i = tl.arange(0, like.shape[1])
    return ((i[:, None] == i[None, :]) & (i[:, None] < n)).to(like.dtype)


@triton.jit
def diagonal(a: tl.tensor) -> tl.tensor:
    i = tl.arange(0, a.shape[0])
    return tl.sum(tl.where(i[:, None] == i[None, :], a, 0.0), 0)


@triton.jit
def column(a: tl.tensor, j: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, a.shape[1])[None, :] == j, a, 0.0), 1)


@triton.jit
def entry(v: tl.tensor, i: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, v.shape[0]) == i, v, 0.0), 0)


@triton.jit
def every(mask: tl.tensor) -> tl.tensor:
    return tl.min(mask.to(tl.int32)) == 1


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """a/b, correctly rounded. In float32 a GPU's ``/`` is only approximate."""
    return tl.div_rn(a, b) if b.dtype == tl.float32 else a / b


@triton.jit
def sqrt(a: tl.tensor) -> tl.tensor:
    """The root, correctly rounded. In float32 ``tl.sqrt`` is only approximate."""
    return tl.sqrt_rn(a) if a.dtype == tl.float32 else tl.sqrt(a)


@triton.jit
def log_slope(ratio: tl.tensor) -> tl.tensor:
    """log(r)/(r - 1). Both parts see the same rounded r, so its error cancels (Kahan's device)."""
    return tl.where(ratio == 1, 1.0, divide(tl.log(ratio), tl.where(ratio == 1, 1.0, ratio - 1)))


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """AB in full precision. Triton's default is TF32."""
    return tl.dot(a, b, input_precision="ieee", out_dtype=a.dtype)


@triton.jit
def magnitude(a: tl.tensor) -> tl.tensor:
    """A power of two near the largest entry, or 1 if all are zero or subnormal."""
    size = tl.max(tl.abs(a))
    mantissa: tl.constexpr = a.dtype.fp_mantissa_width
    bits = size.to(tl.int32 if a.dtype == tl.float32 else tl.int64, bitcast=True)
    power = (bits >> mantissa << mantissa).to(a.dtype, bitcast=True)
    return tl.where(power > 0, power, 1.0)


@triton.jit
def sym(a: tl.tensor) -> tl.tensor:
    return 0.5 * a + 0.5 * tl.trans(a)


@triton.jit
def symmetrize(a: tl.tensor) -> tuple:
    """The symmetric part, and whether the matrix was finite and symmetric."""
    gap = tl.abs(a - tl.trans(a))
    return sym(a), every((gap <= tl.max(tl.abs(a)) * ASYMMETRY) & (gap < INFINITY))
