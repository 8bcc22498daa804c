import numpy as np
import pytest
import torch
from scipy.signal import butter, sosfiltfilt

from riemspd.signal import filter_bank, filters

BANDS = [(4, 8), (8, 30)]


@pytest.mark.parametrize("shape", [(3, 200), (5, 2, 3, 200)])
def test_equals_scipy(shape, monkeypatch):
    monkeypatch.setattr(filters, "_SAMPLES_A_TASK", 2000)
    x = torch.randn(shape, dtype=torch.float64).numpy()
    expected = [sosfiltfilt(butter(4, b, "bandpass", fs=100, output="sos"), x) for b in BANDS]
    np.testing.assert_allclose(filter_bank(x, 100, BANDS), np.stack(expected, -3), atol=1e-11)


def test_a_sine_passes_its_own_band_without_delay():
    sine = torch.sin(2 * torch.pi * 15 * torch.arange(1000) / 100)[None]
    stopped, passed = filter_bank(sine, 100, BANDS)[..., 200:800]
    assert passed.dtype == torch.float32
    assert (passed - sine[:, 200:800]).abs().max() < 1e-3 and stopped.abs().max() < 1e-3


def test_offsets_integers_flat_channels_and_empty_batches():
    x = torch.randint(-100, 100, (2, 3, 100), dtype=torch.int16)
    x[:, 1] = 7
    result = filter_bank(x + 30000, 100, BANDS)
    assert torch.equal(result, filter_bank(x.float(), 100, BANDS))
    assert not result[:, :, 1].any()
    assert filter_bank(x[:0], 100, BANDS).shape == (0, 2, 3, 100)


@pytest.mark.parametrize(
    "bands, message",
    [([(4, 8), (40, 60)], r"bands\[1\].*50 Hz"), ([(8, 4)], "low < high"), ((8, 12, 30), "pairs")],
)
def test_bad_bands_are_named(bands, message):
    with pytest.raises(ValueError, match=message):
        filter_bank(torch.randn(3, 100), 100, bands)


def test_bad_signals_are_refused():
    x = torch.randn(5, 3, 100)
    with pytest.raises(ValueError, match="at least 28 sample"):
        filter_bank(x[..., :27], 100, BANDS)
    with pytest.raises(ValueError, match="detach"):
        filter_bank(x.clone().requires_grad_(), 100, BANDS)
    x[3, 1, 50] = torch.nan
    with pytest.raises(ValueError, match="trial 3"):
        filter_bank(x, 100, BANDS)
