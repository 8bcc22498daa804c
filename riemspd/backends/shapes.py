"""The shapes of batches."""

import functools

import numpy as np
import torch
from torch import Tensor


def batch_shape(*matrices: Tensor) -> tuple[int, ...]:
    """The broadcast shape of all but the last two dimensions."""
    if torch.compiler.is_compiling() or type(matrices[0].numel()) is not int:  # symbolic sizes
        return torch.broadcast_shapes(*[x.shape[:-2] for x in matrices])
    return _broadcast_batches(*[x.shape for x in matrices])


@functools.lru_cache(maxsize=256)
def _broadcast_batches(*shapes: torch.Size) -> tuple[int, ...]:
    return np.broadcast_shapes(*(shape[:-2] for shape in shapes))
