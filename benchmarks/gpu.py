"""Geometry and training steps on a GPU, at small and large sizes, beside peers on the same one.

``python -m benchmarks.gpu`` prints how long a first call waits for the kernels to compile.
"""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

import torch

from benchmarks import geometry, models
from benchmarks.timing import OURS, seconds
from riemspd import linalg

OPERATIONS = ["eigh", "logm", *(f"{name} dist" for name in geometry.METRICS), "AIRM mean"]
SIZES = [
    (64, 22, "float32"),
    (4096, 8, "float32"),
    (4096, 22, "float32"),
    (4096, 22, "float64"),
    (512, 64, "float32"),
    (64, 128, "float32"),
]
TOO_LARGE_TO_CAPTURE = ["EEGSPDNet"]  # its matrices have 220 rows
FIRST_CALLS = [
    partial(geometry.case, "logm", 64, 22, "float32"),
    partial(geometry.case, "AIRM dist", 64, 22, "float32"),
    partial(geometry.case, "AIRM mean", 64, 64, "float64"),
    partial(models.case, "SPDNet", 64, 22, 1000),
    partial(models.case, "TSMNet", 64, 22, 1000),
    partial(models.case, "GraphCSPNet", 64, 22, 1000),
]


def _on_the_device(case):
    def build(device):
        return {who: f for who, f in case.build(device).items() if "NumPy" not in who}

    return replace(case, build=build)


def batches():
    for size in SIZES:
        for operation in OPERATIONS:
            yield _on_the_device(geometry.case(operation, *size))
        yield geometry.case("logm", *size, mode="backward")


def steps():
    yield from models.highlights()
    for name in ("GraphCSPNet", "SPDNet", "TSMNet"):
        yield models.case(name, 1024 if name != "GraphCSPNet" else 256, 22, 1000)


def captured_steps():
    for name in models.NAMES:
        if name not in TOO_LARGE_TO_CAPTURE:
            trials = 32 if name == "TensorCSPNet" else 64
            yield models.case(name, trials, 22, 1000, models.captured_step)


def _first_call(make_case, cache):
    os.environ["TRITON_CACHE_DIR"] = cache
    # Building a case already runs some kernels, so that is timed too.
    with linalg.use_backend("triton"):
        return seconds(lambda: make_case().build(torch.device("cuda"))[OURS]())


def _first_calls(make_case):
    """A table's row: the wait in a process with an empty cache, and in the next process."""
    processes = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as cache, processes:
        cold, warm = processes.map(_first_call, [make_case] * 2, [cache] * 2)
    return f"| {make_case().name} | {cold:.1f} | {warm:.1f} |"


if __name__ == "__main__":
    print("| First call | After installing, s | In later processes, s |\n|---|--:|--:|")
    with ThreadPoolExecutor(max(os.cpu_count() // 2, 1)) as threads:
        print(*threads.map(_first_calls, FIRST_CALLS), sep="\n")
