import numpy as np
import pytest
import torch
from sklearn import covariance as oracle

from riemspd import signal
from tests.layers_support import F64, assert_near, assert_spd


def mixed(*batch, samples=60):
    return torch.randn(5, 5, **F64) @ torch.randn(*batch, 5, samples, **F64)


@pytest.mark.parametrize(
    ("shrinkage", "estimate"),
    [("lwf", oracle.ledoit_wolf), ("oas", oracle.oas), (0, lambda z: [np.corrcoef(z.T)])],
)
def test_correlation_is_scikit_learns_on_standardised_series(shrinkage, estimate):
    series = [mixed(samples=length).numpy() for length in (30, 80, 41)]
    expected = np.stack([estimate(z.T / z.std(1))[0] for z in series])
    gains = np.array([1e-13, 1, 1e3, 1e-6, 5])[:, None]
    found = signal.correlation([gains * z for z in series], shrinkage)
    assert_near(found, torch.from_numpy(expected))
    assert (found.diagonal(0, -2, -1) == 1).all() and torch.equal(found, found.mT)


def test_correlation_of_short_and_flat_series_is_positive_definite():
    x = 1e-13 * mixed(3, samples=4).float()
    x[:, 2] = 7
    found = signal.correlation(x)
    assert_spd(found)
    assert (found[:, 2] == torch.eye(5)[2]).all()
    x[1] = 0
    with pytest.raises(ValueError, match=r"index \(1,\).*flat"):
        signal.correlation(x)


@pytest.mark.parametrize("estimate", [signal.covariance, signal.oas, signal.correlation])
def test_series_of_unequal_length(estimate):
    series = [mixed(samples=length) for length in (30, 80, 41)]
    assert_near(estimate(series)[1], estimate(series[1]))
    with pytest.raises(ValueError, match=r"trial\.T"):
        estimate([z.T for z in series])
    series[2][1, 5] = torch.nan
    with pytest.raises(ValueError, match="trial 2.*channel 1"):
        estimate(series)


def test_cross_spectrum_gives_each_bands_power_and_phase():
    t = 2 * torch.pi * torch.arange(400, **F64) / 100
    x = torch.stack(
        [2 * (10 * t).cos() + (30 * t).cos(), (10 * t - 0.7).cos() + (30 * t + 1).cos()]
    )
    s = signal.cross_spectrum(1e-6 * (x + 50 + t / 10), 100, [(5, 15), (25, 35)], shrinkage=0)
    assert_near(
        s.diagonal(0, -2, -1).real, 1e-12 * torch.tensor([[2, 0.5], [0.5, 0.5]], **F64), 2e-3
    )
    assert_near(s[:, 0, 1].angle(), torch.tensor([0.7, -1], **F64), 2e-3)


@pytest.mark.parametrize("samples", [60, 61])
def test_bands_add_up_to_the_covariance_of_the_tapered_signals(samples):
    x = mixed(3, samples=samples)
    parts = signal.cross_spectrum(x, 100, [(0, 7.3), (7.3, 7.4), (7.4, 50)], shrinkage=0)
    position = (np.arange(samples) + 0.5) / samples
    taper = np.sin(np.pi / 2 * np.minimum(8 * np.minimum(position, 1 - position), 1)) ** 2
    z = (x - x.mean(-1, keepdim=True)) * torch.from_numpy(taper)
    assert_near(parts.sum(1).real, z @ z.mT / (taper**2).sum())


def test_a_narrow_band_is_positive_definite_in_any_gains():
    x, gains = mixed(3).float(), torch.tensor([1e-13, 1e-11, 1, 1e-6, 1e-6])
    x = x - x.mean(-2, keepdim=True)
    s = signal.cross_spectrum(x, 100, [(8, 10)])
    assert s.dtype == torch.complex64 and torch.equal(s, s.mH)
    assert torch.linalg.eigvalsh(s).min() > 0
    scaled = signal.cross_spectrum(gains[:, None] * x, 100, [(8, 10)])
    assert_near(scaled / gains / gains[:, None], s, 1e-4)
    assert signal.cross_spectrum(x[:0], 100, [(8, 10)]).shape == (0, 1, 5, 5)


def test_bad_input():
    x = mixed(4)
    with pytest.raises(ValueError, match=r"bands\[0\]"):
        signal.cross_spectrum(x, 100, [(8, 60)])
    with pytest.raises(ValueError, match="shrinkage"):
        signal.correlation(x, 2)
    x[3, 1, 0] = torch.inf
    with pytest.raises(ValueError, match="trial 3, channel 1"):
        signal.cross_spectrum(x, 100, [(8, 12)])


def test_gradients():
    x = mixed(2, samples=12).requires_grad_()
    assert torch.autograd.gradcheck(signal.correlation, x, fast_mode=True)
    assert torch.autograd.gradcheck(signal.cross_spectrum, (x, 10, [(1, 3)]), fast_mode=True)


@pytest.mark.parametrize(
    ("estimate", "theirs"), [(signal.oas, oracle.oas), (signal.ledoit_wolf, oracle.ledoit_wolf)]
)
def test_amplitudes_make_shrinkage_follow_each_channels_gain(estimate, theirs):
    x, gains = mixed(3), torch.tensor([1e-13, 1e-11, 1, 1e-6, 1e3])
    expected = torch.from_numpy(np.stack([theirs(z.T)[0] for z in x.numpy()])).float()
    found = estimate(gains[:, None] * x.float(), gains)
    assert_near(found / gains / gains[:, None], expected, 1e-5)


@pytest.mark.parametrize("estimate", [signal.oas, signal.ledoit_wolf])
def test_flat_channels_get_their_typical_variance(estimate):
    x = mixed(3)
    x = x / x.std(-1, correction=0, keepdim=True)
    x[0, 4] = 0
    found = estimate(x, [1, 1, 1, 0, 1])
    assert_spd(found)
    assert_near(found[:, 3], torch.eye(5, **F64)[3].expand(3, 5))
    assert_near(found[0, 4], torch.eye(5, **F64)[4])
