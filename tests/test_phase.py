"""The tutorial on phase, whose classes differ only in the sign of a lag."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest


def test_hermitian_decoders_see_what_real_ones_cannot(monkeypatch):
    monkeypatch.setattr(plt, "show", plt.close)
    plt.switch_backend("Agg")
    script = Path(__file__).parents[1] / "tutorials" / "13_phase.py"
    accuracy = runpy.run_path(str(script))["accuracy"]
    for decoder in "tangent space", "SPDNet":
        assert accuracy["cross-spectra", decoder] > 0.9
        assert accuracy["covariances", decoder] == pytest.approx(0.5, abs=0.1)  # 2.8σ of 200 trials
