"""The choice of a back end. It depends on shapes, dtypes and devices alone, so runs repeat.

A back end is a module with some of the primitives, and two functions of a primitive's name and
its tensors: ``accepts`` says whether it can do the work, and ``prefers`` whether it is fastest.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from riemspd import _torch
from riemspd.backends import plain
from riemspd.backends.cpu import backend as cpu
from riemspd.backends.small import backend as small
from riemspd.backends.triton import backend as triton

P = ParamSpec("P")
R = TypeVar("R")

_MODULES = {"torch": plain, "cpu": cpu, "triton": triton}

#: The back end that ``use_backend`` named. Not for each thread, since a GPU's backward has its own.
forced: ModuleType | None = None


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run on ``"torch"``, ``"cpu"`` or ``"triton"`` inside this block, whichever is fastest.

    It is for tests and benchmarks, and holds for all threads. What the back end does not
    accept, such as tensors on another device, goes to ``"torch"``.

    >>> from riemspd import linalg
    >>> with use_backend("torch"):
    ...     linalg.sqrtm([[4.0]]).tolist()
    [[2.0]]
    """
    global forced
    if name not in _MODULES:
        raise ValueError(f"Unknown back end {name!r}. Use one of {', '.join(_MODULES)}.")
    before, forced = forced, _MODULES[name]
    try:
        yield
    finally:
        forced = before


def choose(name: str, *tensors: Tensor) -> ModuleType:
    """The back end for a primitive on these tensors."""
    if _torch.traced(tensors[0]) or _torch.transformed():
        return plain
    if forced is plain:
        return plain
    for backend in (forced,) if forced else (small, cpu) if tensors[0].is_cpu else (triton,):
        chosen = hasattr(backend, name) and (forced or backend.prefers(name, *tensors))
        if chosen and backend.accepts(name, *tensors):
            return backend
    return plain


def primitive(declaration: Callable[P, R]) -> Callable[P, R]:
    """Turn a signature and its docstring into a call of the chosen back end."""
    name = declaration.__name__

    @functools.wraps(declaration)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        tensors = [x for x in args if isinstance(x, Tensor)]
        return getattr(choose(name, *tensors), name)(*args, **kwargs)

    return run


def relative_svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """``svd`` on the CPU by Jacobi's method, which keeps small singular values accurate."""
    return (cpu if cpu.accepts("svd", x) else plain).svd(x)


def limited(x: Tensor) -> bool:
    """Whether x is on an Apple GPU, which has no float64 and few decompositions."""
    return x.is_mps


def widest(x: Tensor) -> Tensor:
    """x in the highest precision that its device has."""
    return x.to(torch.promote_types(x.dtype, torch.float32 if limited(x) else torch.float64))


def on_capable_device(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function that a ``limited`` device must leave to the CPU."""

    def move(value: Any, device: torch.device | str) -> Any:
        if isinstance(value, tuple):
            return tuple(move(item, device) for item in value)
        return value.to(device) if isinstance(value, Tensor) else value

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        first = next(x for x in args if isinstance(x, Tensor))
        if not limited(first):
            return function(*args, **kwargs)
        return move(function(*move(args, "cpu"), **kwargs), first.device)

    return wrapper
