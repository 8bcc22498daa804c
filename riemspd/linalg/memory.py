"""Matrices that remember their factors, so that nothing is decomposed twice.

The factors are constants. Derivatives flow through the matrix, anew for each use.
"""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor

from riemspd import _torch, checks

Factors = tuple[Tensor, ...]

_ATTRIBUTE = "_riemspd_factors"


class _Memory(dict):
    """Factors by kind, of one version of a tensor. Copies and pickles leave them behind."""

    def __init__(self, x: Tensor) -> None:
        self.version = _torch.version(x)
        self.matrices: list | None = None  # as the path for small calls holds them

    def __reduce__(self) -> tuple:
        return OrderedDict, ()


def memory_of(x: Tensor) -> _Memory | None:
    """Where x keeps its factors, if it does."""
    memory = None if torch.compiler.is_compiling() else x.__dict__.get(_ATTRIBUTE)
    if memory is None or getattr(memory, "version", None) == _torch.version(x):
        return memory
    x.__dict__[_ATTRIBUTE] = memory = _Memory(x)
    return memory


def factored(x: Tensor, name: str = "x") -> Tensor:
    """A view of x that keeps each factor that ``linalg`` finds of it, and a name for errors."""
    if torch.compiler.is_compiling():
        return x
    view = x.view_as(x) if x.requires_grad or _torch.transformed() else x.detach()
    memory = memory_of(x)
    memory = _Memory(view) if memory is None else memory
    view.__dict__.update({_ATTRIBUTE: memory, "_riemspd_name": name})
    return view


def with_factors_of(x: Tensor, view: Tensor) -> Tensor:
    """``view``, which is x detached or with its batch reshaped, sharing x's factors."""
    if memory_of(x) is not None:
        view.__dict__.update({_ATTRIBUTE: memory_of(x), "_riemspd_name": name_of(x)})
    return view


def rearranged(x: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """``move(x)``, with the factors that x has so far. It indexes only the batch dimensions."""
    memory = memory_of(x)
    if memory is None:
        return move(x)
    moved = factored(move(x), name_of(x))
    kept = moved.__dict__[_ATTRIBUTE] = _Memory(moved)
    for kind in memory:
        if factors := recall(x, kind):
            parts = [move(f) if f.ndim == x.ndim else move(f[..., None])[..., 0] for f in factors]
            kept[kind] = moved.shape[:-2], tuple(parts), memory[kind][2], _torch.version(parts[0])
    return moved


def detached(x: Tensor) -> Tensor:
    """``x.detach()``, with its factors."""
    return with_factors_of(x, x.detach())


def name_of(x: Tensor) -> str:
    """What an error calls x."""
    return "x" if torch.compiler.is_compiling() else x.__dict__.get("_riemspd_name", "x")


def remembers(x: Tensor) -> bool:
    """Whether x keeps its factors."""
    return memory_of(x) is not None


def recall(x: Tensor, kind: str) -> Factors | None:
    """The factors of this kind, if x has them."""
    memory = memory_of(x)
    if memory is None or kind not in memory:
        return None
    batch, factors, ledger, version = memory[kind]
    if version != _torch.version(factors[0]):  # a caller has written to what it was given
        return None
    if ledger is not None and not (ledger.passed or ledger is checks.current()):
        return None  # they may come from a failure
    if batch == x.shape[:-2]:
        return factors
    return tuple(f.reshape(*x.shape[:-2], *f.shape[len(batch) :]) for f in factors)


def remembered(x: Tensor, kind: str, find: Callable[[], Factors]) -> Factors:
    """The factors of this kind: those that x has, or else ``find()``, which it then keeps."""
    factors = recall(x, kind)
    if factors is None:
        factors, memory = find(), memory_of(x)
        if memory is not None:
            unverified = None if checks.on_host(x) and checks.can_wait(x) else checks.current()
            memory[kind] = x.shape[:-2], factors, unverified, _torch.version(factors[0])
    return factors
