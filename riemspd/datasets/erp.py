"""A small physical simulation of event-related potentials."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from riemspd.datasets.head import check_design, lead_field, noise
from riemspd.datasets.trials import Trials

_SFREQ, _TMIN, _N_TIMES = 128.0, -0.25, 160
_FREQUENCIES = np.fft.rfftfreq(2 * _N_TIMES, 1 / _SFREQ)
_SECONDS = _TMIN + np.arange(_N_TIMES) / _SFREQ
_N_BACKGROUND, _N_STIMULI = 40, 6

_ELECTRODES = {
    **{"F3": (-1.7, 2.1), "Fz": (0, 2), "F4": (1.7, 2.1)},
    **{"T7": (-4, 0), "C3": (-2, 0), "Cz": (0, 0), "C4": (2, 0), "T8": (4, 0)},
    **{"P7": (-3.2, -2.4), "P3": (-1.7, -2.1), "Pz": (0, -2), "P4": (1.7, -2.1), "P8": (3.2, -2.4)},
    **{"O1": (-1.2, -3.8), "Oz": (0, -4), "O2": (1.2, -3.8)},
}
_AREAS = np.array([(0.0, -1.5), (0.0, -3.8)])  # parietal and visual cortex


def make_erp(
    n_trials: int = 600,
    n_subjects: int = 1,
    *,
    effect: float = 12e-6,
    subject_shift: float = 1.0,
    random_state: int | Generator | None = 0,
) -> Trials:
    """Simulate a visual oddball, as in a P300 speller: 16 channels, volts, 128 Hz, -0.25 to 1 s.

    Stimuli come in rounds of six, of which one at random is the target. Each evokes an early
    response in the visual cortex; a target also evokes a P300 near Pz, whose size and latency vary.
    Both reach the scalp mixed with an alpha rhythm and 40 sources of 1/f noise. The classes are
    ``("nontarget", "target")``, and there are three runs a subject.

    Args:
        n_trials: trials for each subject.
        n_subjects: how many subjects, numbered from 1.
        effect: the P300's typical peak, in volts; 0 leaves nothing to learn.
        subject_shift: how much anatomy, latency and electrode gains differ between subjects.
        random_state: a seed or a NumPy generator.

    >>> make_erp(n_trials=12)
    Trials(X=(12, 16, 160), sfreq=128, tmin=-0.25, subjects=[1], class_names=('nontarget', ...))
    """
    check_design(n_trials, n_subjects, subject_shift)
    if not 0 <= effect < 1e-3:
        raise ValueError(f"effect must be in volts, from 0 to under 1e-3, got {effect}.")

    rng, electrodes = np.random.default_rng(random_state), np.array(list(_ELECTRODES.values()))
    sources = np.concatenate([_AREAS, rng.uniform(-4, 4, (_N_BACKGROUND, 2))])
    rounds, stimuli = np.divmod(np.arange(n_trials), _N_STIMULI)
    X = np.empty((n_subjects, n_trials, len(electrodes), _N_TIMES), np.float32)
    y = np.empty((n_subjects, n_trials), np.int64)
    for subject in range(n_subjects):
        y[subject] = stimuli == rng.integers(_N_STIMULI, size=rounds[-1] + 1)[rounds]
        mixing = lead_field(rng, electrodes, sources, subject_shift)
        latency = 0.35 + 0.02 * subject_shift * rng.standard_normal()
        for trial, is_target in enumerate(y[subject]):
            X[subject, trial] = _trial(rng, mixing, latency, effect * is_target)
    return Trials(
        X=X.reshape(-1, *X.shape[2:]),
        y=y.ravel(),
        subject=np.repeat(np.arange(1, n_subjects + 1), n_trials),
        run=np.tile(rounds * 3 // (rounds[-1] + 1) + 1, n_subjects),
        sfreq=_SFREQ,
        tmin=_TMIN,
        ch_names=tuple(_ELECTRODES),
        class_names=("nontarget", "target"),
    )


def _wave(latency: float, width: float) -> NDArray:
    return np.exp(-(((_SECONDS - latency) / width) ** 2) / 2)


def _trial(rng: Generator, mixing: NDArray, latency: float, peak: float) -> NDArray:
    sources = 4e-6 * noise(rng, mixing.shape[1], np.maximum(_FREQUENCIES, 1) ** -0.5)
    sources[0] += peak * rng.lognormal(0, 0.2) * _wave(rng.normal(latency, 0.025), 0.06)
    sources[1] += 6e-6 * (_wave(0.1, 0.015) - _wave(0.17, 0.025))
    sources[1] += 8e-6 * noise(rng, 1, np.exp(-(((_FREQUENCIES - 10) / 2) ** 2)))[0]
    return mixing @ sources + rng.normal(0, 1.5e-6, (len(mixing), _N_TIMES))
