"""Inputs on which the classical estimators once gave a wrong result, or a useless error."""

import tomllib
from pathlib import Path

import mne
import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from riemspd import SPD, Correlation, estimators, models
from riemspd.estimators import MDM, Covariances, FilterBank, SPDClassifier, TangentSpace
from tests.estimators_support import as_epochs, problem

X, y, DOMAINS = problem(n_domains=3)
X1, y1 = problem(n_trials=60, n_chans=6)[:2]
COVARIANCES = Covariances().fit_transform(X)
METRICS = ["AIRM", "LEM", "LCM", "PEM", "BW"]


def decoder(name, metric="AIRM"):
    if name == "MDM":
        return make_pipeline(Covariances(), MDM(metric))
    step = getattr(estimators, name)(metric=metric)
    return make_pipeline(Covariances(), step, LogisticRegression())


def held_out(pipeline, signals):
    return clone(pipeline).fit(signals[:30], y1[:30]).predict_proba(signals[30:])


def stray_channel(kind):
    rng = np.random.default_rng(1)
    if kind == "loud":
        return 1e-2 * rng.standard_normal((60, 1, 64))
    trigger = np.zeros((60, 1, 64))
    trigger[rng.random(60) < 0.3, 0, 5:9] = 1
    return trigger


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["loud", "trigger"])
@pytest.mark.parametrize("name", ["MDM", "TangentSpace", "CSP"])
def test_a_stray_channel_drowns_nothing(name, kind, metric):
    signals = np.concatenate([X1, stray_channel(kind)], 1)
    assert np.array_equal(held_out(decoder(name, metric), signals).argmax(1), y1[30:] == "right")


@pytest.mark.parametrize("name", ["MDM", "TangentSpace", "CSP"])
def test_airm_predicts_the_same_under_any_gains(name):
    gains = np.array([1e-8, 1e-6, 2, 0.7, 1e5, 1])[:, None]
    expected = held_out(decoder(name), X1)
    np.testing.assert_allclose(held_out(decoder(name), gains * X1), expected, atol=1e-3)


def test_epochs_of_mixed_types_work():
    gains = np.array([1e-8, 1e-8, 1e-6, 1e-6, 1, 1])[:, None]
    epochs = as_epochs(gains * X1, types=["mag", "mag", "grad", "grad", "eeg", "eeg"])
    np.testing.assert_allclose(held_out(decoder("MDM"), epochs), held_out(decoder("MDM"), X1))


