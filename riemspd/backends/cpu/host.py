"""What the processor that numba compiles for decides: the sizes of lanes and strips."""

import numba

TARGET = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
_REGISTER = 64 if "+avx512f" in TARGET[2] else 32  # bytes; Neon's 32 registers count in pairs


def lane_bytes(size: int) -> int:
    """The bytes in one entry of a block of matrices of this size.

    Two registers hide each other's latency. But large matrices come in small batches and fill
    the caches, so they get one.
    """
    return 2 * _REGISTER if size <= 80 else _REGISTER


def strip_lengths(vector_bytes: int) -> dict[str, int]:
    """The most that keeps a tall-by-wide sum, or two short strips, in the 16 or 32 registers."""
    if vector_bytes == _REGISTER:
        return {"tall": 8, "short": 4, "wide": 1}
    if _REGISTER == 64:
        return {"tall": 4, "short": 4, "wide": 2}
    return {"tall": 4, "short": 2, "wide": 1}
