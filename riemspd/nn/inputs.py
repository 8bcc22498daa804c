"""Checks of arguments and inputs that the layers share."""

import math
from collections.abc import Iterable
from numbers import Integral

import torch
from torch import Tensor

from riemspd import checks, linalg

_NEARLY_SYMMETRIC = 0.25  # asymmetry over spread; for signals that ratio is about √2
_SINGLE, _DOUBLE = (torch.float32, torch.complex64), (torch.float64, torch.complex128)
_PRECISIONS = {dtype: pair for pair in (_SINGLE, _DOUBLE) for dtype in pair}


def check_sizes(**sizes: int) -> None:
    """Raise unless every value is a positive integer."""
    for name, size in sizes.items():
        if not isinstance(size, Integral) or size < 1:
            raise ValueError(f"{name} must be a positive integer, got {size!r}.")


def as_sizes(sizes: int | Iterable[int], name: str) -> tuple[int, ...]:
    """One or more positive integers, as a tuple."""
    values = tuple(sizes) if isinstance(sizes, Iterable) else (sizes,)
    if not values or not all(isinstance(size, Integral) and size > 0 for size in values):
        raise ValueError(f"{name} must be one or more positive integers, got {sizes!r}.")
    return tuple(map(int, values))


def check_range(name: str, value: float, low: float = 0, high: float = math.inf) -> None:
    """Raise unless ``value`` is finite and between ``low`` and ``high``, both included."""
    if not (low <= value <= high and math.isfinite(value)):
        raise ValueError(f"{name} must be a finite number in [{low}, {high}], got {value!r}.")


def as_matrices(
    x: linalg.TensorLike,
    size: int | None = None,
    *,
    stack: int | None = None,
    like: Tensor | None = None,
    name: str = "x",
) -> Tensor:
    """Return ``x`` as square matrices, or state the shape that was expected.

    Args:
        x: the input.
        size: the matrices' size, if it is fixed.
        stack: the length of the last batch dimension, if it is fixed.
        like: a weight, whose precision the result takes.
        name: what to call ``x`` in an error.
    """
    x = linalg.as_tensor(x)
    n = size or (x.shape[-1] if x.ndim else 0)
    expected = (n, n) if stack is None else (stack, n, n)
    if x.shape[-len(expected) :] != expected:
        shape = f"{'' if stack is None else f'{stack}, '}{size or 'n'}, {size or 'n'}"
        raise ValueError(f"Expected {name} shaped (..., {shape}), got {tuple(x.shape)}.")
    return x if like is None else cast_like(x, like)


def as_symmetric(
    x: linalg.TensorLike, size: int | None = None, *, like: Tensor | None = None, name: str = "x"
) -> Tensor:
    """As :func:`as_matrices`, for a layer whose own operations would not notice bad values."""
    x = as_matrices(x, size, like=like, name=name)
    linalg.check_symmetric(x)
    return x


def cast_like(x: Tensor, weight: Tensor) -> Tensor:
    """``x`` in the precision of ``weight``, which must be at least float32. Complex x stays so."""
    if weight.dtype not in _PRECISIONS:
        raise TypeError(
            f"The module is in {weight.dtype}, too coarse for positive definite matrices. Keep it "
            "in float32, and use torch.autocast for the layers around it."
        )
    return x if x.dtype == weight.dtype else x.to(_PRECISIONS[weight.dtype][x.is_complex()])


def real_dtype(dtype: torch.dtype | None) -> torch.dtype | None:
    """The dtype of the real weights in a module of this dtype, which may be complex."""
    return None if dtype is None else dtype.to_real()


def as_mask(mask: linalg.TensorLike, device: torch.device) -> Tensor:
    """A mask of booleans, or of zeros and ones, as a bool tensor."""
    if isinstance(mask, Tensor) and mask.dtype == torch.bool:
        return mask.to(device)
    values = linalg.as_tensor(mask).to(device)
    checks.refuse(
        (values != 0) & (values != 1),
        "mask must hold True or 1 to keep an item, and False or 0 to ignore it.",
    )
    return values.bool()


def looks_like_matrices(x: Tensor) -> bool:
    """Whether x is meant as matrices: most are nearly symmetric or triangular, as no signals are.

    >>> looks_like_matrices(torch.tensor([[1.0, 0.502], [0.5, 1.0]]))
    True
    """
    return is_square(x) and (not x.numel() or bool(_mostly_matrices(x)))


def refuse_matrices(x: Tensor, remedy: str) -> None:
    """Refuse, where signals are expected, an input that :func:`looks_like_matrices`."""
    if is_square(x) and x.numel():
        checks.refuse(
            _mostly_matrices(x),
            "Expected signals, with samples along the last axis, but x holds symmetric matrices "
            f"or their triangles. {remedy}",
        )


def is_square(x: Tensor) -> bool:
    """Whether x has the shape of matrices."""
    return x.ndim > 1 and x.shape[-1] == x.shape[-2]


def _mostly_matrices(x: Tensor) -> Tensor:
    def size(x: Tensor) -> Tensor:
        return x.abs().sum((-2, -1))

    x = x.detach().nan_to_num(0, 0, 0)
    # Against the spread, since signals with a large common offset are nearly symmetric too.
    spread = size(x - x.mean((-2, -1), keepdim=True))
    symmetric = size(x - x.mH) <= _NEARLY_SYMMETRIC * spread
    triangular = (size(x.tril(-1)) == 0) | (size(x.triu(1)) == 0)
    return 2 * (symmetric | triangular).sum() > symmetric.numel()
