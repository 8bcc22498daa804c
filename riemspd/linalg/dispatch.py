"""The choice between the kernels and plain torch. It depends on shapes alone, so runs repeat."""

import functools
import math
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from riemspd.backends import plain as lapack
from riemspd.backends.cpu import backend as kernels
from riemspd.linalg.tensors import transformed

MIN_BATCH = 8  # smaller batches would leave lanes empty, and are not worth a compilation

# The sizes beyond which LAPACK and BLAS win: for the two kinds of decomposition, for chains of
# products, and for a single product.
MAX_EIGEN, MAX_FACTOR, MAX_PRODUCT, MAX_MATMUL = 256, 192, 128, 24


def backend(max_size: int, *matrices: Tensor) -> ModuleType:
    """The faster module for work on ``matrices``, given the largest size its kernel is good for."""
    if not _worthwhile(max_size, *[x.shape for x in matrices]) or transformed():
        return lapack
    dtype = matrices[0].dtype
    for x in matrices:
        if not (x.is_cpu and x.dtype is dtype and torch._C._has_storage(x)):
            return lapack
    return kernels if dtype in (torch.float32, torch.float64) else lapack


@functools.lru_cache(maxsize=256)
def _worthwhile(max_size: int, *shapes: torch.Size) -> bool:
    count = math.prod(np.broadcast_shapes(*(shape[:-2] for shape in shapes)))
    sides = [side for shape in shapes for side in shape[-2:]]
    # BLAS multiplies well, so a product needs fuller lanes than a decomposition does.
    enough = max(sides) if max_size <= MAX_PRODUCT else max(sides) // 4
    return 0 < min(sides) <= max(sides) <= max_size and count >= max(MIN_BATCH, enough)
