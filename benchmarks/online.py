"""Accuracy when a new subject's trials arrive one at a time: ``python -m benchmarks.online``."""

import argparse
import copy

import numpy as np
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from benchmarks.protocols import TASKS
from riemspd import estimators

DECODERS = {
    "MDM": lambda: estimators.MDM(),
    "tangent space": lambda: make_pipeline(
        estimators.TangentSpace(), LogisticRegression(max_iter=1000)
    ),
    "TSMNet": lambda: estimators.SPDClassifier("TSMNet", verbose=False, random_state=0),
}


def replay(decoder, X, domains):
    """Adapt to each trial and then predict it, in a shuffled order."""
    decoder, predictions = copy.deepcopy(decoder), {}
    for trial in np.random.default_rng(0).permutation(len(X)):
        x, domain = X[trial : trial + 1], domains[trial : trial + 1]
        estimators.adapt(decoder, x, domains=domain)
        predictions[trial] = decoder.predict(x, domains=domain)[0]
    return [predictions[trial] for trial in range(len(X))]


def in_blocks(decoder, X, domains, size=4):
    """Each block of a subject's shuffled trials is a new domain, of which nothing is stored."""
    blocks, rng = np.empty(len(X), int), np.random.default_rng(0)
    for domain in np.unique(domains):
        rows = rng.permutation(np.flatnonzero(domains == domain))
        blocks[rows] = -1 - len(X) * domain - np.arange(len(rows)) % (len(rows) // size)
    return decoder.predict(X, domains=blocks)


def accuracies(task, X, make):
    """Unadapted, in blocks of four, one at a time and all at once; each the mean over folds."""
    scores = []
    for training, test in task.splits():
        plain = make().fit(X[training], task.y[training])
        decoder = make().fit(X[training], task.y[training], domains=task.domains[training])
        x, domains = X[test], task.domains[test]
        found = [plain.predict(x), in_blocks(decoder, x, domains), replay(decoder, x, domains)]
        found.append(decoder.predict(x, domains=domains))
        scores.append((np.array(found) == task.y[test]).mean(1))
    return 100 * np.mean(scores, 0)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.online", description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["ssvep-across", "emg-across"])
    parser.add_argument("--decoders", nargs="+", default=list(DECODERS), choices=DECODERS)
    options = parser.parse_args()
    sklearn.set_config(enable_metadata_routing=True)
    print("| Task | Decoder | Unadapted | Blocks of four | One at a time | All at once |")
    print("|---|---|--:|--:|--:|--:|")
    for name in options.tasks:
        task = TASKS[name]()
        signals = task.for_experts()
        for decoder in options.decoders:
            X = signals if decoder == "TSMNet" else estimators.Covariances().transform(signals)
            figures = " | ".join(f"{score:.1f}" for score in accuracies(task, X, DECODERS[decoder]))
            print(f"| `{name}` | {decoder} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
