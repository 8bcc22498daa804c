"""A tiny fitted example of every public estimator, and what to ask of it once it is loaded."""

import json
import zipfile

import numpy as np
from sklearn.pipeline import make_pipeline

import riemspd
from riemspd import SPD, estimators, models

TRIALS = 24
DOMAINS = np.repeat(["Ann", "Bob"], TRIALS // 2)
QUICK = {"max_epochs": 1, "verbose": False, "random_state": 0}


def reloaded(thing, path, **options):
    riemspd.save(thing, path)
    return riemspd.load(path, **options)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, change):
    content = members(path)
    content["riemspd.json"] = json.dumps(json.loads(content["riemspd.json"]) | change)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in content.items():
            archive.writestr(name, data)


def trials(seed=0):
    x = 1e-5 * np.random.default_rng(seed).normal(size=(TRIALS, 3, 48))
    x[1::2, 0] *= 2
    return x


def matrices(seed=0):
    return trials(seed) @ trials(seed).swapaxes(1, 2)


def small_tsmnet():
    return models.TSMNet(3, 2, 2, 3, 4, 2)


# Each estimator, its input, and whether it is given domains.
ESTIMATORS = {
    "AutoClassifier": (
        lambda: estimators.AutoClassifier(100, (8, 30), verbose=False, random_state=0),
        trials,
        True,
    ),
    "AutoRegressor": (
        lambda: estimators.AutoRegressor(100, (8, 30), verbose=False, random_state=0),
        trials,
        False,
    ),
    "CSP": (lambda: estimators.CSP(2), matrices, False),
    "Covariances": (estimators.Covariances, trials, False),
    "FilterBank": (lambda: estimators.FilterBank(100, [(8, 12), (12, 30)]), trials, False),
    "KMeans": (lambda: estimators.KMeans(2, random_state=0), matrices, False),
    "MDM": (lambda: estimators.MDM(SPD("PEM", 0.25)), matrices, True),
    "Pipeline": (lambda: make_pipeline(estimators.Covariances(), estimators.MDM()), trials, False),
    "Potato": (estimators.Potato, matrices, False),
    "Recenter": (estimators.Recenter, matrices, True),
    "SPDClassifier": (lambda: estimators.SPDClassifier(small_tsmnet(), **QUICK), trials, True),
    "SPDRegressor": (lambda: estimators.SPDRegressor(models.SPDNet, **QUICK), trials, False),
    "SPoC": (lambda: estimators.SPoC(2), matrices, False),
    "TangentSpace": (lambda: estimators.TangentSpace("LCM"), matrices, True),
    "XdawnCovariances": (lambda: estimators.XdawnCovariances(1), trials, False),
}


def fitted(name):
    make, data, with_domains = ESTIMATORS[name]
    y = np.arange(TRIALS) % 2
    if not with_domains:
        return make().fit(data(), y + np.linspace(0, 0.5, TRIALS) if is_regression(name) else y)
    return make().fit(data(), y, domains=DOMAINS).adapt(2 * data(1)[:5], domains=["Cy"] * 5)


def is_regression(name):
    return name.endswith("Regressor") or name == "SPoC"


def questions(name):
    """Trials to predict, and further ones to adapt to first if the estimator has domains."""
    _, data, with_domains = ESTIMATORS[name]
    return data(2)[:4], 2 * data(3)[:2] if with_domains else None


def answers(estimator, x, further):
    options = {}
    if further is not None:
        estimator.adapt(further, domains=["Cy"] * 2)
        options = {"domains": ["Ann", "Bob", "Cy", "Cy"]}
    names = ["predict_proba", "transform", "decision_function", "predict"]
    return {n: getattr(estimator, n)(x, **options) for n in names if hasattr(estimator, n)}
