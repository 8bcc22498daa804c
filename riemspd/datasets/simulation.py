"""A small physical simulation of motor-imagery EEG."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from riemspd.datasets.head import check_design, lead_field, noise
from riemspd.datasets.trials import MOTOR_CHANNELS, Trials

_SFREQ, _TMIN, _N_TIMES = 160.0, -0.5, 720
_FREQUENCIES = np.fft.rfftfreq(2 * _N_TIMES, 1 / _SFREQ)
_N_BACKGROUND = 40

_ELECTRODES = np.array([(x, y) for y in (1, 0, -1) for x in range(-3, 4)])
_CLASS_NAMES = ("left_hand", "right_hand", "feet", "tongue")
_AREAS = np.array([(2.0, 0.0), (-2.0, 0.0), (0.0, 0.0), (3.2, 0.8)])


def make_motor_imagery(
    n_trials: int = 120,
    n_subjects: int = 1,
    n_classes: int = 2,
    *,
    effect: float = 0.3,
    subject_shift: float = 1.0,
    random_state: int | Generator | None = 0,
) -> Trials:
    """Simulate motor imagery on the 21 motor channels: volts, 160 Hz, from -0.5 to 4 s.

    Four patches of cortex each carry a mu and a beta rhythm. After the cue, the rhythms of the
    imagined body part's patch weaken (the left hand's lies under C4). They reach the scalp mixed
    with 40 sources of 1/f noise, and every source's strength varies from trial to trial, so the
    classes overlap. The format is that of :func:`load_physionet_mi`, with three runs a subject.

    Args:
        n_trials: trials for each subject, balanced over classes.
        n_subjects: how many subjects, numbered from 1.
        n_classes: 2 to 4, of left hand, right hand, feet and tongue.
        effect: the fraction of its amplitude that a rhythm loses; 0 leaves nothing to learn.
        subject_shift: how much anatomy, rhythms and electrode gains differ between subjects;
            0 makes them all alike.
        random_state: a seed or a NumPy generator.

    >>> make_motor_imagery(n_trials=6, n_subjects=2)
    Trials(X=(12, 21, 720), sfreq=160, tmin=-0.5, subjects=[1, 2], class_names=('left_hand', ...))
    """
    check_design(n_trials, n_subjects, subject_shift)
    if not 2 <= n_classes <= len(_CLASS_NAMES):
        raise ValueError(f"n_classes must be 2, 3 or 4, got {n_classes}.")
    if not 0 <= effect <= 1:
        raise ValueError(f"effect must be between 0 and 1, got {effect}.")

    rng = np.random.default_rng(random_state)
    sources = np.concatenate([_AREAS, rng.uniform((-4, -2), (4, 2), (_N_BACKGROUND, 2))])
    runs = np.arange(n_trials) * 3 // n_trials + 1
    X = np.empty((n_subjects, n_trials, len(_ELECTRODES), _N_TIMES), np.float32)
    y = np.empty((n_subjects, n_trials), np.int64)
    for subject in range(n_subjects):
        # Shuffled within runs, so that each run is balanced.
        y[subject] = np.lexsort((rng.random(n_trials), runs)) % n_classes
        mixing = lead_field(rng, _ELECTRODES, sources, subject_shift)
        mu = 11 * np.exp(0.08 * subject_shift * rng.standard_normal())
        for trial, label in enumerate(y[subject]):
            X[subject, trial] = _trial(rng, mixing, mu, label, effect)
    return Trials(
        X=X.reshape(-1, *X.shape[2:]),
        y=y.ravel(),
        subject=np.repeat(np.arange(1, n_subjects + 1), n_trials),
        run=np.tile(runs, n_subjects),
        sfreq=_SFREQ,
        tmin=_TMIN,
        ch_names=MOTOR_CHANNELS,
        class_names=_CLASS_NAMES[:n_classes],
    )


def _trial(rng: Generator, mixing: NDArray, mu: float, label: int, effect: float) -> NDArray:
    peaks = np.exp(-(((_FREQUENCIES - mu) / 2) ** 2))
    peaks += 0.4 * np.exp(-(((_FREQUENCIES - 2 * mu) / 4) ** 2))
    rhythms = 8e-6 * noise(rng, len(_AREAS), peaks)
    seconds = _TMIN + np.arange(_N_TIMES) / _SFREQ
    rhythms[label] *= 1 - effect * np.clip(seconds / 0.5, 0, 1)
    background = 8e-6 * noise(rng, _N_BACKGROUND, np.maximum(_FREQUENCIES, 1) ** -0.5)
    sources = np.concatenate([rhythms, background]) * rng.lognormal(0, 0.2, (mixing.shape[1], 1))
    return mixing @ sources + rng.normal(0, 1.5e-6, (len(mixing), _N_TIMES))
