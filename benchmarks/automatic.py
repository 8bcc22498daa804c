"""What AutoClassifier costs: ``python -m benchmarks.automatic [small] [many]``.

The labels are noise, for which the stack keeps many views, and no band is given.
"""

import argparse
import resource
import statistics
import time

import numpy as np

from riemspd.estimators import AutoClassifier


def fitted(*shape, clock=time.perf_counter):
    """A model of four classes, a trial, and the seconds that the fit took."""
    X = np.random.default_rng(0).standard_normal(shape, np.float32)
    start = clock()
    model = AutoClassifier(verbose=False, random_state=0).fit(X, np.arange(len(X)) % 4)
    return model, X[:1], clock() - start


def small():
    model, trial, seconds = fitted(200, 22, 750)
    latencies = []
    for _ in range(100):
        start = time.perf_counter()
        model.predict(trial)
        latencies.append(time.perf_counter() - start)
    print(f"| Fit 200 trials of 22 x 750 | {seconds:.1f} s |")
    print(f"| Predict one of them | {1e3 * statistics.median(latencies):.1f} ms |")


def many():
    for count in (2_000, 20_000):
        seconds = fitted(count, 8, 200, clock=time.process_time)[2]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in kB
        print(f"| Fit {count:,} trials of 8 x 200 | {seconds:.0f} CPU s, {peak:.1f} GB in all |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.automatic", description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["small", "many"])
    sizes = [{"small": small, "many": many}[name] for name in parser.parse_args().sizes]
    fitted(40, 8, 100)  # loads the kernels
    print("| Measure | Figure |\n|---|--:|")
    for size in sizes:
        size()
