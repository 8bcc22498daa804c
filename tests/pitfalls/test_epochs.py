"""Layouts that are ambiguous, and ``Epochs`` that were not prepared as those of training."""

import mne
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from riemspd.estimators import MDM, AutoClassifier, Covariances, FilterBank, XdawnCovariances
from tests.decoders_support import each_decoder, fit, noise
from tests.estimators_support import as_epochs

X, y = noise(60)
COMMON = 1e-4 * np.random.default_rng(1).standard_normal((60, 1, 200))


@pytest.fixture(autouse=True)
def quiet():
    with mne.use_log_level("error"):
        yield


@each_decoder
@pytest.mark.parametrize("container", [np.asarray, list])
def test_more_channels_than_samples_need_a_time_axis(name, container):
    series = np.random.default_rng(0).standard_normal((8, 150, 116))
    with pytest.raises(ValueError, match="150 channels of only 116.*time_axis"):
        fit(name, container(series), y[:8])


@each_decoder
def test_a_pending_projector_is_applied(name):
    pending = as_epochs(X + COMMON).set_eeg_reference(projection=True)
    applied = pending.copy().apply_proj()
    decoder = fit(name, applied[:40], y[:40])
    expected = decoder.predict_proba(applied[40:])
    np.testing.assert_allclose(decoder.predict_proba(pending[40:]), expected, atol=1e-4)
    assert not pending.proj
    with pytest.raises(ValueError, match="not re-referenced.*set_eeg_reference"):
        decoder.predict(as_epochs(X + COMMON))


def test_a_projector_that_is_pending_in_training_is_applied_too():
    pending = as_epochs(X + COMMON).set_eeg_reference(projection=True)
    expected = Covariances().fit_transform(pending.copy().apply_proj())
    np.testing.assert_allclose(Covariances().fit_transform(pending), expected)


@each_decoder
def test_epochs_that_were_filtered_otherwise_are_refused(name):
    decoder = fit(name, as_epochs(X).filter(8, 30, method="iir"), y)
    with pytest.raises(ValueError, match="filtered to 0-50 Hz.* 8-30 Hz"):
        decoder.predict(as_epochs(X))


def test_only_the_frequencies_that_are_used_must_be_filtered_alike():
    wide, raw = as_epochs(X).filter(2, 40, method="iir"), as_epochs(X)
    for decoder in (
        make_pipeline(FilterBank(bands=(8, 30)), Covariances(), MDM()),
        AutoClassifier(band=(8, 30), verbose=False),
    ):
        assert decoder.fit(wide, y).score(raw, y) > 0.95
        with pytest.raises(ValueError, match="filtered to 15-30 Hz"):
            decoder.predict(raw.copy().filter(15, None, method="iir"))


def annotated():
    raw = mne.io.RawArray(np.hstack(X), as_epochs(X).info)
    raw.set_annotations(mne.Annotations([10.5], [0.1], ["BAD_blink"]))
    events = np.c_[200 * np.arange(60), np.zeros(60, int), y + 1]
    return mne.Epochs(raw, events, tmin=0, tmax=1.99, baseline=None)


@each_decoder
def test_labels_from_before_the_rejection_of_lazy_epochs(name):
    epochs = annotated()
    with pytest.raises(ValueError, match="1 of the 60 Epochs.*drop_bad"):
        fit(name, epochs, epochs.events[:, 2])
    assert len(epochs.events) == 60
    assert (
        fit(name, epochs.drop_bad(), epochs.events[:, 2]).score(epochs, epochs.events[:, 2]) > 0.95
    )


@pytest.mark.parametrize("step", [FilterBank(), XdawnCovariances(1)])
def test_the_other_first_steps_name_drop_bad_too(step):
    with pytest.raises(ValueError, match="drop_bad"):
        step.fit(annotated(), y)


@pytest.mark.parametrize("in_training", [False, True])
def test_projectors_on_one_side_are_an_error(in_training):
    plain = as_epochs(X + COMMON)
    projected = plain.copy().add_proj(mne.compute_proj_epochs(plain, n_eeg=1))
    training, test = (projected, plain) if in_training else (plain, projected)
    with pytest.raises(ValueError, match="projectors.*add_proj"):
        Covariances().fit(training).transform(test)


def test_the_filter_that_an_error_suggests_exists():
    training = as_epochs(X).filter(8, None, method="iir")
    with pytest.raises(ValueError, match=r"filter\(8.0, None\)"):
        Covariances().fit(training).transform(as_epochs(X))
