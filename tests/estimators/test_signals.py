import numpy as np
import pyriemann
import pytest
from scipy.signal import butter, sosfiltfilt

from riemspd import signal
from riemspd.estimators import Covariances, FilterBank
from tests.estimators_support import as_epochs, problem

X = problem(n_trials=6)[0]


@pytest.mark.parametrize("estimator", ["oas", "lwf", "scm"])
def test_covariances_match_pyriemann_on_levelled_channels(estimator):
    amplitudes = X.std(-1, keepdims=True)
    expected = pyriemann.estimation.Covariances(estimator).transform(X / amplitudes)
    found = Covariances(estimator).fit(X[:5]).transform(X)
    np.testing.assert_allclose(found, expected * amplitudes * amplitudes.mT, rtol=1e-9)


@pytest.mark.parametrize("estimator", ["oas", "scm"])
@pytest.mark.parametrize(
    "signals",
    [
        X,
        X[..., :3],
        X[:, :1],
        X.reshape(3, 2, 4, 64),
        np.int16(3e8 * X),
        np.float32(X + 1),
        X * (X > 5e-5),
    ],
)
def test_few_trials_give_what_many_give(estimator, signals):
    fitted = Covariances(estimator, time_axis=-1).fit(signals)
    expected = fitted.transform(np.concatenate([signals] * 1000))[: len(signals)]
    np.testing.assert_allclose(fitted.transform(signals), expected, rtol=1e-10)


def test_a_number_is_a_fixed_share():
    plain = Covariances("scm").transform(X)
    np.testing.assert_allclose(Covariances(0.25).transform(X), plain * (0.75 + np.eye(4) / 4))


def test_before_fit_a_trial_is_shrunk_by_its_own_amplitudes():
    np.testing.assert_allclose(Covariances().transform(X)[:1], Covariances().fit_transform(X[:1]))


def test_a_causal_filter_bank_ignores_later_samples():
    bank = FilterBank(100, [(8, 12), (20, 30)], causal=True)
    assert np.array_equal(bank.transform(X)[..., :10], bank.transform(X[..., :10]))


def test_covariances_take_a_function():
    found = Covariances(signal.sample_covariance).transform(X)
    np.testing.assert_allclose(found[0], np.cov(X[0]))


def test_filter_bank_filters_then_crops():
    bands = [(8, 12), (20, 30)]
    filtered = [sosfiltfilt(butter(4, b, "bandpass", fs=100, output="sos"), X) for b in bands]
    expected = np.stack(filtered, 1)[..., 10:50]
    for bank, result in [
        (FilterBank(100, bands, crop=(10, 50)), expected),
        (FilterBank(100, bands, crop=(10, 50), stack=True), expected.reshape(6, 8, 40)),
        (FilterBank(100, bands[0], crop=(10, 50)), expected[:, 0]),
    ]:
        np.testing.assert_allclose(bank.fit_transform(X), result, atol=1e-15)


def test_filter_bank_reads_the_rate_of_epochs():
    assert np.array_equal(FilterBank().transform(as_epochs(X, 128)), FilterBank(128).transform(X))


def test_epochs_give_only_their_good_data_channels():
    epochs = as_epochs(X, types=["eeg", "stim", "eeg", "eeg"])
    epochs.info["bads"] = ["E2"]
    assert np.array_equal(Covariances().transform(epochs), Covariances().transform(X[:, [0, 3]]))


@pytest.mark.parametrize(
    ("transformer", "data", "message"),
    [
        (FilterBank(), X, "sfreq="),
        (FilterBank(128), as_epochs(X), "sampled at 100 Hz"),
        (FilterBank(100, crop=(0, 65)), X, "stop <= 64"),
        (FilterBank(100, crop=(0.5, 3.5)), X, "whole samples"),
        (Covariances("shrunk"), X, "one of"),
        (Covariances(), signal.covariance(X), "already holds"),
    ],
)
def test_mistakes_are_explained(transformer, data, message):
    with pytest.raises(ValueError, match=message):
        transformer.fit_transform(data)


def test_epochs_must_keep_their_channels_and_rate():
    fitted = Covariances().fit(as_epochs(X))
    with pytest.raises(ValueError, match="lacks the channel.*'E1'"):
        fitted.transform(as_epochs(X).drop_channels(["E1"]))
    with pytest.raises(ValueError, match="Resample"):
        fitted.transform(as_epochs(X, sfreq=200))


@pytest.mark.parametrize(
    ("types", "used"),
    [(["emg", "emg", "misc", "stim"], 2), (["eeg", "emg", "emg", "eog"], 1), ("misc", 4)],
)
def test_other_channels_are_used_only_without_brain_signals(types, used):
    X = problem()[0]
    found = Covariances().fit_transform(as_epochs(X, types=types))
    np.testing.assert_array_equal(found, Covariances().fit_transform(X[:, :used]))
