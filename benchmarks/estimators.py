"""Fitting and predicting with the scikit-learn estimators, beside pyRiemann's."""

import itertools
from functools import partial

import numpy as np
import pyriemann
import torch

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
        x, y = make(count, n=n, dtype=DTYPES[dtype]), np.arange(count) % 2
        contestants = {
            OURS: (getattr(estimators, name)(metric, scale=1.0), x.to(device)),
            "pyriemann": (PEERS[name](metric=PYRIEMANN[metric]), x.numpy()),
        }
        return {who: partial_work(model, x, y) for who, (model, x) in contestants.items()}

    def partial_work(model, x, y):
        if work == "fit":
            return lambda: getattr(model.fit(x, y), "covmeans_" if name == "MDM" else "reference_")
        method = getattr(model.fit(x, y), "predict" if name == "MDM" else "transform")
        return partial(method, x if work == "predict" else x[:1])

    details = [f"{name} {work}", metric, f"{count:,} of {n}×{n}", dtype, data != "wishart" and data]
    # Only these tangent vectors have the same coordinates in both libraries.
    same = name == "MDM" or work == "fit" or metric == "AIRM"
    return Case(", ".join(filter(None, details)), build, same)


def covariances(estimator, count, n, samples):
    def build(device):
        x = np.random.default_rng(0).standard_normal((count, n, samples))
        return {
            OURS: partial(estimators.Covariances(estimator).fit_transform, x),
            "pyriemann": partial(pyriemann.estimation.Covariances(estimator).fit_transform, x),
        }

    return Case(f"Covariances {estimator}, {count:,} of {n}×{samples}", build)


def highlights():
    for name, work in itertools.product(PEERS, ("fit", "predict")):
        yield case(name, work, 2000, 22)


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
