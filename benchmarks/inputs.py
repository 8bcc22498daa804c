"""What the benchmarks run on."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import torch

from riemspd import signal

DATA = Path(os.environ.get("RIEMSPD_DATA", Path(__file__).parents[2] / "shared" / "data"))


def wishart(*batch, n, dtype=torch.float32):
    """Covariances of 4n white samples, whose condition numbers are near 9."""
    noise = torch.randn(*batch, n, 4 * n, dtype=dtype)
    covariances = noise @ noise.mH
    return (covariances + covariances.mH) / (8 * n)


@cache
def _recorded(n):
    windows = []
    for path in sorted((DATA / "eegmmidb").glob("*.npz"))[:8]:
        with np.load(path) as subject:
            microvolts = subject["X"][:, :n] * (subject["scale"] * 1e6)
            filtered = signal.filter_bank(microvolts, float(subject["sfreq"]), [(8, 30)])[:, 0]
        windows += [
            signal.covariance(filtered[..., start : start + 480]) for start in (0, 120, 240)
        ]
    return torch.cat(windows)


def eeg(count, n, dtype=torch.float32):
    """Covariances of real motor-imagery EEG in µV², the unit in which every peer works."""
    pool = _recorded(n)
    return pool[torch.randint(len(pool), (count,))].to(dtype)
