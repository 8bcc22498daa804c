"""CPU kernels that vectorise across the batch: one matrix a SIMD lane.

``launch`` is the way in. It imports numba, and the modules that need it, on the first call.
"""
