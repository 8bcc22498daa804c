"""What the processor that numba compiles for decides: the sizes of lanes and strips."""

import numba

TARGET = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
_AVX512 = "+avx512f" in TARGET[2]

# The lengths of strips. AVX-512's registers hold 16 or 32 lanes values, and AVX2's or Neon's 8.
TALL, SHORT, WIDE = (4, 4, 2) if _AVX512 else (4, 3, 1)


def lane_bytes(size: int) -> int:
    """The bytes in one entry of a block of matrices of this size.

    Two registers hide each other's latency. But large matrices come in small batches and fill
    the caches, so they get one cache line.
    """
    return 128 if _AVX512 and size <= 80 else 64
