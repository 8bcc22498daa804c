import numpy as np
import pytest
import torch
from scipy.signal import butter, sosfilt

from riemspd.signal import CausalFilter

BANDS = [(8, 12), (15, 30)]
X = np.random.default_rng(0).standard_normal((3, 200))


def test_chunks_of_any_length_give_scipy_on_the_whole_recording():
    filters = [butter(4, band, "bandpass", fs=100, output="sos") for band in BANDS]
    expected = np.stack([sosfilt(sos, X - X[:, :1]) for sos in filters])
    stream = CausalFilter(100, BANDS)
    found = torch.cat([stream(chunk) for chunk in np.split(X + 1e3, [0, 1, 1, 50], -1)], -1)
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_refused_chunk_leaves_the_state():
    stream, expected = CausalFilter(100, BANDS[0]), CausalFilter(100, BANDS[0])(X)
    stream(X[:, :100])
    with pytest.raises(ValueError, match="NaN"):
        stream(np.full((3, 5), np.nan))
    with pytest.raises(ValueError, match=r"reset\(\)"):
        stream(X[:2])
    assert torch.equal(stream(X[:, 100:]), expected[:, 100:])
