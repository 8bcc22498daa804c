"""The one place where values become errors, and where it is decided when they may be read.

Arithmetic never branches on a value. It hands a mask of failures to :func:`refuse`, which raises
at once if looking is free, and else notes the mask, to be read back with all the others.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from riemspd import _torch

P = ParamSpec("P")
R = TypeVar("R")
Explain = Callable[[], Exception]
Handler = Callable[[Exception], Exception]

_NEVER = 2**62
_EXPLAINED = 256  # so many recent checks keep the tensors for a detailed error


def capturing() -> bool:
    """Whether work on the GPU is being recorded into a CUDA graph, rather than done."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


class Ledger:
    """The checks not yet read back, and the state to restore if one of them failed.

    One that was ``captured`` belongs to a CUDA graph, and each replay makes its checks anew.
    """

    def __init__(self, deferred: bool) -> None:
        self.deferred, self.closed, self.passed = deferred, False, False
        self.captured = deferred and capturing()
        self.inner: Ledger | None = None  # for a graph that is captured inside this block
        self.handlers: list[Handler] = []
        self.count = 0
        # For each device and message, the number of the first check that failed.
        self.first: dict[tuple[torch.device, str], Tensor] = {}
        self.recent: list[tuple[Tensor, str, Explain | None, tuple[Handler, ...]]] = []
        self.previous: dict[int, tuple[Tensor, Tensor]] = {}

    def note(self, failed: Tensor, message: str, explain: Explain | None) -> None:
        self.recent.append((failed.any(), message, explain, tuple(self.handlers)))
        if len(self.recent) > _EXPLAINED:
            flag, message, *_ = self.recent.pop(0)
            number = torch.where(flag, self.count, _NEVER)
            key = flag.device, message
            self.first[key] = self.first.get(key, number).minimum(number)
            self.count += 1

    def failed(self) -> Tensor | None:
        """Whether any check has failed, on the device that made them; None if there were none."""
        flags = [number < _NEVER for number in self.first.values()]
        flags += [entry[0] for entry in self.recent]
        if not flags:
            return None
        device = next((flag.device for flag in flags if not flag.is_cpu), flags[0].device)
        return torch.stack([flag.to(device, non_blocking=True) for flag in flags]).any()

    def settle(self) -> None:
        failed = self.failed()
        if failed is not None:
            for state, old in self.previous.values():
                torch.where(failed.to(state.device), old, state, out=state)
        self.previous.clear()

    def undo(self) -> None:
        for state, old in self.previous.values():
            state.copy_(old)

    def raise_first(self) -> None:
        """Read the checks back, and raise for the first that failed."""
        failed = self.failed()
        if failed is None or _torch.traced(failed):
            return
        if capturing():
            raise RuntimeError("To capture a CUDA graph, add riemspd.deferred_checks() inside it.")
        if not failed:
            return
        self.undo()
        earlier = [(int(number), message) for (_, message), number in self.first.items()]
        if earlier and min(earlier)[0] < _NEVER:
            raise ValueError(min(earlier)[1])
        _, message, explain, handlers = next(entry for entry in self.recent if entry[0])
        with _using(None):
            error = explain() if explain else ValueError(message)
            for handler in reversed(handlers):
                error = handler(error)
        raise error

    def __enter__(self) -> "Ledger":
        _thread.ledger = self
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        _thread.ledger, self.closed = None, True
        if self.captured:  # nothing has run yet, so there is nothing to read
            if error is None:
                self.settle()
            return
        if error is not None:
            self.undo()
        # A noted failure came first, and may be what caused the error.
        if self.recent and (error is None or isinstance(error, Exception)):
            self.raise_first()
        self.passed = error is None
        self.recent, self.previous = [], {}


class _Thread(threading.local):
    ledger: Ledger | None = None


_thread = _Thread()


@contextmanager
def _using(ledger: Ledger | None) -> Iterator[None]:
    before, _thread.ledger = _thread.ledger, ledger
    try:
        yield
    finally:
        _thread.ledger = before


def current() -> Ledger | None:
    """The ledger of this thread's outermost public call or ``deferred_checks``."""
    return None if torch.compiler.is_compiling() else _open_ledger()


def _open_ledger() -> Ledger | None:
    ledger = _thread.ledger
    if ledger is None or not ledger.deferred or ledger.captured or not capturing():
        return ledger
    # A graph must not depend on earlier checks, and its own mean nothing until it is replayed.
    ledger.inner = ledger.inner or Ledger(deferred=True)
    return ledger.inner


def resumed(ledger: Ledger | None) -> Any:
    """A block that joins a ledger still open on another thread, as a GPU's backward pass must."""
    return _using(_thread.ledger if ledger is None or ledger.closed else ledger)


def immediately() -> Any:
    """A block that leaves the open ledger aside, for code that runs on the host in any case."""
    return _using(None)


