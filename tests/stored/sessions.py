"""Estimators part of the way through an online session, and the calls with which it goes on."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from skorch.callbacks import EarlyStopping, EpochScoring, Freezer, GradientNormClipping

from riemspd import Correlation, estimators, signal
from tests.storage_support import QUICK, small_tsmnet

TRAINING = 24
AUTO = {"verbose": False, "random_state": 0}
METHODS = ("predict_proba", "transform", "predict")


def signals(count, seed, n_chans=3):
    """Odd trials have a louder first channel, and each seed mixes the channels in its own way."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, n_chans, 40))
    x[1::2, 0] *= 1.6
    mixing = np.eye(n_chans) + 0.2 * rng.normal(size=(n_chans, n_chans)) / n_chans**0.5
    return (1e-5 * mixing @ x).astype(np.float32)


def many_channels(count, seed):
    return signals(count, seed, 11)


def matrices(count, seed):
    x = signals(count, seed).astype(np.float64)
    return x @ x.swapaxes(1, 2) / x.shape[-1]


def two_bands(count, seed):
    return np.stack([matrices(count, seed), 0.5 * matrices(count, seed + 100)], 1)


def mixed_units(count, seed):
    """As from two kinds of sensor."""
    gains = np.array([1, 1, 1e3])
    return matrices(count, seed) * gains * gains[:, None]


def correlations(count, seed):
    return signal.correlation(signals(count, seed).astype(np.float64)).numpy()


def as_epochs(x):
    import mne

    info = mne.create_info(["C3", "Cz", "C4"], 100.0, "eeg")
    return mne.EpochsArray(x, info, tmin=-0.1, verbose=False)


