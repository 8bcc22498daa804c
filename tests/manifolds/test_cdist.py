"""Tables of distances, against dist on every pair."""

import pytest
import torch

from benchmarks.oracle import neighbour
from riemspd.stats import pairwise
from tests.geometry_support import (
    assert_near,
    each_dtype,
    each_metric,
    eps,
    gradient,
    points,
)


def every_pair(M, x, y):
    return M.dist(x[..., :, None, :, :], y[..., None, :, :, :])


def assert_table(M, *stacks, tolerance=1e-12):
    """The values and the gradients of ``cdist(*stacks)``."""
    found, expected = M.cdist(*stacks), every_pair(M, stacks[0].double(), stacks[-1].double())
    assert found.shape == expected.shape and found.dtype == stacks[0].dtype
    assert_near(found, expected, tolerance, expected)
    weights = torch.rand_like(found)
    slopes = gradient(lambda *s: M.cdist(*s) * weights, *stacks)
    doubled = [x.double() for x in stacks]
    wanted = gradient(lambda *s: every_pair(M, s[0], s[-1]) * weights, *doubled)
    for slope, expected in zip(slopes, wanted, strict=True):
        assert_near(slope, expected, tolerance, expected.abs().max())


@each_metric
@pytest.mark.parametrize(
    "shapes",
    [[(1,)], [(3,), (2,)], [(7,)], [(2, 5)], [(2, 1, 3), (4, 2)], [(3,), (2, 4)], [(70,)]],
    ids=str,
)
def test_batched_and_symmetric_tables(M, shapes):
    assert_table(M, *(points(*shape) for shape in shapes))


@each_metric
def test_a_symmetric_table_is_exactly_so(M):
    table = M.cdist(points(2, 40, dtype=torch.float32))
    assert torch.equal(table, table.mT) and not table.diagonal(0, -2, -1).any()


@each_metric
@pytest.mark.parametrize("entries", [20, 150])
def test_a_table_of_many_blocks(M, entries, monkeypatch):
    monkeypatch.setattr(pairwise, "BLOCK_ENTRIES", entries)
    monkeypatch.setattr(pairwise, "STRIP_PAIRS", entries // 9)
    x = points(7)
    x[6] = x[1]
    assert_table(M, x)
    assert_table(M, x, torch.cat([points(3), x[4:]]))


@each_dtype
@each_metric
@pytest.mark.parametrize("scale", [1e-26, 1, 1e12])
def test_duplicates_and_close_pairs_beside_distant_ones(M, scale, dtype):
    x = points(dtype=dtype)
    gaps = [30 * eps(dtype), eps(dtype) ** 0.5, 1e-2, 0.3]
    x = scale * torch.stack([x, x, 1e3 * x, *(neighbour(x, gap) for gap in gaps)])
    assert_table(M, x, tolerance=2048 * eps(dtype))
    assert_table(M, x[:2].expand(2, -1, -1, -1), x, tolerance=2048 * eps(dtype))


@each_metric
def test_an_outlier_leaves_the_other_distances_alone(M):
    x = 1e-12 * points(6)
    x[0] *= 1e24
    assert_table(M, x)


@each_metric
def test_empty_tables(M):
    assert M.cdist(points(0), points(3)).shape == (0, 3)
    assert M.cdist(points(3), points(0)).shape == (3, 0)
    assert M.cdist(points(0, 4)).shape == (0, 4, 4)
    assert M.cdist(points(0)).shape == (0, 0)


@each_metric
def test_a_table_too_big_for_memory_is_refused_with_its_size(M):
    with pytest.raises(MemoryError, match=r"\(10000000, 10000000\).*800,000.0 GB"):
        M.cdist(points().expand(10**7, 3, 3))


@each_metric
def test_one_matrix_is_not_a_stack(M):
    with pytest.raises(ValueError, match="stacks.*use dist"):
        M.cdist(points(), points(2))


@each_metric
def test_second_derivatives_where_matrices_are_equal(M):
    def curvature(table):
        x = start.clone().requires_grad_()
        (slope,) = torch.autograd.grad(table(x, x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)[0]

    start = points(4)
    expected = curvature(lambda x, y: every_pair(M, x, y))
    assert_near(curvature(M.cdist), expected, 1e-10, expected.abs().max())
