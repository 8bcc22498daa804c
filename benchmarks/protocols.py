"""The decoding tasks on real recordings: their trials, folds and scores."""

import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from scipy.signal import butter, sosfiltfilt
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import GroupKFold, StratifiedKFold

from benchmarks.inputs import DATA

MORE_DATA = Path(os.environ.get("RIEMSPD_MORE_DATA", DATA))
SCORES = {"accuracy": accuracy_score, "AUC": roc_auc_score, "R²": r2_score}
FLICKER_BANDS = [(f - 0.5, f + 0.5) for f in (13, 17, 21)]


@dataclass
class Task:
    """Trials, and how they are split and scored.

    ``X`` is filtered to ``band``, cropped, and in the data's own unit. Each subject is decoded
    alone, unless ``across``. ``fold`` is the test fold of each trial; -1 is never tested.
    """

    kind: str  # "imagery", "ssvep", "p300", "emg" or "covariances"
    metric: str  # a key of SCORES
    uncropped: np.ndarray = field(repr=False)  # and unfiltered
    y: np.ndarray = field(repr=False)
    subject: np.ndarray = field(repr=False)
    fold: np.ndarray = field(repr=False)
    sfreq: float
    band: tuple | None = None
    crop: slice = field(default_factory=lambda: slice(None))
    across: bool = False
    domains: np.ndarray | None = field(default=None, repr=False)
    groups: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self):
        self.X = self.in_bands([self.band])[:, 0] if self.band else self.uncropped

    def in_bands(self, bands):
        """The trials filtered in each band and then cropped, ``(trials, bands, C, T)``."""
        shape = self.uncropped[..., self.crop].shape
        result = np.empty((shape[0], len(bands), *shape[1:]), np.float32)
        for index, band in enumerate(bands):
            sos = butter(4, band, "bandpass", fs=self.sfreq, output="sos")
            for start in range(0, len(result), 256):
                x = self.uncropped[start : start + 256].astype(np.float64)
                filtered = sosfiltfilt(sos, x, padlen=x.shape[-1] - 1)
                result[start : start + 256, index] = filtered[..., self.crop]
        return result

    def for_experts(self):
        """``X``, but for SSVEP the bands of the flicker frequencies, stacked as channels."""
        if self.kind != "ssvep":
            return self.X
        return self.in_bands(FLICKER_BANDS).reshape(len(self.X), -1, self.X.shape[-1])

    def metadata(self, trials, names=("domains", "groups")):
        """Those of ``names`` that the task has, as keyword arguments for these trials."""
        return {n: getattr(self, n)[trials] for n in names if getattr(self, n) is not None}

    def splits(self):
        """The indices of the training and test trials of every fold."""
        pool = np.zeros_like(self.subject) if self.across else self.subject
        for members in (pool == value for value in np.unique(pool)):
            for fold in np.unique(self.fold[members & (self.fold >= 0)]):
                test = self.fold == fold
                yield np.flatnonzero(members & ~test), np.flatnonzero(members & test)

    def inner_folds(self, training):
        """Three unshuffled folds, by groups where given, as positions within ``training``."""
        if self.groups is None:
            return list(StratifiedKFold(3).split(training, self.y[training]))
        return list(GroupKFold(3).split(training, groups=self.groups[training]))

    def inner_splits(self):
        """As :meth:`splits`, but three folds of each training part, without its test trials."""
        for training, _ in self.splits():
            for fitted, validated in self.inner_folds(training):
                yield training[fitted], training[validated]

    def outputs(self, estimator, X, **metadata):
        """What the task's score is computed from: predictions, or a target's probability."""
        if self.metric == "AUC":
            return estimator.predict_proba(X, **metadata)[:, 1]
        return estimator.predict(X, **metadata)

    def scores(self, decode, splits=None):
        """The score in percent of each subject, or of each fold if ``across``. Report their mean.

        ``decode(training, test)`` takes indices and returns the test trials' :meth:`outputs`.
        """
        found = {}
        for index, (training, test) in enumerate(self.splits() if splits is None else splits):
            score = SCORES[self.metric](self.y[test], decode(training, test))
            found.setdefault(index if self.across else self.subject[test[0]], []).append(score)
        return 100 * np.array([np.mean(scores) for scores in found.values()])


