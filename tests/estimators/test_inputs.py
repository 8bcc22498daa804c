"""Trials that are read a chunk at a time."""

import mne
import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, TensorDataset

from riemspd.estimators import MDM, Covariances, FilterBank, XdawnCovariances, inputs
from tests.estimators_support import as_epochs, problem

X, y, _ = problem()


@pytest.fixture(autouse=True)
def five_trials_a_chunk(monkeypatch):
    monkeypatch.setattr(inputs, "_CHUNK", 5 * X[0].size)


def memory_map(folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def lazy_epochs(folder):
    as_epochs(X).save(folder / "X-epo.fif", fmt="double", verbose=False)
    return mne.read_epochs(folder / "X-epo.fif", preload=False, verbose=False)


def epochs_of_raw(folder):
    raw = mne.io.RawArray(np.hstack(X), as_epochs(X).info, verbose=False)
    events = np.c_[64 * np.arange(25), np.zeros(25, int), np.ones(25, int)]  # one lies outside
    return mne.Epochs(raw, events, tmin=0, tmax=0.63, baseline=None, verbose=False)


@pytest.mark.filterwarnings("ignore:.*outside the data range")
@pytest.mark.parametrize(
    "source",
    [
        memory_map,
        lazy_epochs,
        epochs_of_raw,
        lambda _: [as_epochs(X[:7]), as_epochs(X[7:]).reorder_channels(["E3", "E2", "E1", "E0"])],
        lambda _: TensorDataset(torch.tensor(X), torch.arange(24)),
        lambda _: X.tolist(),
    ],
)
def test_every_source_gives_the_result_of_an_array(source, tmp_path):
    data = source(tmp_path)
    for step in (Covariances(), XdawnCovariances(1), FilterBank(100, (8, 30))):
        np.testing.assert_allclose(step.fit_transform(data, y), step.fit_transform(X, y))
    assert not getattr(data, "preload", False)
    assert np.array_equal(inputs.open_trials(data).take(torch.tensor([9, 2, 20])), X[[9, 2, 20]])


def test_no_more_than_a_chunk_is_read_ahead():
    log = []

    class Logged(Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, index):
            log.append("r")
            return X[index]

    trials = inputs.open_trials(Logged())
    log.clear()
    trials.map(lambda x: log.append(" ") or x[:, 0])
    assert [len(reads) for reads in "".join(log).split()] == [5, 5, 5, 5, 4]


def test_matrices_in_chunks_give_the_same_and_keep_their_index(monkeypatch):
    matrices = Covariances().fit_transform(X)
    fitted = MDM().fit(matrices, y)
    expected = fitted.transform(matrices)
    monkeypatch.setattr(inputs, "_CHUNK", 5 * matrices[0].size)
    np.testing.assert_allclose(fitted.transform(matrices), expected)
    matrices[17] = 1e-10
    with pytest.raises(ValueError, match=r"X\[17\]"):
        fitted.transform(matrices)


def test_a_bad_sample_is_named_by_its_place_in_x():
    broken = X.copy()
    broken[17, 2, 3] = np.nan
    with pytest.raises(ValueError, match="trial 17, channel 2"):
        Covariances().fit(broken)
    for step in (Covariances(), XdawnCovariances(1), FilterBank(100, (8, 30))):
        with pytest.raises(ValueError, match="trial 17, channel 2"):
            step.fit(X, y).transform(broken)
