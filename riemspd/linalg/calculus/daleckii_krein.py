"""The derivatives of a matrix function, after Daleckii and Krein.

They need divided differences of the function and never a derivative of the eigenvectors, so
repeated eigenvalues are no special case.
"""

import functools
import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from riemspd import checks
from riemspd.backends import primitives
from riemspd.backends.entries import diagonal, sym
from riemspd.backends.table import on_capable_device, widest
from riemspd.linalg.calculus.scalar import Log, Power, Scalar
from riemspd.linalg.products import congruence

_TABLE_ENTRIES = 2**21  # of divided differences at a time


def first_derivative(f: Scalar, values: Tensor, vectors: Tensor, direction: Tensor) -> Tensor:
    """U (f[λa, λb] ∘ UᴴEU) Uᴴ."""
    f = f.on(values)
    if isinstance(f, Log):
        return primitives.log_differential(values, vectors, direction)
    if not isinstance(f, Power) or 0 <= f.exponent <= 1:
        return primitives.weigh(
            vectors, direction, f.slopes(values[..., :, None], values[..., None, :])
        )
    # λ^(p-1) can overflow where the result does not, so it is applied in two halves.
    size = values.amax(-1, keepdim=True)
    values, half = values / size, Power((f.exponent - 1) / 2)(size[..., None])
    slopes = f.slopes(values[..., :, None], values[..., None, :])
    return half * primitives.weigh(vectors, half * direction, slopes)


def _result_type(*tensors: Tensor) -> torch.dtype:
    return functools.reduce(torch.promote_types, (x.dtype for x in tensors))


def _tables(f: Scalar, values: Tensor, order: int) -> Iterator[tuple[int, int, Tensor]]:
    """f[λa, λb, ..., λz] for a few a at a time: the first a, how many, and the table."""
    n, f = values.shape[-1], f.on(values)
    values = values.double()  # in float32, powers of 1/λ would overflow long before the result
    step = max(1, _TABLE_ENTRIES // max(1, values.numel() * n ** (order - 1)))
    for start in range(0, n, step):
        rows = min(step, n - start)
        axes = [values.narrow(-1, start, rows), *[values] * order]
        grids = [axis[..., *[None] * i, :, *[None] * (order - i)] for i, axis in enumerate(axes)]
        yield start, rows, f.differences(torch.stack(torch.broadcast_tensors(*grids)).sort(0)[0])


def _along_paths(table: Tensor, *links: Tensor) -> Tensor:
    """Σ T[a, b, ..., z] E₁[a, b] ... Eₖ[y, z] over all indices but a and z."""
    order = len(links)
    for i, link in enumerate(links):
        table = table * link[..., *[None] * i, :, :, *[None] * (order - 1 - i)]
    return table.sum(tuple(range(-order, -1)))


@on_capable_device
def higher_derivative(f: Scalar, values: Tensor, vectors: Tensor, *directions: Tensor) -> Tensor:
    """Σ f[λa, λb, ..., λz] E₁[a, b] ... Eₖ[y, z] in the eigenbasis, over all orders of the E."""
    dtype = _result_type(vectors, *directions)
    basis = widest(vectors.to(dtype))
    orders = list(itertools.permutations(basis.mH @ sym(e.to(basis)) @ basis for e in directions))
    parts = [
        torch.stack(
            [_along_paths(table, e.narrow(-2, start, rows), *rest) for e, *rest in orders]
        ).sum(0)
        for start, rows, table in _tables(f, values, len(directions))
    ]
    return sym(basis @ torch.cat(parts, -2) @ basis.mH).to(dtype)


def _separated(f: Scalar, values: Tensor) -> bool:
    """Whether double precision can divide by every gap between single-precision eigenvalues."""
    if values.dtype != torch.float32 or not checks.can_look(values):
        return False
    ordered = values.sort().values
    return not checks.maybe(ordered.diff() <= 2**-20 * f.on(values).reach(ordered[..., 1:]).abs())


def _second_by_products(f: Scalar, values: Tensor, vectors: Tensor, *directions: Tensor) -> Tensor:
    """``second_derivative_sum`` without a table, as f[a, b, c] = (f[a, b] - f[b, c])/(a - c)."""
    n, f, values = values.shape[-1], f.on(values), values.double()
    e, g = (widest(congruence(vectors, x, check=False)) for x in directions)
    slopes = f.slopes(values[..., :, None], values[..., None, :])
    gaps = values[..., :, None] - values[..., None, :]
    inverse = gaps.reciprocal()
    diagonal(inverse).zero_()
    # Where a = c, the divided difference is f[a, a, b], and half of f'' if b = a too.
    repeated = (diagonal(slopes)[..., None] - slopes) * inverse
    diagonal(repeated).copy_(f.taylor(values, 2) / f.reach(values).square())
    paths, loops = (slopes * e) @ g - e @ (slopes * g), e * g.mT
    if values.numel() == n:
        paths, loops = (x.reshape(-1, n, n).sum(0) for x in (paths, loops))
    inner = paths * inverse + torch.diag_embed((repeated * loops).sum(-1))
    return congruence(vectors.mH, 2 * inner.to(_result_type(vectors, *directions)), check=False)


@on_capable_device
def second_derivative_sum(
    f: Scalar, values: Tensor, vectors: Tensor, first: Tensor, second: Tensor
) -> Tensor:
    """The second derivative, already summed over the batch if all of it is at one point."""
    n, dtype = values.shape[-1], _result_type(vectors, first, second)
    if _separated(f, values):
        return _second_by_products(f, values, vectors, first, second)
    if values.numel() > n:
        return higher_derivative(f, values, vectors, first, second)
    rotated = (congruence(vectors, x, check=False) for x in torch.broadcast_tensors(first, second))
    e, g = (widest(x.reshape(-1, n, n)) for x in rotated)
    parts = [
        (table * torch.einsum("kab,kbc->abc", e.narrow(1, start, rows), g)).sum(-2)
        for start, rows, table in _tables(f, values, 2)
    ]
    return congruence(vectors.mH, 2 * torch.cat(parts, -2), check=False).to(dtype)
