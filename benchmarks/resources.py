"""Memory, start-up time and arithmetic rate: ``python -m benchmarks.resources``, on Linux.

Each figure comes from a process of its own.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def _megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _peak(work):
    """How far resident memory rises during ``work``."""
    Path("/proc/self/clear_refs").write_text("5")
    before = _megabytes("VmRSS")
    work()
    return _megabytes("VmHWM") - before


def _graph_step(who):
    from benchmarks import models

    x, contestants = models.contest("GraphCSPNet", 64, 22, 1000)
    return models.training_step(who, *contestants[who], x)


def step_memory(who):
    step = _graph_step(who)
    step()
    return _peak(step)


def cdist_memory(metric):
    import torch

    from benchmarks import inputs
    from riemspd import SPD

    x, y = inputs.wishart(2, 2000, n=22, dtype=torch.float64)
    SPD(metric).cdist(x[:20], y[:20])
    return _peak(lambda: SPD(metric).cdist(x, y)) - 2000**2 * 8 / 2**20


def fit_graph_memory():
    import torch

    from riemspd.models import GraphCSPNet

    x = torch.randn(5000, 9, 22, 500)
    GraphCSPNet().fit_graph(x[:20])
    return _peak(lambda: GraphCSPNet().fit_graph(x))


def import_time():
    import geoopt  # noqa: F401

    start = time.perf_counter()
    import riemspd.models  # noqa: F401

    return time.perf_counter() - start


def compile_time():
    """How much longer building GraphCSPNet and stepping once takes the first time."""
    import torch

    from benchmarks import models, timing

    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # torch's own lazy imports
    x = torch.randn(64, 9, 22, 1000)

    def start():
        model = models.models.GraphCSPNet().fit_graph(x)
        models.training_step(timing.OURS, model, model, x)()

    return timing.seconds(start) - timing.seconds(start)


def peak_rate():
    """GFLOP/s of float32 multiply-adds that never leave the registers, on all threads."""
    import numba
    import torch

    from benchmarks.timing import seconds
    from riemspd.backends import threads
    from riemspd.backends.cpu import elementary, host, lanes

    rounds, chains, lane_bytes = 10**8, 6, host.lane_bytes(1)

    @numba.cfunc(numba.void(numba.types.CPointer(lanes.Format("float32", lane_bytes))))
    def spin(job):
        x = elementary.full(job, 0.5)
        a, b, c, d, e, f = x, x + 1, x + 2, x + 3, x + 4, x + 5
        for _ in range(rounds):
            a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
        if elementary.some(a + b + c + d + e + f > 7):
            raise ArithmeticError("Each chain tends to 1.")

    count = torch.get_num_threads()
    kernel = threads.Kernel(spin.address)
    best = min(seconds(lambda: threads.run_on_threads(kernel, 0, count)) for _ in range(3))
    return 2 * rounds * chains * lane_bytes / 4 * count / best / 1e9


def eigh_rate(n):
    """GFLOP/s of float32 eigh, by the textbook count of 9n³ for the QR algorithm."""
    from benchmarks import inputs
    from benchmarks.timing import seconds
    from riemspd import linalg

    x = inputs.wishart(2048, n=n)
    times = [seconds(lambda: linalg.eigh(x)) for _ in range(21)]
    return 9 * n**3 * len(x) / statistics.median(times) / 1e9


def measure(call, module="resources", **environment):
    code = f"from benchmarks.{module} import *; print({call})"
    run = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", code],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        check=True,
    )
    return float(run.stdout.split()[-1])


def main():
    # Freed memory goes straight back to the system, so that a peak is what was live.
    memory = {"MALLOC_MMAP_THRESHOLD_": "65536"}
    print("| Measure | Figure |\n|---|--:|")
    for who in ("riemspd", "spd_learn (cayley)"):
        print(f"| GraphCSPNet step, {who} | {measure(f'step_memory({who!r})', **memory):.0f} MB |")
    for metric in ("AIRM", "LEM", "BW"):
        used = measure(f"cdist_memory({metric!r})")
        print(f"| {metric} cdist, 2,000 by 2,000 at n = 22, float64 | {used:.0f} MB |")
    print(f"| fit_graph on 5,000 trials | {measure('fit_graph_memory()'):.0f} MB |")
    print(f"| import riemspd.models after geoopt | {measure('import_time()'):.2f} s |")
    with tempfile.TemporaryDirectory() as cache:
        for when in ("after installing", "in later processes"):
            wait = measure("compile_time()", NUMBA_CACHE_DIR=cache)
            print(f"| Wait for the first GraphCSPNet step, {when} | {wait:.1f} s |")
    peak = measure("peak_rate()")
    print(f"| Peak float32 rate | {peak:.0f} GFLOP/s |")
    for n in (22, 64):
        rate = measure(f"eigh_rate({n})")
        print(f"| eigh, n = {n} | {rate:.0f} GFLOP/s, {rate / peak:.0%} of peak |")


if __name__ == "__main__":
    main()