@contextmanager
def deferred_checks() -> Iterator[Ledger]:
    """Read nothing back from the device inside this block; raise the first failure on leaving.

    A training step that fails, and every step after it, changes no weight, statistic or
    optimiser state. Results computed after a failure are meaningless.

    Inside ``torch.cuda.graph``, leaving raises nothing and each replay stands alone. Call
    ``raise_first()`` on what the block yields to raise the failure of the latest replay.

    >>> import riemspd
    >>> with deferred_checks():
    ...     y = riemspd.linalg.logm(-torch.eye(2))
    ...     print("still running")
    Traceback (most recent call last):
    riemspd.linalg.errors.MatrixError: x is not positive definite: ...
    """
    outer = _thread.ledger
    if outer is not None and outer.deferred and outer.captured == capturing():
        yield outer
        return
    with _using(None), Ledger(deferred=True) as ledger:
        yield ledger


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a public call: its checks are read back once, and a failure undoes its writes."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if torch.compiler.is_compiling() or _thread.ledger is not None:
            return function(*args, **kwargs)
        with Ledger(deferred=False):
            return function(*args, **kwargs)

    return with_own_code(wrapper)


def with_own_code(wrapper: Any) -> Any:
    """``torch.compile`` caches by code object, which all of a decorator's wrappers would share."""
    wrapper.__code__ = wrapper.__code__.replace(co_qualname=wrapper.__qualname__)
    return wrapper


def deferring() -> bool:
    """Whether this thread is inside ``deferred_checks``."""
    return _thread.ledger is not None and _thread.ledger.deferred


def can_wait(x: Tensor) -> bool:
    """Whether the values of x may be read back, for instance to end an iteration."""
    return not (_torch.traced(x) or x.is_meta or deferring())


def on_host(x: Tensor) -> bool:
    """Whether x is in the host's own memory, so that reading it waits for nothing."""
    return x.is_cpu


def can_look(x: Tensor) -> bool:
    """Whether the values of x are on the host, so that they may decide branches and shapes."""
    return on_host(x) and can_wait(x) and not _torch.in_func_transform()


def unwrapped(x: Tensor) -> Tensor:
    """The values of x, for a check or a message. Under ``vmap`` they span all samples."""
    return torch.func.debug_unwrap(x) if _torch.in_func_transform() else x


def _any_on_host(mask: Tensor) -> bool:
    if _torch.in_func_transform() or not _torch.has_storage(mask):
        return bool(unwrapped(mask).any())
    return b"\x01" in mask.numpy().tobytes()  # a third of the time of a reduction


def maybe(mask: Tensor) -> bool:
    """Whether any of a bool mask may be true. Unless looking is free, it may."""
    return not (on_host(mask) and can_wait(mask)) or _any_on_host(mask)


def refuse(failed: Tensor, message: str, explain: Explain | None = None) -> None:
    """Raise, now or when the checks are read back, if any of a bool mask is true.

    Args:
        failed: the mask, of any shape.
        message: a constant text, for a ``ValueError`` where the details are not to be had.
        explain: builds the detailed error. It runs only after a failure, and may read values.
    """
    if _torch.traced(failed):
        if not _torch.transformed():
            torch.ops.riemspd.refuse(failed, message)
        return
    if failed.is_meta or not maybe(failed):
        return
    ledger = _open_ledger()
    if ledger is None or (on_host(failed) and (ledger.captured or not ledger.deferred)):
        if unwrapped(failed).any():
            raise explain() if explain else ValueError(message)
    elif _torch.in_func_transform():  # whose tensors do not outlive it
        ledger.note(unwrapped(failed), message, None)
    else:
        ledger.note(failed, message, explain)


class explaining:
    """A block whose failures, whenever they are raised, are replaced by ``handler(error)``."""

    def __init__(self, handler: Callable[[Any], Exception]) -> None:
        self.handler, self.ledger = handler, current()

    def __enter__(self) -> None:
        if self.ledger is not None:
            self.ledger.handlers.append(self.handler)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if self.ledger is not None:
            self.ledger.handlers.pop()
        if isinstance(error, ValueError) and not torch.compiler.is_compiling():
            with immediately():
                better = self.handler(error)
            if better is not error:
                raise better from None


def _remember(state: Tensor) -> None:
    ledger = _open_ledger()
    if ledger is not None and state.data_ptr() not in ledger.previous:
        state = state.detach()
        ledger.previous[state.data_ptr()] = state, state.clone()


def write(state: Tensor, value: Tensor) -> None:
    """Copy a value into a weight, buffer or optimiser state, unless this call or step fails."""
    if _torch.traced(state):
        torch.ops.riemspd.remember(state.detach())
    elif not state.is_meta:
        _remember(state)
    with torch.no_grad():
        state.copy_(value)


def settle() -> None:
    """End a step: keep its writes, or undo them on the device if a check has failed."""
    ledger = current()
    if ledger is not None and ledger.deferred:
        ledger.settle()


def define_operator(name: str, schema: str, function: Callable[..., Any]) -> None:
    """Define ``torch.ops.riemspd.<name>``. It acts through Python, which a replay would skip."""
    torch.library.define(f"riemspd::{name}", schema, tags=torch.Tag.cudagraph_unsafe)
    torch.library.impl(f"riemspd::{name}", "default", function)


def reporting_operator(schema: str, function: Callable[..., None]) -> None:
    """Define ``torch.ops.riemspd.<name>``, by which a compiled graph reaches these checks."""
    name = schema.partition("(")[0]
    define_operator(name, f"{schema.removeprefix(name)} -> ()", function)
    torch.library.register_fake(f"riemspd::{name}", lambda *arguments: None)
    _torch.keep_in_graphs(name)


reporting_operator("refuse(Tensor failed, str message)", refuse)
reporting_operator("remember(Tensor state)", _remember)
