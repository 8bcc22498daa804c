"""Time riemspd beside its peers: ``python -m benchmarks [suite ...]``."""

import argparse
import importlib
import re
import statistics
import warnings
from collections import defaultdict
from contextlib import nullcontext

import torch
from threadpoolctl import threadpool_limits

from benchmarks import timing
from riemspd import linalg

SUITES = {
    "highlights": ["geometry.highlights", "models.highlights", "estimators.highlights"],
    "pairs": ["geometry.pairs"],
    "large": ["geometry.large"],
    "hermitian": ["geometry.hermitian"],
    "manifolds": ["manifolds.highlights"],
    "gpu": ["gpu.batches", "gpu.steps", "gpu.captured_steps"],
    "kernels": ["kernels.sweep"],
    "geometry": ["geometry.sweep"],
    "layers": ["layers.sweep", "training.sweep"],
    "models": ["models.sweep"],
    "estimators": ["estimators.sweep", "networks.sweep"],
}
SWEEP = ["geometry", "layers", "models", "estimators"]  # hundreds of cases, so one round of each
ON_CUDA = ["gpu", "kernels"]
GROUPS = {"sweep": SWEEP, "all": [suite for suite in SUITES if suite not in ON_CUDA]}
MANY = 5


def cases(suite):
    for source in SUITES[suite]:
        module, function = source.split(".")
        yield from getattr(importlib.import_module(f"benchmarks.{module}"), function)()


def by_input(results):
    """A table with a row for each input that many operations were timed on."""
    groups = defaultdict(list)
    for result in results:
        groups[result.case.name.partition(", ")[2]].append(result)
    rows = ["| Input | Cases | At least 1× | Median | Worst |", "|---|--:|--:|--:|---|"]
    for name, group in groups.items():
        if len(group) >= MANY:
            ratios, worst = [r.ratio for r in group], min(group, key=lambda r: r.ratio)
            rows.append(
                f"| {name} | {len(group)} | {sum(ratio >= 1 for ratio in ratios)} "
                f"| {statistics.median(ratios):.2f}× "
                f"| {worst.ratio:.2f}×, {worst.case.name.partition(', ')[0]} |"
            )
    return rows


def summary(results):
    """How many cases are at least as fast as their fastest peer, and the worst ones."""
    compared = sorted((r for r in results if r.peer != "none"), key=lambda r: r.ratio)
    if not compared:
        return []
    ahead, table = sum(r.ratio >= 1 for r in compared), by_input(compared)
    return [
        *(["", *table] if len(table) > 2 else []),
        f"\n{ahead} of {len(compared)} cases ({ahead / len(compared):.1%}) are at least as fast as "
        f"the fastest peer. The median is {statistics.median(r.ratio for r in compared):.1f}×. "
        "The worst:\n",
        timing.HEADER,
        *compared[:5],
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = ", ".join([*SUITES, *GROUPS])
    parser.add_argument("suites", nargs="*", help=f"any of {names}; default highlights or gpu")
    parser.add_argument("--match", default="", help="run only the cases that match this pattern")
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--backend", help="run riemspd under linalg.use_backend with this name")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, help="default 5, and 1 in the sweep")
    options = parser.parse_args()
    device = options.device
    asked = options.suites or ["gpu" if device.type == "cuda" else "highlights"]
    suites = [suite for name in asked for suite in GROUPS.get(name, [name])]
    if unknown := set(suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    if device.type != "cuda" and set(suites) & set(ON_CUDA):
        parser.error(f"{' and '.join(ON_CUDA)} need --device cuda")

    warnings.simplefilter("ignore")  # the peers' notices about convergence
    if options.threads != torch.get_num_threads():
        torch.set_num_threads(options.threads)
    chosen = [(s, case) for s in suites for case in cases(s) if re.search(options.match, case.name)]
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"torch {torch.__version__} on {where}, {options.threads} threads\n")
    print(timing.HEADER)
    results = []
    backend = linalg.use_backend(options.backend) if options.backend else nullcontext()
    with threadpool_limits(options.threads, "blas"), backend:
        for suite, case in chosen:
            results.append(timing.run(case, device, options.rounds or (1 if suite in SWEEP else 5)))
            print(results[-1], flush=True)
    print(*summary(results), sep="\n")


if __name__ == "__main__":
    main()
