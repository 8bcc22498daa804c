"""Each primitive that has a Triton kernel, on that kernel and on torch.linalg."""

import itertools
from functools import lru_cache, partial

import torch

from benchmarks import inputs
from benchmarks.timing import OURS, Case
from riemspd.backends import plain
from riemspd.backends.triton import backend as triton

# Each takes a back end, definite matrices x and y, their Cholesky factor and positive values d.
PRIMITIVES = {
    "eigh": lambda on, x, y, low, d: on.eigh(x, True, True)[0],
    "eigvalsh": lambda on, x, y, low, d: on.eigh(x, False, True)[0],
    "cholesky": lambda on, x, y, low, d: on.cholesky(x, False)[0],
    "invert": lambda on, x, y, low, d: on.invert(low),
    "below": lambda on, x, y, low, d: on.below(x, d[..., :1, None]),
    "pencil": lambda on, x, y, low, d: on.pencil(x, y, True)[0],
    "svd": lambda on, x, y, low, d: on.svd(low)[1],
    "orthonormalize": lambda on, x, y, low, d: on.orthonormalize(x),
    "faulty": lambda on, x, y, low, d: on.faulty(x),
    "congruence": lambda on, x, y, low, d: on.congruence(x[0], y)[0],
    "compose": lambda on, x, y, low, d: on.compose(x, d),
    "weigh": lambda on, x, y, low, d: on.weigh(x, y, x),
    "log_differential": lambda on, x, y, low, d: on.log_differential(d, x, y),
}
_UNSORTED = ("pencil", "svd")


@lru_cache(maxsize=1)
def operands(count, n, dtype, device):
    torch.manual_seed(0)
    with torch.device(device):
        x, y = inputs.wishart(2, count, n=n, dtype=getattr(torch, dtype))
    return x, y, torch.linalg.cholesky(x).contiguous(), x.diagonal(0, -2, -1).contiguous()


def case(name, count, n, dtype):
    def build(device):
        given = operands(count, n, dtype, device)
        contestants = {OURS: triton, "torch.linalg": plain}
        return {who: partial(PRIMITIVES[name], on, *given) for who, on in contestants.items()}

    return Case(f"{name}, {count:,} of {n}×{n}, {dtype}", build, name not in _UNSORTED)


def sweep():
    sizes = (64, 8), (64, 22), (64, 64), (4096, 8), (4096, 22), (1024, 64)
    for (count, n), dtype, name in itertools.product(sizes, ("float32", "float64"), PRIMITIVES):
        yield case(name, count, n, dtype)
