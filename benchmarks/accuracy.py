"""Decode real recordings beside the peers: ``python -m benchmarks.accuracy [task ...]``."""

import argparse
import re
import time
import warnings

from benchmarks import decoders, protocols

HEADER = "| Task | Method | Score, % | Standard error | CPU s a fold |\n|---|---|--:|--:|--:|"


def evaluate(method, task, splits, seed):
    """A row's figures. The standard error is over subjects, or over folds of subjects."""
    decode = method(task, seed)
    start = time.process_time()
    scores = task.scores(decode, splits)
    seconds = (time.process_time() - start) / len(splits)
    error = f"{scores.std(ddof=1) / len(scores) ** 0.5:.1f}" if len(scores) > 1 else ""
    return f"{scores.mean():.1f} | {error} | {seconds:.2f}"


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"{', '.join(protocols.TASKS)}; default all")
    parser.add_argument("--match", default="", help="run only the methods that match this pattern")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--subjects", type=int, help="use only the first so many")
    parser.add_argument("--inner", action="store_true", help="validate on the inner folds")
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(protocols.TASKS):
        parser.error(f"unknown task {unknown.pop()!r}")
    return options


def main():
    options = parse()
    warnings.simplefilter("ignore")  # the peers' notices about convergence
    print(HEADER)
    for name in options.tasks or protocols.TASKS:
        task = protocols.TASKS[name](n_subjects=options.subjects)
        splits = list(task.inner_splits() if options.inner else task.splits())
        for label, method in decoders.methods(task).items():
            if re.search(options.match, label):
                result = evaluate(method, task, splits, options.seed)
                print(f"| {name} | {label} | {result} |", flush=True)


if __name__ == "__main__":
    main()
