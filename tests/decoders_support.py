"""Every decoder of signals in a quick form, and noise for them to decode."""

import warnings

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from riemspd import estimators
from riemspd.estimators import MDM, Covariances, TangentSpace

QUICK = {"verbose": False, "random_state": 0}
SMALL_TSMNET = {"module__n_spatiotemp_filters": 8, "module__temp_kernel_length": 5}
DECODERS = {
    "tangent": make_pipeline(Covariances(), TangentSpace(), LogisticRegression()),
    "MDM": make_pipeline(Covariances(), MDM()),
    "SPDNet": estimators.SPDClassifier("SPDNet", max_epochs=1, **QUICK),
    "TSMNet": estimators.SPDClassifier("TSMNet", max_epochs=1, **SMALL_TSMNET, **QUICK),
    "auto": estimators.AutoClassifier(**QUICK),
}
each_decoder = pytest.mark.parametrize("name", DECODERS)


def noise(n_trials, seed=0, n_chans=6, n_samples=200):
    """White noise in volts, whose first channel is 1.5 times as large in the second class."""
    X = 1e-5 * np.random.default_rng(seed).standard_normal((n_trials, n_chans, n_samples))
    y = np.arange(n_trials) % 2
    X[y == 1, 0] *= 1.5
    return X, y


def changed(X, index, factor):
    X = X.copy()
    X[index] *= factor
    return X


def routed(method, *arguments, domains=None):
    """Call a method of an estimator or a pipeline, with one domain for all trials or one each."""
    if domains is None:
        return method(*arguments)
    labels = [domains] * len(arguments[0]) if isinstance(domains, str) else domains
    with sklearn.config_context(enable_metadata_routing=True):
        return method(*arguments, domains=labels)


def fit(name, X, y, domains=None):
    return routed(clone(DECODERS[name]).fit, X, y, domains=domains)


def adapt(decoder, X, domain, size=None, memory=None):
    """Adapt in calls of ``size`` trials; by default, in one."""
    for start in range(0, len(X), size or len(X)):
        part = X[start : start + (size or len(X))]
        estimators.adapt(decoder, part, domains=[domain] * len(part), memory=memory)
    return decoder


def with_warnings(function, *arguments, **options):
    """The result, and the messages about bad data."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*arguments, **options)
    return result, [str(w.message) for w in caught if w.category.__name__ == "BadDataWarning"]
