"""Hypothesis strategies for points and tangent vectors.

Hypothesis chooses what makes a case hard (size, scale, conditioning, repeated eigenvalues) and a
seed for the rest. The simplest case of each strategy is generic, so that a few examples say much.
"""

from typing import TypeAlias, TypeVar

import geoopt
import torch
from hypothesis import strategies as st
from torch import Tensor

from riemspd import linalg
from riemspd.manifolds import SPD, Correlation, Manifold
from riemspd.manifolds.correlation.elliptope import normalized, normalizing
from riemspd.manifolds.orthonormal import Orthonormal

T = TypeVar("T")
Choice: TypeAlias = T | st.SearchStrategy[T]
Shape = tuple[int, ...]

SIZES = st.sampled_from([3, 2, 4, 5, 1])
CORRELATION_SIZES = st.sampled_from([3, 2, 4, 5])
SCALES = st.sampled_from([1.0, 1e-12, 1e-26, 1e12]) | st.floats(-26, 12).map(lambda e: 10**e)


def batch_shapes(max_dims: int = 2, max_side: int = 3) -> st.SearchStrategy[Shape]:
    """Leading dimensions, from ``()`` up to ``max_dims`` sides of 1 to ``max_side``.

    >>> from hypothesis import find
    >>> find(batch_shapes(), lambda shape: len(shape) == 2)
    (1, 1)
    """
    return st.lists(st.integers(1, max_side), max_size=max_dims).map(tuple)


def conditions(largest: float) -> st.SearchStrategy[float]:
    """Condition numbers from 1 to ``largest``, both ends included."""
    return st.sampled_from([min(4.0, largest), largest, 1.0]) | st.floats(0, 1).map(largest.__pow__)


