"""Awkward batches for the kernels: their sizes, their matrices and their places in memory."""

import torch
from hypothesis import strategies as st

from benchmarks.oracle import rotated, spread
from riemspd.backends.cpu.backend import MIN_BATCH
from tests.geometry_support import DTYPES, sym

# Around the tile of 8, the 8 to 32 lanes, the padded strides, and the dispatch.
SIZES = (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33)
COUNTS = (MIN_BATCH - 1, MIN_BATCH, MIN_BATCH + 1, 15, 16, 17, 23, 24, 25, 31, 32, 33, 63, 64, 65)


def uniform(*shape):
    return torch.rand(*shape, dtype=torch.float64)


def block_diagonal(n):
    cut = int(torch.randint(n + 1, ()))
    return torch.block_diag(rotated(0.1 + uniform(cut)), rotated(0.1 + uniform(n - cut)))


def graded(n):
    sizes = spread(n, 1e4)
    sizes = [sizes, sizes.flip(0), sizes[torch.randperm(n)]][int(torch.randint(3, ()))]
    return sizes[:, None] * rotated(0.5 + uniform(n)) * sizes


def tridiagonal(diagonal, beside):
    band = torch.diag(beside * torch.ones(len(diagonal) - 1, dtype=torch.float64), 1)
    return torch.diag(diagonal.double()) + band + band.T


def corner(n):
    return torch.diag(torch.arange(n) == 0)


def tiny_gaps(n):
    return 10 ** (-17 * uniform(1)) * uniform(n)


DEFINITE = {
    "dense": lambda n: rotated(0.01 + uniform(n)),
    "identity": lambda n: torch.eye(n, dtype=torch.float64),
    "diagonal": lambda n: torch.diag(0.01 + uniform(n)),
    "block-diagonal": block_diagonal,
    "clustered": lambda n: rotated(1 + torch.randint(2, (n,)) + tiny_gaps(n)),
    "nearly diagonal": lambda n: torch.eye(n) + 10 ** (-30 * uniform(1)) * rotated(uniform(n)),
    "Toeplitz": lambda n: tridiagonal(torch.full((n,), 2.1), -1),
}
GRADED = DEFINITE | {"graded": graded}
SYMMETRIC = GRADED | {
    "zero": lambda n: torch.zeros(n, n, dtype=torch.float64),
    "ones": lambda n: torch.ones(n, n, dtype=torch.float64),
    "singular": lambda n: rotated(uniform(n) * (torch.arange(n) < n // 2)),
    "indefinite": lambda n: rotated(2 * uniform(n) - 1),
    "negative": lambda n: -rotated(0.01 + uniform(n)),
    "hollow": lambda n: tridiagonal(torch.zeros(n), 1),
    "exchange": lambda n: torch.eye(n, dtype=torch.float64).flip(0),
    "Wilkinson": lambda n: tridiagonal((torch.arange(n) - (n - 1) / 2).abs(), 1),
    "weakly coupled": lambda n: tridiagonal(torch.randint(2, (n,)), 10 ** (-30 * uniform(n - 1))),
    "wild entries": lambda n: sym(torch.randn(n, n) * 10 ** (-30 * uniform(n, n))) + corner(n),
}

# The same values in other places in memory.
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "every other matrix": lambda x: x.repeat_interleave(2, 0)[::2],
    "every other entry": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "a corner": lambda x: torch.nn.functional.pad(x, (1, 2, 1, 0), value=torch.nan)[..., 1:, 1:-2],
    "batch innermost": lambda x: x.movedim(0, -1).contiguous().movedim(-1, 0),
    "unaligned": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
    "lazily conjugated": lambda x: x.conj().resolve_conj().conj(),
    "adjoint": lambda x: x.mH.contiguous().mH,
    "lazily negated": lambda x: torch._neg_view(-x),
}
layouts = st.sampled_from(list(LAYOUTS)).map(lambda name: LAYOUTS[name])


@st.composite
def shapes(draw, dtypes=DTYPES):
    """A count, a size and a dtype. It also seeds torch."""
    torch.manual_seed(draw(st.integers(0, 2**31)))
    return tuple(draw(st.sampled_from(options)) for options in (COUNTS, SIZES, dtypes))


def mixture(data, kinds, count, n, dtype, decades=(-26, 12)):
    """Several kinds of matrix in one batch, each at its own scale."""
    names = data.draw(st.lists(st.sampled_from(list(kinds)), min_size=1, max_size=6))
    names += list(kinds) if data.draw(st.booleans()) else []
    x = torch.stack([sym(kinds[names[i]](n)) for i in torch.randint(len(names), (count,))])
    scales = 10 ** (decades[0] + (decades[1] - decades[0]) * uniform(count, 1, 1))
    if dtype.is_complex:
        phases = torch.exp(7j * uniform(count, n, 1) * torch.randint(2, (count, 1, 1)))
        x = phases * x * phases.mH
        x = x / 2 + x.mH / 2
    return data.draw(layouts)((x * scales).to(dtype))
