"""All distances and their gradients against mpmath."""

import functools
import itertools

import pytest
import torch

from benchmarks import oracle
from benchmarks.oracle import Matrix, exact, neighbour, relative_error, rotated, spread
from riemspd import SPD, linalg
from riemspd.manifolds.flat import NEAR
from tests.geometry_support import DTYPES, SCALES, copies, each_path, eps, gradient

N = 4
CONDITIONS = {32: (10, 1e4, 1e6), 64: (10, 1e6, 1e12)}
MANIFOLDS = {name: SPD(name) for name in oracle.METRICS if name != "PEM-"}
MANIFOLDS["PEM-"] = SPD("PEM", power=-0.5)


def shapes(dtype):
    generator = torch.Generator().manual_seed(0)
    wide, conditions = (
        torch.promote_types(dtype, torch.float64),
        CONDITIONS[torch.finfo(dtype).bits],
    )
    draw = functools.partial(rotated, generator=generator, dtype=wide)
    found = {f"condition {c:g}": draw(spread(N, c).expand(2, N)) for c in conditions}
    x, identity = draw(spread(N, 10)), torch.eye(N, dtype=wide)
    # The larger gaps straddle the points where a formula for close pairs takes over.
    for gap in (30 * eps(dtype), eps(dtype) ** 0.5, 0.1, 0.2, 0.7):
        found[f"gap {gap:.2g}"] = x, neighbour(x, gap, generator)
    steep, apart = draw(spread(N, 1e3)), eps(dtype) ** 0.5
    return found | {
        "close at condition 1e3": (steep, neighbour(steep, 1e-3, generator)),
        "close multiple": (x, (1 + 1e-6) * x),
        "multiple": (x, 0.3 * x),
        "repeated": (identity, draw([1, 1, 0.25, 0.25])),
        "nearly repeated": (draw([1, 1 - apart, 0.5, 0.5 + apart]), 0.5 * identity),
    }


@functools.cache
def pairs(dtype):
    found = {
        f"{name} at {scale:g}": (scale * x, scale * y)
        for (name, (x, y)), scale in itertools.product(shapes(dtype).items(), SCALES)
    }
    x, y = shapes(dtype)["condition 10"]
    found["scales 1e-12 and 1"], found["scales 1e12 and 1e-26"] = (
        (1e-12 * x, y),
        (1e12 * x, 1e-26 * y),
    )
    stored = {name: (x.to(dtype), y.to(dtype)) for name, (x, y) in found.items()}
    return {name: (x, y, Matrix(x), Matrix(y)) for name, (x, y) in stored.items()}


@functools.cache
def answers(metric, dtype):
    return {
        name: (*oracle.distance(metric, a, b), oracle.distance(metric, b, a)[1])
        for name, (_, _, a, b) in pairs(dtype).items()
    }


def magnification(metric, point, distance, slope):
    """How much more than each logarithm the gradient of LEM's distance may be off.

    It is Dlog[Δ]/‖Δ‖ for their difference Δ. Unless the pair is close, Δ has the absolute error of
    the logarithms, and Dlog stretches that by up to 1/λmin, whatever it does to Δ itself.
    """
    if metric != "LEM" or distance <= 2 * NEAR:
        return 1
    return max(1, float(1 / (distance * slope.norm() * linalg.eigvalsh(linalg.widest(point))[0])))


@each_path
@pytest.mark.parametrize(
    "dtype",
    [*DTYPES, torch.complex64, pytest.param(torch.complex128, marks=pytest.mark.slow)],
    ids=str,
)
@pytest.mark.parametrize("metric", MANIFOLDS)
def test_distance_and_gradients(metric, dtype, count):
    M, faults = MANIFOLDS[metric], []
    for name, (x, y, a, b) in pairs(dtype).items():
        distance, *slopes = answers(metric, dtype)[name]
        x, y = copies(x, count), copies(y, count)
        bound = (48 + 4 * max(a.condition, b.condition)) * eps(dtype)
        bound *= 2 if dtype.is_complex else 1  # a complex product rounds twice as often
        # Just too far apart to count as close, subtracting two charts costs the inverse of the gap.
        bound *= 4 if name.startswith("gap 0.2") else 1
        errors = {"dist": relative_error(M.dist(x, y)[-1], distance)}
        # A table charts each matrix once, and spends up to 11 bits before it takes a pair alone.
        errors["cdist"] = relative_error(M.cdist(x, y[:1])[-1, 0], distance) - 2048 * eps(dtype)
        # Weighted so that the gradient fits the dtype, as for a loss of order one.
        weight = 1 / distance.item() if metric == "PEM-" else 1
        found = gradient(lambda x, y, weight=weight: weight * M.dist(x, y), x, y)
        for argument, point, one, slope in zip("xy", (x, y), found, slopes, strict=True):
            if torch.finfo(dtype).tiny < eps(dtype) * weight * slope.norm() < 1e30:
                error = relative_error(one[-1], weight * slope)
                error /= magnification(metric, point[0], distance, slope)
                errors[f"gradient in {argument}"] = error
        faults += [f"{k}, {name}: {e:.2g} > {bound:.2g}" for k, e in errors.items() if e > bound]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("metric", MANIFOLDS)
def test_the_oracle_differentiates_its_own_distances(metric):
    squared, step = oracle.METRICS[metric], oracle.mp.mpf(10) ** -25
    x, y, direction = (exact(rotated(values)) for values in ([1, 2, 5], [1, 3, 3], [-1, 1, 2]))
    value, slope = squared(Matrix(x), Matrix(y))
    moved, _ = squared(Matrix(x + step * direction), Matrix(y))
    assert abs((slope * direction).sum() - (moved - value) / step) < 1e-20
