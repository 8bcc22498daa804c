"""What all compiled code needs of numba, whatever state the machine is in."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import config
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock


class _Cache(FunctionCache):
    """A cache whose troubles only cost a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (OSError, pickle.UnpicklingError, EOFError):  # a file was cut short
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError, pickle.UnpicklingError, EOFError):  # the disk is full
            super().save_overload(signature, result)


def cache_on_disk(compiled: Any, source: Callable) -> None:
    """Let numba keep what it compiles from ``source``."""
    with contextlib.suppress(RuntimeError):  # no folder is writable, so compile in each process
        compiled._cache = _Cache(source)


@contextlib.contextmanager
def jit_enabled() -> Iterator[None]:
    """Set NUMBA_DISABLE_JIT aside. It is for debugging in Python, which has no vector types."""
    with global_compiler_lock:
        config.reload_config()
        before, config.DISABLE_JIT = config.DISABLE_JIT, False  # type: ignore[attr-defined]
        try:
            yield
        finally:
            config.DISABLE_JIT = before  # type: ignore[attr-defined]
