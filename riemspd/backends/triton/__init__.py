"""Kernels for NVIDIA GPUs. Each program holds one matrix in registers, as a padded tile.

Only ``backend`` and ``launch`` can be imported without Triton.
"""
