"""What every entry point does first: make tensors, and keep them in full precision."""

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from riemspd import _torch, checks
from riemspd.linalg.memory import rearranged, with_factors_of

TensorLike = Tensor | ArrayLike
P = ParamSpec("P")
R = TypeVar("R")

_FULL = (torch.float32, torch.float64, torch.complex64, torch.complex128)
_HALF = (torch.float16, torch.bfloat16)
_AUTOCAST_DEVICES = ("cpu", "cuda", "mps", "xpu")
_FEW_ENTRIES = 2**14


def as_tensor(x: TensorLike) -> Tensor:
    """Return ``x`` as a tensor of at least single precision, sharing memory where it can.

    Nothing is rounded: half precision and integers of up to 16 bits become float32, while Python
    numbers and wider integers become float64.

    >>> as_tensor(np.ones(2, dtype=np.int16)).dtype
    torch.float32
    """
    if isinstance(x, (list, tuple)) and x and all(isinstance(item, Tensor) for item in x):
        x = torch.stack(list(x))
    if not isinstance(x, Tensor):
        array = np.asarray(x)
        if array.dtype.kind not in "biufc":
            raise TypeError(f"Expected an array of numbers, got dtype {array.dtype}.")
        native = np.float64 if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
        shareable = array.flags.writeable and min(array.strides, default=0) >= 0
        x = torch.from_numpy(array.astype(native, copy=not shareable))
    if x.dtype in _FULL:
        return x
    if x.is_complex():
        return x.to(torch.complex64)
    return x.to(torch.float64 if x.element_size() > 2 else torch.float32)


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function or method to run outside autocast, with half tensors as float32.

    >>> with torch.autocast("cpu"):
    ...     full_precision(torch.matmul)(torch.eye(2), torch.eye(2)).dtype
    torch.float32
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> R:
        if _torch.autocasting():
            for device in _AUTOCAST_DEVICES:
                if torch.is_autocast_enabled(device):
                    with torch.autocast(device, enabled=False):
                        return wrapper(*args, **kwargs)
        if kwargs:
            kwargs = {name: _widen(value) for name, value in kwargs.items()}
        return function(*[_widen(x) for x in args], **kwargs)

    return checks.with_own_code(wrapper)


def _widen(x: Any) -> Any:
    return x.float() if isinstance(x, Tensor) and x.dtype in _HALF else x


def differentiable(*tensors: Tensor) -> bool:
    """Whether a derivative with respect to any of ``tensors`` may be asked for."""
    if torch.is_grad_enabled():
        for x in tensors:
            if x.requires_grad:
                return True
    return _torch.transformed() or torch.compiler.is_exporting()


def first_index(mask: Tensor) -> tuple[int, ...]:
    """Where ``mask`` is first true, for the text of an error."""
    return tuple(int(checks.unwrapped(i)) for i in checks.unwrapped(mask).nonzero()[0])


def extent(x: Tensor) -> tuple[float, float]:
    """Bounds on the entries of a real tensor, for shortcuts: (-inf, inf) unless looking is free.

    Otherwise they are the least and the greatest entry, and NaN if any entry is.
    """
    if not (checks.can_look(x) and _torch.has_storage(x)):
        return -math.inf, math.inf
    if not x.numel():
        return math.inf, -math.inf
    if x.numel() <= _FEW_ENTRIES:
        values = x.numpy(force=True).ravel()
        return float(values[values.argmin()]), float(values[values.argmax()])
    low, high = torch.aminmax(x.detach())
    return float(low.numpy()), float(high.numpy())


def map_pair(function: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """``function`` of two batches of matrices, in one call if they are so few that calls count."""
    if x.shape != y.shape or x.numel() > _FEW_ENTRIES:
        return function(x), function(y)
    first, second = function(torch.stack([x, y])).unbind()
    return first, second


def replace_where(
    value: Tensor, mask: Tensor, function: Callable[..., Tensor], *inputs: Tensor
) -> Tensor:
    """``value``, with ``function(*inputs)`` for the matrices in ``mask``.

    Where looking is free, only those are computed. Elsewhere the function must suit them all.
    """
    if not checks.maybe(mask):
        return value
    if _torch.transformed() or not checks.can_look(mask):
        return torch.where(mask[..., None, None], function(*inputs), value)
    if not checks.maybe(~mask):
        return function(*inputs).expand_as(value).contiguous()
    index = tuple(map(torch.from_numpy, mask.numpy().nonzero()))

    def chosen(x: Tensor) -> Tensor:
        if x.shape[:-2].numel() == 1:  # shared by all, and so are its factors
            return with_factors_of(x, x.reshape(x.shape[-2:]))
        return rearranged(x, lambda t: t.expand(*mask.shape, -1, -1)[index])

    return value.index_put(index, function(*map(chosen, inputs)))