@st.composite
def spd_matrices(
    draw: st.DrawFn,
    n: Choice[int] = SIZES,
    batch: Choice[Shape] = (),
    *,
    scale: Choice[float] = SCALES,
    condition: Choice[float] | None = None,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """SPD matrices ``(*batch, n, n)``, some diagonal, some with (nearly) repeated eigenvalues.

    Args:
        n: the size. Like ``batch``, ``scale`` and ``condition``, a value or a strategy.
        batch: the leading dimensions.
        scale: the middle of the spectrum; by default from 1e-26 (MEG) to 1e12.
        condition: eigenvalues lie between scale/√condition and scale·√condition. By default it is
            drawn up to 1/√eps.
        dtype: the type of the result. A complex one gives Hermitian matrices.

    >>> from hypothesis import given, settings
    >>> @settings(max_examples=5, deadline=None)
    ... @given(spd_matrices(n=3, batch=batch_shapes()))
    ... def test_trace_is_positive(x):
    ...     assert (linalg.mean_eigenvalue(x) > 0).all()
    >>> test_trace_is_positive()
    """
    if condition is None:
        condition = conditions(torch.finfo(dtype).eps ** -0.5)
    size, shape, generator = _draw(draw, n), _draw(draw, batch), _generator(draw, 0)
    levels = torch.rand(*shape, size, generator=generator, dtype=torch.float64)
    spectrum = draw(st.sampled_from(["spread", "spanning", "repeated", "nearly repeated"]))
    if spectrum == "spanning":
        levels[..., 0], levels[..., -1] = 0, 1
    elif spectrum != "spread":
        gap = 0 if spectrum == "repeated" else 10.0 ** -draw(st.integers(3, 15))
        levels = torch.lerp(levels.round(), levels, gap)
    x = torch.diag_embed(_draw(draw, scale) * _draw(draw, condition) ** (levels - 0.5))
    if draw(st.sampled_from([True, True, True, False])):
        rotation = linalg.orthonormalize(_normal(x.shape, generator, dtype))
        x = linalg.sym(rotation @ x.to(rotation) @ rotation.mH)
    return x.to(dtype)


@st.composite
def correlation_matrices(
    draw: st.DrawFn,
    n: Choice[int] = CORRELATION_SIZES,
    batch: Choice[Shape] = (),
    *,
    condition: Choice[float] | None = None,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """The correlations ``(*batch, n, n)`` of :func:`spd_matrices` with these arguments.

    >>> from hypothesis import given, settings
    >>> @settings(max_examples=5, deadline=None)
    ... @given(correlation_matrices(n=3))
    ... def test_diagonal_is_one(x):
    ...     assert (x.diagonal() == 1).all()
    >>> test_diagonal_is_one()
    """
    return normalized(draw(spd_matrices(n, batch, scale=1.0, condition=condition, dtype=dtype)))


@st.composite
def stiefel_points(
    draw: st.DrawFn,
    n: Choice[int] = SIZES,
    p: Choice[int] | None = None,
    batch: Choice[Shape] = (),
    *,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """Matrices ``(*batch, n, p)`` with orthonormal columns, some of them columns of the identity.

    ``n``, ``p`` and ``batch`` are values or strategies. By default p is anything from 1 to n. They
    are points of ``Stiefel`` and of ``Grassmann``, and complex if ``dtype`` is.

    >>> from hypothesis import given, settings
    >>> @settings(max_examples=5, deadline=None)
    ... @given(stiefel_points(n=4, p=2))
    ... def test_columns_are_orthonormal(x):
    ...     torch.testing.assert_close(x.mT @ x, torch.eye(2).to(x))
    >>> test_columns_are_orthonormal()
    """
    rows, columns = _tall(draw, n, p)
    shape = (*_draw(draw, batch), rows, columns)
    if draw(st.sampled_from([True, True, True, False])):
        return linalg.orthonormalize(_normal(shape, _generator(draw, 1), dtype)).to(dtype)
    return torch.eye(rows, columns, dtype=dtype).expand(shape).contiguous()


@st.composite
def manifold_points(
    draw: st.DrawFn,
    manifold: Manifold,
    size: Choice[Shape] | None = None,
    batch: Choice[Shape] = (),
    *,
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    """Points ``(*batch, *size)`` of any manifold: from its own strategy, or else its ``random``.

    ``size`` is ``(n, p)``. By default it is any with p ≤ n ≤ 5 that the manifold allows.

    >>> from hypothesis import given, settings
    >>> @settings(max_examples=5, deadline=None)
    ... @given(manifold_points(Correlation()))
    ... def test_points_are_accepted(x):
    ...     Correlation().check(x)
    >>> test_points_are_accepted()
    """
    if isinstance(manifold, Correlation):
        n = CORRELATION_SIZES if size is None else _draw(draw, size)[0]
        return draw(correlation_matrices(n, batch, dtype=dtype))
    if isinstance(manifold, SPD):
        n = SIZES if size is None else _draw(draw, size)[0]
        return draw(spd_matrices(n, batch, dtype=dtype))
    rows, columns = _tall(draw, SIZES, None) if size is None else _draw(draw, size)
    if isinstance(manifold, Orthonormal):
        return draw(stiefel_points(rows, columns, batch, dtype=dtype))
    columns = rows if manifold.metric.symmetric else columns
    shape = (*_draw(draw, batch), rows, columns)
    return manifold.random(*shape, dtype=dtype, generator=_generator(draw, 1)).data


@st.composite
def tangent_vectors(
    draw: st.DrawFn,
    manifold: geoopt.Manifold,
    x: Tensor,
    batch: Choice[Shape] = (),
    *,
    max_length: float = 1.0,
) -> Tensor:
    """Tangent vectors ``(*batch, *x.shape)`` at the points ``x``, sometimes tiny or zero.

    On ``SPD`` they are LSLᵀ with X = LLᵀ and ‖S‖ ≤ ``max_length``, so they have the unit and the
    shape of X under every metric. On ``Correlation`` they are those, less the change of the
    variances. Elsewhere their Frobenius norm is at most ``max_length``.

    >>> from hypothesis import given, settings
    >>> @settings(max_examples=5, deadline=None)
    ... @given(tangent_vectors(SPD(), torch.eye(3)))
    ... def test_vectors_are_symmetric(u):
    ...     assert torch.equal(u, u.mT)
    >>> test_vectors_are_symmetric()
    """
    length = max_length * draw(st.sampled_from([1.0, 0.3, 1e-6, 0.0]) | st.floats(1e-3, 1))
    u = _normal((*_draw(draw, batch), *x.shape), _generator(draw, 2), x.dtype)
    u, point = u * (length / torch.linalg.matrix_norm(u, keepdim=True)), linalg.widest(x.detach())
    if not isinstance(manifold, (SPD, Correlation)):
        return manifold.proju(point, u).to(x.dtype)
    factor = linalg.cholesky(point)
    u = linalg.sym(factor @ u @ factor.mH)
    return (normalizing(point, u) if isinstance(manifold, Correlation) else u).to(x.dtype)


def _tall(draw: st.DrawFn, n: Choice[int], p: Choice[int] | None) -> tuple[int, int]:
    rows = _draw(draw, n)
    return rows, _draw(draw, st.sampled_from([*range(2, rows + 1), 1]) if p is None else p)


def _draw(draw: st.DrawFn, choice: Choice[T]) -> T:
    return draw(choice) if isinstance(choice, st.SearchStrategy) else choice


def _generator(draw: st.DrawFn, stream: int) -> torch.Generator:
    """Each strategy has its own stream, or a vector would often be parallel to its point."""
    return torch.Generator().manual_seed(3 * draw(st.integers(0, 2**16)) + stream)


def _normal(shape: Shape, generator: torch.Generator, like: torch.dtype) -> Tensor:
    """In double precision, and complex if that dtype is."""
    return torch.randn(shape, generator=generator, dtype=torch.promote_types(like, torch.float64))
