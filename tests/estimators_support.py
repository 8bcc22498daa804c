"""Small decoding problems for the estimators' tests."""

import mne
import numpy as np

from riemspd.estimators import FilterBank

NAMES = np.array(["left", "right"])
SMALL = {
    "SPDNet": {},
    "SPDNetAE": {"bimap_dims": (3,)},
    "PhaseSPDNet": {"order": 2},
    "TSMNet": {"n_spatiotemp_filters": 6, "n_bimap_filters": 4, "temp_kernel_length": 5},
    "EEGSPDNet": {"n_filters": 2, "bimap_sizes": (2, 1), "filter_time_length": 5},
    "Green": {"n_freqs_init": 2, "kernel_width_s": 0.1, "oct_min": 3, "oct_max": 5},
    "MAtt": {"temporal_out_channels": 4, "attention_out_features": 4, "temporal_kernel_size": 3},
    "TensorCSPNet": {"n_patches": 1},
    "GraphCSPNet": {"n_patches": 1},
}


def problem(n_trials=24, n_chans=4, n_times=64, n_domains=1, seed=0):
    """Signals in volts, labels and domains. The class sets two channels' power, the domain all."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_trials * n_domains) % 2
    domains = np.repeat(np.arange(n_domains), n_trials)
    X = rng.standard_normal((len(y), n_chans, n_times))
    X[y == 0, 0] *= 2
    X[y == 1, 1] *= 2
    gains = np.ones((n_domains, n_chans))
    gains[:, 0] = 3.0 ** np.arange(n_domains)
    return 1e-5 * X * gains[domains, :, None], NAMES[y], np.array([f"s{d}" for d in domains])


def as_epochs(X, sfreq=100.0, types="eeg"):
    info = mne.create_info([f"E{i}" for i in range(X.shape[1])], sfreq, types)
    return mne.EpochsArray(X, info, verbose=False)


def recorded_imagery(data_folder):
    """The 60 trials of S007's motor channels at 8-30 Hz, in volts, and their four classes."""
    with np.load(data_folder / "eegmmidb" / "S007.npz") as data:
        volts = data["X"][:, :21] * np.float64(data["scale"])
        return FilterBank(160, (8, 30), crop=(160, 640)).transform(volts), data["y"]
