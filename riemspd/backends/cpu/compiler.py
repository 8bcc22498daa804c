"""Compile a kernel for one precision, or fetch it from numba's cache on disk."""

import contextlib
import functools
import hashlib
import pickle
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core.ccallback import CFunc

from riemspd.backends import tolerances
from riemspd.backends.cpu import blocks, programs


@functools.cache
def _fingerprint() -> str:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(tolerances.__file__)]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    host = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
    digest.update(repr((host, blocks.CHECKED)).encode())
    return digest.hexdigest()[:12]


def compile_kernel(name: str, dtype: str) -> Any:
    """The C function ``void kernel(job)``."""
    source = getattr(programs, name)
    # numba keys its cache by name, and notices changes only in the function's own file. A name
    # for each variant also keeps two processes that compile at once out of each other's files.
    kernel = FunctionType(source.__code__, source.__globals__, name)
    kernel.__qualname__ = f"{name}_{dtype}_{_fingerprint()}"
    signature = (numba.types.CPointer(getattr(numba, dtype)),), numba.void
    compiled: Any = CFunc(kernel, signature, locals={}, options={"error_model": "numpy"})
    with contextlib.suppress(RuntimeError):  # no folder is writable, so compile in each process
        compiled.enable_caching()
    try:
        compiled.compile()
    except (pickle.UnpicklingError, EOFError):  # a cache file was cut short
        compiled._cache.flush()
        compiled.compile()
    return compiled
