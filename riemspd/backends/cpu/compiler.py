"""Compile a kernel for one dtype, or fetch it from numba's cache on disk."""

import functools
import hashlib
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core.ccallback import CFunc

from riemspd.backends import tolerances
from riemspd.backends.compilation import cache_on_disk, jit_enabled
from riemspd.backends.cpu import blocks, host, programs
from riemspd.backends.cpu.lanes import Format

_LAUNCHERS = ("backend.py", "launch.py")  # no kernel holds any of their code


@functools.cache
def _fingerprint() -> str:
    sources = [p for p in sorted(Path(__file__).parent.glob("*.py")) if p.name not in _LAUNCHERS]
    digest = hashlib.sha256(b"".join(p.read_bytes() for p in (*sources, Path(tolerances.__file__))))
    digest.update(repr((host.TARGET, blocks.CHECKED)).encode())
    return digest.hexdigest()[:12]


def compile_kernel(name: str, dtype: str, lane_bytes: int) -> Any:
    """The C function ``void kernel(job)``."""
    source = getattr(programs, name)
    # numba keys its cache by name, and notices changes only in the function's own file. A name
    # for each variant also keeps two processes that compile at once out of each other's files.
    kernel = FunctionType(source.__code__, source.__globals__, name)
    kernel.__qualname__ = f"{name}_{dtype}_{lane_bytes}_{_fingerprint()}"
    signature = (numba.types.CPointer(Format(dtype, lane_bytes)),), numba.void
    compiled: Any = CFunc(kernel, signature, locals={}, options={"error_model": "numpy"})
    cache_on_disk(compiled, kernel)
    with jit_enabled():
        compiled.compile()
    return compiled
