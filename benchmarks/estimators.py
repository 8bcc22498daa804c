"""Fitting and predicting with the scikit-learn estimators, beside pyRiemann's."""

import itertools
from functools import partial

import numpy as np
import pyriemann
import torch
from pyriemann import artifact_detection, clustering, spatialfilters, transfer

from benchmarks import inputs
from benchmarks.geometry import DTYPES, PYRIEMANN
from benchmarks.timing import OURS, Case
from riemspd import estimators

PEERS = {"TangentSpace": pyriemann.tangentspace.TangentSpace, "MDM": pyriemann.classification.MDM}


def case(name, work, count, n, *, metric="AIRM", dtype="float64", data="wishart"):
    """``work`` is "fit", "predict" or "one prediction"; a transformer predicts by transforming."""

    def build(device):
        torch.manual_seed(0)
        make = inputs.eeg if data == "EEG" else inputs.wishart
        x, y = make(count, n=n, dtype=DTYPES[dtype]).numpy(), np.arange(count) % 2
        contestants = {
            OURS: getattr(estimators, name)(metric, scale=1.0, device=_named(device)),
            "pyriemann": PEERS[name](metric=PYRIEMANN[metric]),
        }
        if work == "one prediction" and metric == "AIRM":
            contestants[OURS].scale = "auto"  # the default, which checks each trial's unit
        return {who: partial_work(model, x, y) for who, model in contestants.items()}

    def partial_work(model, x, y):
        if work == "fit":
            return lambda: getattr(model.fit(x, y), "covmeans_" if name == "MDM" else "reference_")
        method = getattr(model.fit(x, y), "predict" if name == "MDM" else "transform")
        return partial(method, x if work == "predict" else x[:1])

    details = [f"{name} {work}", metric, f"{count:,} of {n}×{n}", dtype, data != "wishart" and data]
    # Only these tangent vectors have the same coordinates in both libraries.
    same = name == "MDM" or work == "fit" or metric == "AIRM"
    return Case(", ".join(filter(None, details)), build, same)


def _named(device):
    return None if device.type == "cpu" else device


def covariances(estimator, count, n, samples):
    def build(device):
        x = np.random.default_rng(0).standard_normal((count, n, samples))
        contestants = {
            OURS: estimators.Covariances(estimator, device=_named(device)),
            "pyriemann": pyriemann.estimation.Covariances(estimator),
        }
        if count == 1:
            return {who: partial(step.fit(x).transform, x) for who, step in contestants.items()}
        return {who: partial(step.fit_transform, x) for who, step in contestants.items()}

    # Ours shrinks channels divided by their amplitudes.
    return Case(f"Covariances {estimator}, {count:,} of {n}×{samples}", build, estimator == "scm")


#: Our estimator, pyRiemann's, the number of classes, and whether they give the very same numbers.
BLOCKS = {
    "CSP": (estimators.CSP, spatialfilters.CSP, 2, True),
    "CSP, 4 classes": (estimators.CSP, spatialfilters.CSP, 4, False),
    "SPoC": (estimators.SPoC, spatialfilters.SPoC, 10, True),
    "XdawnCovariances": (
        partial(estimators.XdawnCovariances, estimator="scm"),
        pyriemann.estimation.XdawnCovariances,
        2,
        False,
    ),
    "KMeans": (
        partial(estimators.KMeans, 4, n_init=1, random_state=0),
        partial(clustering.Kmeans, 4, n_init=1, random_state=0),
        1,
        False,
    ),
    "Potato": (estimators.Potato, artifact_detection.Potato, 1, True),
}


def _matrices(count):
    torch.manual_seed(0)
    make = inputs.eeg if inputs.DATA.is_dir() else inputs.wishart
    return make(count, n=22, dtype=torch.float64).numpy()


def block(name, work, count=2000):
    """``work`` is "fit", "transform" or "fit and transform", on trials of 22 channels."""
    ours, theirs, n_classes, same = BLOCKS[name]

    def build(device):
        signals = name == "XdawnCovariances"
        x = np.random.default_rng(0).normal(size=(count, 22, 200)) if signals else _matrices(count)
        y = np.arange(count) % n_classes
        contestants = {OURS: ours(device=_named(device)), "pyriemann": theirs()}
        return {who: partial_work(step, x, y + 1) for who, step in contestants.items()}

    def partial_work(step, x, y):
        if work == "transform":
            return partial(step.fit(x, y).transform, x)
        return partial(step.fit, x, y) if work == "fit" else lambda: step.fit(x, y).transform(x)

    return Case(f"{name} {work}, {count:,} of 22 channels", build, same and work != "fit")


def recenter(rescale, count=2000):
    def build(device):
        x, domains = _matrices(count), np.arange(count) * 10 // count
        encoded = transfer.encode_domains(x, np.zeros(count, int), domains.astype(str))[1]
        ours = estimators.Recenter(rescale=rescale, scale=1.0, device=_named(device))

        def theirs():
            moved = transfer.TLCenter("0").fit_transform(x, encoded)
            scaler = transfer.TLScale("0", centered_data=True)
            return scaler.fit_transform(moved, encoded) if rescale else moved

        return {OURS: partial(ours.fit_transform, x, domains=domains), "pyriemann": theirs}

    return Case(f"Recenter{', rescaled' * rescale}, 10 domains, {count:,} of 22×22", build)


def online_step():
    """Follow the mean by one trial, and classify that trial; pyRiemann's ``Whitening`` can too."""

    def build(device):
        x, y = _matrices(200), np.arange(200) % 2
        ours = estimators.MDM(transductive=True, device=_named(device)).fit(x, y).adapt(x[:40])
        whitening = pyriemann.preprocessing.Whitening(metric="riemann").fit(x)
        mdm, trials = PEERS["MDM"]().fit(whitening.transform(x), y), itertools.cycle(x[:, None])

        def our_step():
            trial = next(trials)
            return ours.adapt(trial, memory=50).predict(trial)

        def their_step():
            trial = next(trials)
            return mdm.predict(whitening.partial_fit(trial, alpha=0.02).transform(trial))

        return {OURS: our_step, "pyriemann": their_step}

    return Case("MDM adapts to one trial and predicts it, 22×22", build, False)


def highlights():
    for name, work in itertools.product(PEERS, ("fit", "predict")):
        yield case(name, work, 2000, 22)
    for name in BLOCKS:
        yield block(name, "fit and transform")
    yield recenter(False)
    yield online_step()


def sweep():
    variants = [(1700, 19, {"dtype": "float32"}), (40, 8, {}), (200, 64, {})]
    variants += [(600, 21, {"metric": metric}) for metric in ("LEM", "LCM", "BW")]
    if inputs.DATA.is_dir():
        variants.append((2000, 22, {"data": "EEG"}))
    for name in PEERS:
        for (count, n, options), work in itertools.product(variants, ("fit", "predict")):
            yield case(name, work, count, n, **options)
        yield case(name, "one prediction", 40, 22)
    for estimator, size in itertools.product(("oas", "lwf", "scm"), ((300, 22, 500), (1, 8, 256))):
        yield covariances(estimator, *size)
    for name, work in itertools.product(BLOCKS, ("fit", "transform")):
        yield block(name, work)
    yield recenter(True)
