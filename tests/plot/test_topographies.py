import mne
import numpy as np
import pytest

from riemspd import plot
from riemspd.datasets import MOTOR_CHANNELS

PATTERNS = np.eye(21)[[MOTOR_CHANNELS.index(name) for name in ("C3", "C4", "Cz", "FCz", "CPz")]]


def test_a_peak_lies_on_its_own_side():
    axes = plot.patterns(PATTERNS, MOTOR_CHANNELS)
    images = [ax.images[0].get_array() for ax in axes]
    left, right, middle, _ = (np.unravel_index(np.nanargmax(i), i.shape)[1] for i in images)
    assert left < middle < right and axes[0].images[0].get_clim() == (-1, 1)


def test_channels_that_estimators_leave_out_are_left_out():
    info = mne.create_info([*MOTOR_CHANNELS, "Pz", "STI"], 100, ["eeg"] * 22 + ["stim"])
    info["bads"] = ["Pz"]
    assert [ax.get_title() for ax in plot.patterns(PATTERNS, info, titles=["hand"])] == ["hand"]
    with pytest.raises(ValueError, match=r"\(patterns, 21\)"):
        plot.patterns(PATTERNS[:, 1:], info)
