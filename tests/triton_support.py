"""Compiling the Triton kernels for a GPU that is not there.

``python -m tests.triton_support`` prints the registers and spills of each.
"""

import itertools
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from riemspd.backends.triton import backend

CALLS = {
    "faulty": backend.faulty,
    "eigh": lambda x: backend.eigh(x, True, True),
    "eigh, values": lambda x: backend.eigh(x, False, True),
    "cholesky": lambda x: backend.cholesky(x, False),
    "cholesky, inverse": lambda x: backend.cholesky(x, True),
    "invert": backend.invert,
    "below": lambda x: backend.below(x, x[:, :1, :1]),
    "pencil": lambda x: backend.pencil(x, x, True),
    "pencil, values": lambda x: backend.pencil(x, x, False),
    "pencil, factored": lambda x: backend.pencil(x, x, True, x, x),
    "svd": backend.svd,
    "svd, tall": lambda x: backend.svd(x[..., :3]),
    "orthonormalize": backend.orthonormalize,
    "orthonormalize, tall": lambda x: backend.orthonormalize(x[..., :3]),
    "congruence": lambda x: backend.congruence(x, x, True),
    "congruence, tall": lambda x: backend.congruence(x[..., :3], x, True),
    "congruence, wide": lambda x: backend.congruence(x[..., :3, :], x[..., :3, :3], True),
    "compose": lambda x: backend.compose(x, x[:, 0]),
    "compose, tall": lambda x: backend.compose(x[..., :3], x[:, 0, :3]),
    "weigh": lambda x: backend.weigh(x, x, x),
    "log_differential": lambda x: backend.log_differential(x[:, 0], x, x),
}


def compiled(call, n, dtype, capability):
    """The kernel that a call would launch, with the launcher's own arguments and options."""
    absent_gpu = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    kernels, run = [], triton.JITFunction.run

    def compile_only(*arguments, **options):
        kernels.append(run(*arguments, **options | {"warmup": True}))

    with (
        mock.patch("triton.runtime.jit.driver", SimpleNamespace(active=absent_gpu)),
        mock.patch.object(triton.JITFunction, "run", compile_only),
    ):
        CALLS[call](torch.zeros(2, n, n, dtype=dtype))
    (kernel,) = kernels
    return kernel


def resources(kernel):
    """The registers that ptxas gave each thread, and the bytes of stack that it spills to."""
    with tempfile.NamedTemporaryFile() as binary:
        Path(binary.name).write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary.name]
        usage = subprocess.check_output(command, text=True)
    return tuple(int(re.search(rf"{field}:(\d+)", usage)[1]) for field in ("REG", "STACK"))


if __name__ == "__main__":
    cases = CALLS, (16, 32, 64), (torch.float32, torch.float64), (80, 90)
    print("call | n | dtype | sm | warps | registers | spilled bytes | shared bytes")
    for case in itertools.product(*cases):
        kernel = compiled(*case)
        row = *case, kernel.metadata.num_warps, *resources(kernel), kernel.metadata.shared
        print(*row, sep=" | ", flush=True)
