"""The head and the noise that the simulations share."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray


def check_design(n_trials: int, n_subjects: int, subject_shift: float) -> None:
    """Raise unless a study can have these numbers."""
    if n_trials < 1 or n_subjects < 1:
        raise ValueError(f"n_trials and n_subjects must be positive, got {n_trials}, {n_subjects}.")
    if not subject_shift >= 0:
        raise ValueError(f"subject_shift must be at least 0, got {subject_shift}.")


def lead_field(rng: Generator, electrodes: NDArray, sources: NDArray, shift: float) -> NDArray:
    """The potential at each electrode of radial dipoles a little below the scalp.

    Positions are (rightwards, forwards) from Cz, in the spacing of the 10-10 system.
    """
    positions = sources + 0.2 * shift * rng.standard_normal(sources.shape)
    depths = 1.5 * np.exp(0.1 * shift * rng.standard_normal(len(sources)))
    gains = np.exp(shift * (0.3 * rng.standard_normal() + rng.normal(0, 0.1, len(electrodes))))
    distances = np.linalg.norm(electrodes[:, None] - positions, axis=-1)
    return gains[:, None] * (1 + (distances / depths) ** 2) ** -1.5


def noise(rng: Generator, count: int, spectrum: NDArray) -> NDArray:
    """Signals of unit variance with this amplitude spectrum, cut to half so as not to repeat."""
    n_times = len(spectrum) - 1
    coefficients = rng.standard_normal((count, 2 * len(spectrum))).view(complex)
    return np.fft.irfft(coefficients * spectrum / np.linalg.norm(spectrum))[:, :n_times] * n_times
