import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from riemspd.datasets import make_erp, make_motor_imagery
from riemspd.signal import covariance


def accuracy(data):
    s = covariance(data.filter((8, 30)).crop(0.5, 3.5).X * 1e6).double().numpy()
    values, vectors = np.linalg.eigh(s)
    logs = (vectors * np.log(values)[:, None]) @ vectors.mT
    return cross_val_score(
        LogisticRegression(max_iter=1000), logs.reshape(len(s), -1), data.y
    ).mean()


def test_trials_are_in_volts_and_each_run_is_balanced():
    data = make_motor_imagery(24, n_subjects=2, n_classes=4)
    assert data.X.shape == (48, 21, 720) and data.X.dtype == np.float32
    assert 5e-6 < data.X.std() < 1e-4
    _, counts = np.unique(np.c_[data.subject, data.run, data.y], axis=0, return_counts=True)
    assert counts.tolist() == [2] * 24


def test_the_seed_decides_the_data():
    first, again, other = (make_motor_imagery(2, random_state=seed).X for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_classes_are_learnable_but_overlap():
    assert 0.7 < accuracy(make_motor_imagery()) < 0.97
    assert accuracy(make_motor_imagery(effect=0)) < 0.65


def test_a_hand_weakens_the_rhythm_of_the_opposite_hemisphere():
    data = make_motor_imagery(40, effect=0.8).filter((8, 14)).crop(0.5, 3.5)
    change = data.X[data.y == 0].var((0, 2)) / data.X[data.y == 1].var((0, 2))
    assert change[data.ch_names.index("C4")] < 1 < change[data.ch_names.index("C3")]


def test_subjects_differ_only_if_asked():
    def difference(shift):
        a, b = make_motor_imagery(20, 2, subject_shift=shift).X.reshape(2, 20, 21, -1).std((1, 3))
        return np.abs(np.log(a / b)).mean()

    assert difference(0) < 0.05 < difference(1)


@pytest.mark.parametrize(
    "arguments", [{"n_trials": 0}, {"n_classes": 5}, {"effect": 2}, {"subject_shift": -1}]
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        make_motor_imagery(**arguments)


def test_a_list_of_bands_adds_an_axis_and_a_crop_stays_inside():
    data = make_motor_imagery(2)
    assert data.filter([(8, 12), (12, 16)]).crop(0, 1).X.shape == (2, 2, 21, 160)
    with pytest.raises(ValueError, match="-0.5 <= tmin < tmax <= 4"):
        data.crop(0, 5)


def test_each_round_has_one_target_whose_wave_peaks_near_pz():
    data = make_erp(600, subject_shift=0)
    assert (data.y.reshape(-1, 6).sum(1) == 1).all() and 5e-6 < data.X.std() < 1e-4
    X = data.filter((1, 20)).X
    difference = X[data.y == 1].mean(0) - X[data.y == 0].mean(0)
    channel, sample = np.unravel_index(difference.argmax(), difference.shape)
    assert data.ch_names[channel] == "Pz" and 0.3 < data.tmin + sample / data.sfreq < 0.4
