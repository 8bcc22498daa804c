"""The network estimators beside spd_learn's models in skorch, and their memory on large data.

``python -m benchmarks.networks`` measures the memory, on Linux.
"""

import itertools
import tempfile
import threading
from pathlib import Path

import numpy as np
import skorch
import spd_learn.models
import torch

from benchmarks.timing import OURS, Case
from riemspd.estimators import SPDClassifier


def _trials(count, n_chans=22, n_samples=750):
    x = np.random.default_rng(0).standard_normal((count, n_chans, n_samples), np.float32)
    return x, np.arange(count) % 2


def fit(name, count=256, epochs=2):
    """Ours also finds its closed-form start in that time."""

    def build(device):
        x, y = _trials(count)
        shared = {"max_epochs": epochs, "batch_size": 64, "device": device, "verbose": False}
        theirs = skorch.NeuralNetClassifier(
            getattr(spd_learn.models, name),
            criterion=torch.nn.CrossEntropyLoss,
            optimizer=torch.optim.Adam,
            train_split=None,
            module__n_chans=22,
            module__n_outputs=2,
            **shared,
        )
        ours = SPDClassifier(name, **shared)
        return {OURS: lambda: ours.fit(x, y), "spd_learn": lambda: theirs.fit(x, y)}

    return Case(f"SPDClassifier({name}) fit, {epochs} epochs, {count} of 22×750", build, False)


def online_step(name):
    def build(device):
        x, y = _trials(64)
        ours = SPDClassifier(name, transductive=True, max_epochs=1, device=device, verbose=False)
        trials = itertools.cycle(x[:, None])
        ours.fit(x, y).adapt(x[:40])

        def step():
            trial = next(trials)
            return ours.adapt(trial, memory=50).predict(trial)

        return {OURS: step}

    return Case(f"SPDClassifier({name}) adapts to one trial and predicts it, 22×750", build, False)


def sweep():
    for name in ("SPDNet", "TSMNet"):
        yield fit(name, epochs=15)
        yield online_step(name)


def _anonymous_megabytes():
    """Resident memory without mapped files, whose pages the system takes back at will."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


def fit_memory(count, folder):
    """How far memory rises while TSMNet is fitted for an epoch on a memory map of 22×750 trials."""
    x = np.lib.format.open_memmap(Path(folder) / "x.npy", "w+", np.float32, (count, 22, 750))
    block = _trials(256)[0]
    for start in range(0, count, len(block)):
        x[start : start + len(block)] = block[: count - start]
    y, domains = np.arange(count) % 2, np.arange(count) * 10 // count
    estimator = SPDClassifier("TSMNet", max_epochs=1, verbose=False)
    estimator.fit(x[:32], y[:32], domains=domains[:32])
    readings, done = [_anonymous_megabytes()], threading.Event()

    def watch():
        while not done.wait(0.005):
            readings.append(_anonymous_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    estimator.fit(x, y, domains=domains)
    done.set()
    return max(readings) - readings[0]


if __name__ == "__main__":
    import sys

    trials = int(sys.argv[1]) if sys.argv[1:] else 7455
    with tempfile.TemporaryDirectory() as scratch:
        size = trials * 22 * 750 * 4 / 1e6
        print(f"Fitting TSMNet on a map of {size:,.0f} MB: {fit_memory(trials, scratch):.0f} MB")