def _read(folder, select, n_subjects, files="*"):
    """Join what ``select`` takes from each subject's file, and add the subjects' indices."""
    paths = sorted(folder.glob(f"{files}.npz"))[:n_subjects]
    if not paths:
        raise FileNotFoundError(
            f"No recordings in {folder}. Set RIEMSPD_DATA and RIEMSPD_MORE_DATA to their folders."
        )
    subjects = []
    for path in paths:
        with np.load(path) as file:
            data = dict(file)
        data["X"] = (data["X"] * np.float64(data.get("scale", 1))).astype(np.float32)
        subjects.append(select(data))
    index = np.repeat(np.arange(len(subjects)), [len(columns[0]) for columns in subjects])
    return *(np.concatenate(column) for column in zip(*subjects, strict=True)), index


def _folds(subject, run, across):
    """Subject i is in fold i mod 4 and is a domain and a group; or else a run is a fold."""
    if not across:
        return {"subject": subject, "fold": run}
    return dict.fromkeys(("subject", "domains", "groups"), subject) | {
        "fold": subject % 4,
        "across": True,
    }


def hands(n_chans, across, n_subjects=None):
    def select(data):
        kept = data["y"] < 2
        return data["X"][kept, :n_chans], data["y"][kept], data["run"][kept]

    X, y, run, subject = _read(DATA / "eegmmidb", select, n_subjects)
    signal = {"sfreq": 160, "band": (8, 32), "crop": slice(160, 640)}
    return Task("imagery", "accuracy", X, y, **_folds(subject, run, across), **signal)


def _with(*keys):
    return lambda data: [data[key] for key in ("X", "y", *keys)]


def sessions_2b(n_subjects=None):
    X, y, session, subject = _read(MORE_DATA / "bci_iv_2b", _with("session"), n_subjects)
    fold = np.where(session < 3, -1, 0)
    signal = {"sfreq": 250, "band": (8, 32), "crop": slice(125, None)}
    metadata = {"domains": session, "groups": session}
    return Task("imagery", "accuracy", X, y, subject, fold, **signal, **metadata)


def sessions_2a(n_subjects=None):
    """Covariances of one subject, with no signals. Runs are groups."""
    X, y, session, run, subject = _read(
        MORE_DATA / "bci_iv_2a", _with("session", "run"), n_subjects
    )
    return Task("covariances", "accuracy", X, y, subject, session - 1, 250, groups=run)


def ssvep(across, n_subjects=None):
    X, y, session, subject = _read(DATA / "ssvep", _with("session"), n_subjects)
    signal = {"sfreq": 256, "band": (7, 45), "crop": slice(512, None)}
    return Task("ssvep", "accuracy", X, y, **_folds(subject, session, across), **signal)


def p300_speller(n_subjects=None):
    X, y, run, subject = _read(MORE_DATA / "bnci2015_003", _with("run"), n_subjects)
    return Task("p300", "AUC", X, y, subject, run, 256, (1, 24), slice(51, None))


def p300_muse(n_subjects=None):
    def select(data):
        return data["X"], data["y"], 3 * np.arange(len(data["y"])) // len(data["y"])

    X, y, third, subject = _read(DATA / "muse_p300", select, n_subjects, files="S0[12]")
    return Task("p300", "AUC", X, y, subject, third, 256, (1, 24), slice(51, None))


def emg_across(n_subjects=None):
    def select(data):
        first = data["session"] == 0
        windows = data["X"][first].reshape(first.sum(), 8, -1, 60)[:, :, 2::3].swapaxes(1, 2)
        return windows.reshape(-1, 8, 60), data["y"][first].repeat(windows.shape[1])

    X, y, subject = _read(DATA / "emg_myo", select, n_subjects)
    return Task("emg", "accuracy", X, y, **_folds(subject, None, True), sfreq=200)


def emg_level(n_subjects=None):
    X, y, run, subject = _read(MORE_DATA / "emg_intensity", _with("run"), n_subjects)
    return Task("emg", "R²", X, y, subject, run, 1000, groups=run)


TASKS = {
    "hands-within": partial(hands, 21, False),
    "hands-across": partial(hands, 64, True),
    "2b-sessions": sessions_2b,
    "bci_iv_2a": sessions_2a,
    "ssvep-within": partial(ssvep, False),
    "ssvep-across": partial(ssvep, True),
    "p300-speller": p300_speller,
    "p300-muse": p300_muse,
    "emg-across": emg_across,
    "emg-level": emg_level,
}
