import runpy
import sys
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).parents[1] / "tutorials" / "quickstart.py")


@pytest.fixture
def quickstart(monkeypatch):
    def run(*options):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *options])
        return runpy.run_path(SCRIPT, run_name="__main__")

    return run


@pytest.mark.slow
def test_it_decodes_real_recordings_in_volts(quickstart, data_folder, capsys):
    result = quickstart("--real", str(data_folder / "mne"))
    assert result["X"].shape == (45, 9, 21, 480) and result["X"].abs().max() < 1e-3
    assert result["correct"] / 45 >= 0.8
    assert f"Held-out accuracy: {result['correct'] / 45:.1%}" in capsys.readouterr().out


@pytest.mark.slow
def test_a_notebook_learns_the_simulation_and_says_so(quickstart, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    result = quickstart("-f", "kernel.json")
    assert result["correct"] / len(result["y"]) >= 0.7
    assert "simulated" in capsys.readouterr().out


def test_a_subject_is_never_silently_simulated(quickstart, capsys):
    with pytest.raises(SystemExit):
        quickstart("--subject", "3")
    assert "--subject needs --real" in capsys.readouterr().err