class Session(NamedTuple):
    """An estimator, its data, and what it has been through before it is saved."""

    make: Callable
    data: Callable = matrices
    domains: tuple = ()  # in training
    adapted: tuple = ()  # the label, the number of trials and the memory of each call of adapt
    epochs: bool = False
    noise: int | None = None  # the seed of random labels, which spread the weight over many views

    def fitted(self):
        estimator, x, y = self.make(), self.data(TRAINING, 0), np.arange(TRAINING) % 2
        if self.noise is not None:
            y = np.random.default_rng(self.noise).permutation(y)
        if type(estimator).__name__.endswith("Regressor"):
            y = y + np.linspace(0, 0.5, TRAINING)
        named = np.repeat(self.domains, TRAINING // 2) if self.domains else None
        estimator.fit(as_epochs(x) if self.epochs else x, y, **_domains(named))
        for seed, (label, count, memory) in enumerate(self.adapted, 1):
            x = 1.2 * self.data(count, seed)
            labels = None if label is None else [label] * count
            estimator.adapt(as_epochs(x) if self.epochs else x, memory=memory, **_domains(labels))
        return estimator

    def calls(self, estimator):
        """Each call's method, input and keywords: every domain is asked, adapted, asked again."""
        x, further = self.data(4, 8), 1.1 * self.data(11, 9)
        methods = [name for name in METHODS if hasattr(estimator, name)]
        memories = {label: memory for label, _, memory in self.adapted}
        labels = [*self.domains[:1], *memories, "new"] if self.domains else [None]
        asking = [
            (method, x, _domains(None if label is None else [label] * len(x)))
            for label in labels
            for method in methods
        ]
        adapting = [
            ("adapt", further, {"memory": memories.get(label)} | _domains(label and [label] * 11))
            for label in labels
            if self.domains or self.adapted
        ]
        return asking + adapting + asking if adapting else asking

    def record(self):
        """What a stored file holds."""
        estimator = self.fitted()
        record = {"estimator": estimator, "calls": self.calls(estimator), "epochs": self.epochs}
        return record | {"answers": replay(deepcopy(estimator), record)}


def _domains(labels):
    return {} if labels is None else {"domains": labels}


def replay(estimator, record):
    """The answer to each of the recorded calls; None for ``adapt``."""
    answers = []
    for method, x, keywords in record["calls"]:
        answer = getattr(estimator, method)(as_epochs(x) if record["epochs"] else x, **keywords)
        answers.append(None if method == "adapt" else answer)
    return answers


def with_callbacks():
    callbacks = [
        Freezer("classifier.bias"),
        EpochScoring("accuracy", lower_is_better=False),
        ("stopping", EarlyStopping(patience=2)),
        GradientNormClipping(1.0),
    ]
    return estimators.SPDClassifier("SPDNet", validation=0.25, callbacks=callbacks, **QUICK)


def filter_bank_decoder():
    steps = estimators.FilterBank(bands=[(8, 20), (20, 40)]), estimators.Covariances()
    return make_pipeline(*steps, estimators.TangentSpace(), LogisticRegression())


PEOPLE = ("Ann", "Bob")
# Few trials and many, with and without forgetting. 32 trials no longer borrow from training.
HISTORY = (("few", 5, None), ("many", 40, None), ("brief", 14, 6), ("long", 40, 10))
UNNAMED, FORGETFUL = ((None, 5, None),), ((None, 40, 10),)

SESSIONS = {
    "MDM-adapted": Session(estimators.MDM, matrices, PEOPLE, HISTORY),
    "MDM-bands": Session(lambda: estimators.MDM("LEM"), two_bands, (1, 2), HISTORY),
    "MDM-correlations": Session(lambda: estimators.MDM(Correlation()), correlations),
    "MDM-mixed-units": Session(lambda: estimators.MDM("BW"), mixed_units),
    "MDM-transductive": Session(lambda: estimators.MDM(transductive=True)),
    "MDM-unnamed": Session(lambda: estimators.MDM(transductive=True), adapted=FORGETFUL),
    "TangentSpace-adapted": Session(estimators.TangentSpace, matrices, PEOPLE, HISTORY),
    "TangentSpace-mixed-units": Session(
        lambda: estimators.TangentSpace("LCM"), mixed_units, PEOPLE, HISTORY
    ),
    "TangentSpace-unnamed": Session(
        lambda: estimators.TangentSpace(transductive=True), adapted=UNNAMED
    ),
    "Recenter-rescaled": Session(
        lambda: estimators.Recenter(rescale=True), matrices, PEOPLE, HISTORY
    ),
    "Recenter-unnamed": Session(lambda: estimators.Recenter(rescale=True), adapted=FORGETFUL),
    "CSP-bands": Session(lambda: estimators.CSP(2), two_bands),
    "Potato-mixed-units": Session(estimators.Potato, mixed_units),
    "Pipeline-epochs": Session(filter_bank_decoder, signals, epochs=True),
    "XdawnCovariances-epochs": Session(
        lambda: estimators.XdawnCovariances(1), signals, epochs=True
    ),
    "SPDClassifier-SPDNet": Session(
        lambda: estimators.SPDClassifier("SPDNet", **QUICK), signals, PEOPLE, HISTORY
    ),
    "SPDClassifier-TSMNet": Session(
        lambda: estimators.SPDClassifier(small_tsmnet(), **QUICK), signals, PEOPLE, HISTORY
    ),
    "SPDClassifier-callbacks": Session(with_callbacks, signals),
    "SPDClassifier-epochs": Session(
        lambda: estimators.SPDClassifier("SPDNet", transductive=True, **QUICK), signals, epochs=True
    ),
    "SPDRegressor-unnamed": Session(
        lambda: estimators.SPDRegressor("SPDNet", transductive=True, **QUICK),
        matrices,
        adapted=UNNAMED,
    ),
    "AutoClassifier-adapted": Session(
        lambda: estimators.AutoClassifier(**AUTO), signals, PEOPLE, HISTORY, noise=5
    ),
    "AutoClassifier-epochs": Session(
        lambda: estimators.AutoClassifier(band=(8, 30), transductive=True, **AUTO),
        signals,
        adapted=UNNAMED,
        epochs=True,
    ),
    "AutoClassifier-views": Session(lambda: estimators.AutoClassifier(**AUTO), signals, noise=0),
    "AutoClassifier-spectra": Session(lambda: estimators.AutoClassifier(**AUTO), signals, noise=2),
    "AutoRegressor-sources": Session(
        lambda: estimators.AutoRegressor(**AUTO), many_channels, noise=14
    ),
}