@pytest.mark.parametrize("estimator", [MDM(), TangentSpace()])
class TestEachEstimator:
    def test_domains_that_each_hold_one_class(self, estimator):
        patients = np.where(DOMAINS == "s0", "control", "patient")
        with pytest.raises(ValueError, match="remove the effect"):
            clone(estimator).fit(COVARIANCES, patients, domains=DOMAINS)

    def test_a_target_that_hardly_varies_within_domains(self, estimator):
        age = 20 * (np.arange(72) // 24) + np.arange(72) % 2
        with pytest.raises(ValueError, match="between the domains"):
            clone(estimator).fit(COVARIANCES, age, domains=DOMAINS)

    def test_one_stray_label_in_each_domain(self, estimator):
        rows = np.arange(144)
        labels = np.where((rows < 72) ^ (rows % 72 == 0), "control", "patient")
        with pytest.raises(ValueError, match="between the domains"):
            clone(estimator).fit(COVARIANCES[rows % 72], labels, domains=rows // 72)

    def test_patterns_of_correlations(self, estimator):
        manifold = Correlation()
        step = clone(estimator).set_params(metric=manifold)
        pipeline = make_pipeline(step, LogisticRegression()).fit(manifold.projx(COVARIANCES), y)
        with pytest.raises(ValueError, match="Patterns need covariances"):
            estimators.patterns(pipeline)

    def test_a_domain_in_another_type(self, estimator):
        fitted = clone(estimator).fit(COVARIANCES, y, domains=np.arange(72) // 24 + 1)
        with pytest.raises(ValueError, match="'3'.* 3"):
            fitted.transform(COVARIANCES[48:], domains=["3"] * 24)

    def test_subjects_are_not_taken_for_weights(self, estimator):
        with pytest.raises(TypeError):
            clone(estimator).fit(COVARIANCES, y, np.arange(72) // 24 + 1)

    @pytest.mark.parametrize("domains", [None, ["s0"] * 72])
    def test_a_minority_of_trials_in_another_unit(self, estimator, domains):
        fitted, mixed = clone(estimator).fit(COVARIANCES, y, domains=domains), COVARIANCES.copy()
        mixed[48:] *= 1e12
        with pytest.raises(ValueError, match="Trial 48 .*another unit"):
            fitted.transform(mixed, domains=domains)

    def test_no_other_rank_is_waited_for(self, estimator, monkeypatch):
        def wait(*args, **kwargs):
            raise AssertionError("would block")

        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.distributed, "get_world_size", lambda *args, **kwargs: 2)
        for name in ("all_gather", "all_gather_object", "all_reduce", "broadcast"):
            monkeypatch.setattr(torch.distributed, name, wait)
        for domains in (None, DOMAINS):
            fitted = clone(estimator).fit(COVARIANCES, y, domains=domains)
            assert len(fitted.transform(COVARIANCES, domains=domains)) == 72


class TestLayouts:
    def test_moabb_bands_last(self):
        bands = FilterBank(100, [(5, 20), (20, 45)]).transform(X)
        last = bands.transpose(0, 2, 3, 1)
        with pytest.raises(ValueError, match="time_axis"):
            Covariances().fit_transform(last)
        for axis in (2, -2):
            found = Covariances(time_axis=axis).fit_transform(last)
            np.testing.assert_allclose(found, Covariances().fit_transform(bands))

    def test_nilearn_time_first(self):
        for series in ([x.T for x in X], [x[:, i % 5 :].T for i, x in enumerate(X)]):
            with pytest.raises(ValueError, match="time_axis"):
                Covariances().fit_transform(series)
            found = Covariances(time_axis=-2).fit_transform(series)
            np.testing.assert_allclose(found, Covariances().fit_transform([x.T for x in series]))

    def test_unequal_lengths(self):
        trials = [x[:, i // 2 % 5 :] for i, x in enumerate(X)]
        expected = [np.cov(x, bias=True) for x in trials]
        np.testing.assert_allclose(Covariances("scm").fit_transform(trials), expected)
        pipeline = make_pipeline(FilterBank(100, (5, 45)), Covariances(), MDM())
        assert pipeline.fit(trials[:24], y[:24]).score(trials[:24], y[:24]) == 1

    @pytest.mark.parametrize("kind", ["tfr", "psd"])
    def test_spectra_are_no_signals(self, kind):
        epochs = as_epochs(X[:4])
        with mne.use_log_level("error"):
            if kind == "tfr":
                spectra = epochs.compute_tfr("morlet", [20.0, 30.0], n_cycles=2)
            else:
                spectra = epochs.compute_psd()
        with pytest.raises(TypeError, match="no trials of signals"):
            Covariances().fit_transform(spectra)

    @pytest.mark.parametrize("fault", ["entry", "triangle"])
    def test_faulty_matrices_are_no_signals(self, fault):
        matrices = np.array([np.corrcoef(x) for x in X])
        if fault == "entry":
            matrices[5, 0, 1] += 0.002
        else:
            matrices = np.triu(matrices)
        with pytest.raises(ValueError, match="already holds"):
            Covariances().fit_transform(matrices)
        with pytest.raises(ValueError, match=rf"\[{5 if fault == 'entry' else 0}\] is not symm"):
            SPDClassifier(models.SPDNet, verbose=False).fit(matrices, y)


class TestChannels:
    fitted = Covariances().fit(as_epochs(X))

    def test_reordered_and_further_channels_are_aligned_by_name(self):
        more = as_epochs(np.concatenate([X, X[:, :1] ** 2], 1))
        more.reorder_channels(["E3", "E4", "E0", "E2", "E1"])
        assert np.array_equal(self.fitted.transform(more), self.fitted.transform(X))

    def test_a_newly_bad_channel_is_named(self):
        epochs = as_epochs(X)
        epochs.info["bads"] = ["E2"]
        with pytest.raises(ValueError, match="'E2'.*interpolate_bads"):
            self.fitted.transform(epochs)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("unit", [1e-16, 1, 1e12])
def test_tangent_vectors_give_the_matrices_back(metric, unit):
    matrices, tangent = unit * COVARIANCES, TangentSpace(metric)
    vectors, tolerance = tangent.fit_transform(matrices), 1e-9 * matrices.max()
    np.testing.assert_allclose(tangent.inverse_transform(vectors), matrices, atol=tolerance)
    scale = np.outer(tangent.scale_, tangent.scale_)
    documented = SPD(metric).to_vector(matrices / scale, tangent.reference_ / scale)
    np.testing.assert_allclose(vectors, documented, atol=1e-9)


def test_one_matrix_is_not_its_own_reference():
    with pytest.raises(ValueError, match="its own reference"):
        TangentSpace().fit_transform(COVARIANCES[:1])


def test_the_lowest_scikit_learn_routes_domains_through_a_pipeline():
    """Before 1.8, cross-validating such a pipeline scores NaN."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (bound,) = [r for r in project["optional-dependencies"]["estimators"] if "scikit-learn" in r]
    assert tuple(map(int, bound.partition(">=")[2].split("."))) >= (1, 8)


def test_a_pipeline_gives_named_columns():
    pipeline = make_pipeline(FilterBank(100, (5, 45)), Covariances(), TangentSpace())
    table = pipeline.set_output(transform="pandas").fit_transform(X)
    assert table.shape == (72, 10) and list(table) == list(pipeline.get_feature_names_out())
