"""AutoClassifier and AutoRegressor: what they find, and what they say about it."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from riemspd import plot
from riemspd.estimators import AutoClassifier, AutoRegressor, patterns, ridge
from riemspd.estimators.auto import views
from tests.estimators_support import as_epochs

SFREQ, TIMES = 100, np.arange(150) / 100
Y = np.arange(160) % 2
MIXING = np.random.default_rng(1).standard_normal((8, 8)) + 2 * np.eye(8)


def wave(rng, frequency, n):
    return np.sin(2 * np.pi * (frequency * TIMES + rng.random((n, 1))))


def recording(kind, y=Y, size=1.0, seed=0):
    """Eight mixed sources of noise, the first of which carries y."""
    rng = np.random.default_rng(seed)
    sources, y = rng.standard_normal((len(y), 8, len(TIMES))), size * y[:, None]
    if kind == "power":
        sources[:, 0] *= np.exp(0.4 * y)
    elif kind == "late power":
        sources[:, 0, 100:] *= np.exp(0.4 * y)
    elif kind == "flicker":
        sources[:, 0] += np.where(y > 0, wave(rng, 14, len(y)), wave(rng, 15, len(y)))
    elif kind == "evoked":
        sources[:, 0] += y * np.exp(-(((TIMES - 0.4) / 0.1) ** 2))
    else:
        sources[:, 0] += 5 * y * wave(rng, kind, len(y))
    return 1e-5 * MIXING @ sources


def fit(X, y=Y, band=None, **options):
    return AutoClassifier(SFREQ, band, verbose=False, random_state=0).fit(X, y, **options)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("late power", ["late", "all times"]),
        ("flicker", ["spectr"]),
        ("evoked", ["evoked", "waveform"]),
    ],
)
def test_each_kind_of_signal_is_found_named_and_located(kind, words):
    model = fit(recording(kind))
    assert model.score(recording(kind, seed=1), Y) > 0.9
    found = model.report_.views
    assert sum(found[name].share for name in found if any(w in name for w in words)) > 0.5
    assert sum(view.share for view in found.values()) == pytest.approx(1)
    assert abs(np.corrcoef(patterns(model)[0], MIXING[:, 0])[0, 1]) > 0.9


def test_regression_of_several_targets_in_their_own_units():
    y = np.random.default_rng(2).standard_normal(160)
    X, targets = recording("power", y), np.c_[1e-6 * y, 50 - 10 * y, np.full(160, 3.0)]
    model = AutoRegressor(verbose=False).fit(X[:100], targets[:100])
    errors = (model.predict(X[100:]) - targets[100:]).std(0)
    assert (errors <= [0.3e-6, 3, 1e-12]).all()
    assert abs(np.corrcoef(patterns(model)[0], MIXING[:, 0])[0, 1]) > 0.9


@pytest.mark.parametrize("frequency", [2.2, 42.7])
def test_nothing_outside_the_band_is_used(frequency):
    X, new = recording(frequency, size=10), recording(frequency, size=10, seed=1)
    model = fit(X, band=(8, 30))
    assert not model.report_.above_chance and abs(model.score(new, Y) - 0.5) < 0.1
    assert fit(X).score(new, Y) == 1


def test_epochs_supply_their_band_and_rate():
    epochs = as_epochs(recording(2.2)).filter(8, 30, method="iir", verbose=False)
    model = AutoClassifier(verbose=False, random_state=0).fit(epochs, Y)
    told = fit(epochs.get_data(), band=(8, 30))
    assert np.allclose(model.predict_proba(epochs), told.predict_proba(epochs.get_data()))
    assert any(name.startswith("8–") and name.endswith("Hz") for name in model.report_.views)


@pytest.mark.parametrize("n_fits", [5, pytest.param(60, marks=pytest.mark.slow)])
def test_shuffled_labels_are_at_chance_and_the_estimate_says_so(n_fits):
    X, rng = recording("power")[:60], np.random.default_rng(0)
    reports = [fit(X, rng.permutation(Y[:60])).report_ for _ in range(n_fits)]
    assert abs(np.mean([report.score for report in reports]) - 0.5) < 0.2 / n_fits**0.5
    assert sum(report.above_chance for report in reports) <= 0.05 * n_fits


@pytest.mark.parametrize("n_groups", [2, 20])
def test_groups_keep_the_estimate_from_resting_on_near_copies(n_groups):
    rng, source = np.random.default_rng(0), np.arange(160) % 40
    X = recording("power", size=0)[source] + 0.1 * recording("power", size=0, seed=1)
    y = rng.permutation(Y[:40])[source]
    assert fit(X, y).report_.score > 0.9
    assert not fit(X, y, groups=source % n_groups).report_.above_chance


def test_overlapping_neighbours_stay_in_one_fold():
    X = recording("power", size=0)[:40].repeat(4, 0) + 0.1 * recording("power", size=0, seed=1)
    assert not fit(X, np.random.default_rng(0).permutation(Y[:40]).repeat(4)).report_.above_chance


@pytest.mark.slow
def test_probabilities_are_calibrated_with_a_rare_class():
    # A single fit's calibration is as uncertain as its few trials make it, so pool several.
    y, p = (np.arange(1200) % 5 == 0).astype(int), []
    for seed in range(6):
        X = recording("evoked", y, size=0.6, seed=seed)[..., 10:70]
        p.append(fit(X[:200], y[:200]).predict_proba(X[200:])[:, 1])
    p, y = np.concatenate(p), np.tile(y[200:], 6)
    assert 0.65 < roc_auc_score(y, p) < 0.95
    for rows in np.array_split(p.argsort(), 5):
        assert abs(p[rows].mean() - y[rows].mean()) < 0.06


def test_many_trials_take_the_low_rank_routes(monkeypatch):
    y = np.random.default_rng(0).uniform(-2, 2, 160)
    X, targets = recording("power", y, size=2), abs(y)  # which no linear view can follow
    monkeypatch.setattr(views, "_LANDMARKS", 50)
    monkeypatch.setattr(ridge, "_MAX_RANK", 60)
    model = AutoRegressor(verbose=False, random_state=0).fit(X[:120], targets[:120])
    assert model.score(X[120:], targets[120:]) > 0.6
    assert next(iter(model.report_.views)).startswith("nonlinear")


def test_progress_report_and_plot(capsys):
    model = AutoClassifier(SFREQ).fit(recording(40)[:40], Y[:40])
    printed, names = capsys.readouterr(), list(model.report_.views)
    assert "100%" in printed.err and ": above chance" in printed.out
    assert all(name in printed.out for name in names)
    bands = {name: view for name, view in model.report_.views.items() if name.endswith("Hz")}
    assert max(bands, key=lambda name: bands[name].correlation).endswith("49.7 Hz")
    ax = plot.views(model)
    assert [label.get_text() for label in ax.get_yticklabels()] == names
    assert [bar.get_width() for bar in ax.patches] == [
        v.share for v in model.report_.views.values()
    ]
    plt.close(ax.figure)
    with pytest.raises(TypeError, match="Call fit first"):
        plot.views(AutoClassifier())
