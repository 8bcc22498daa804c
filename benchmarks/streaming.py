"""Memory for trials that stay on disk: ``python -m benchmarks.streaming``, on Linux."""

import argparse
import re
import tempfile
import threading
from pathlib import Path

import numpy as np

from benchmarks.resources import measure

TRIAL = (64, 960)  # 2,000 of them in float32 take 492 MB


def _private_megabytes():
    """Leaves out the pages of the file, which the system may drop at any time."""
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def extra_memory(who, path):
    """The peak during a call, sampled every 2 ms, beyond what it returns."""
    import pyriemann

    from riemspd import estimators, models

    network = estimators.SPDClassifier(models.TSMNet, max_epochs=1, verbose=False)
    work = {
        "Covariances": estimators.Covariances().fit_transform,
        "XdawnCovariances": estimators.XdawnCovariances().fit_transform,
        "TSMNet": network.fit,
        "pyRiemann": pyriemann.estimation.Covariances("oas").fit_transform,
    }[who]
    X = np.load(path, mmap_mode="r")
    y = np.arange(len(X)) % 2
    work(X[:64], y[:64])  # imports and compiles
    samples, done = [_private_megabytes()], threading.Event()

    def watch():
        while not done.wait(0.002):
            samples.append(_private_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    result = work(X, y)
    done.set()
    return max(samples) - samples[0] - getattr(result, "nbytes", 0) / 2**20


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("--trials", type=int, nargs="+", default=[2000, 20000])
    parser.add_argument(
        "--of", nargs="+", default=["Covariances", "XdawnCovariances", "TSMNet", "pyRiemann"]
    )
    options, rng = parser.parse_args(), np.random.default_rng(0)
    block = rng.standard_normal((250, *TRIAL), np.float32)
    print("| Estimator | Trials | File, MB | Extra memory, MB |\n|---|--:|--:|--:|")
    for count in options.trials:
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/X.npy"
            X = np.lib.format.open_memmap(path, "w+", np.float32, (count, *TRIAL))
            for start in range(0, count, len(block)):
                X[start : start + len(block)] = block[: count - start]
            X.flush()
            for who in options.of:
                used = measure(f"extra_memory({who!r}, {path!r})", "streaming")
                print(f"| {who} | {count:,} | {X.nbytes / 1e6:,.0f} | {used:.0f} |", flush=True)


if __name__ == "__main__":
    main()
