import pytest
import torch
from torch.nn.functional import conv1d
from torch.testing import assert_close

from riemspd.signal import convolution, covariance, real_covariance, series
from riemspd.signal.convolution import convolve


def literal_bands(x, filters):
    parts = conv1d(x.flatten(0, 1)[:, None], filters.flatten(0, 1)[:, None])
    z = torch.complex(parts[:, 0::2], parts[:, 1::2])
    return real_covariance(z.unflatten(0, x.shape[:2]).transpose(1, 2))


def assert_same_with_gradients(result, expected, inputs):
    assert_close(result, expected)
    seed = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, inputs, seed) for y in (result, expected)))


@pytest.mark.parametrize("n_times, taps", [(300, 25), (232, 25), (233, 25), (26, 25), (70, 1)])
def test_blocks_in_the_frequency_domain_equal_conv1d(n_times, taps, monkeypatch):
    monkeypatch.setattr(convolution, "_FEW_SAMPLES", 0)
    monkeypatch.setattr(convolution, "_FEW_TAPS", 0)
    monkeypatch.setattr(series, "CHUNK", 2000)
    x = torch.randn(5, 3, n_times, dtype=torch.float64, requires_grad=True)
    kernel = torch.randn(4, 3, taps, dtype=torch.float64, requires_grad=True)
    result = convolution.convolve_and_reduce(x, kernel, covariance)
    assert_same_with_gradients(result, covariance(conv1d(x, kernel)), (x, kernel))


@pytest.mark.parametrize("n_times, taps", [(100, 11), (101, 10), (12, 10), (10, 10), (20, 1)])
def test_band_covariances_equal_convolution_then_covariance(n_times, taps, monkeypatch):
    monkeypatch.setattr(series, "CHUNK", 2000)
    x = torch.randn(5, 3, n_times, dtype=torch.float64, requires_grad=True)
    filters = torch.randn(4, 2, taps, dtype=torch.float64, requires_grad=True)
    result = convolution.band_covariances(x, filters)
    assert_same_with_gradients(result, literal_bands(x, filters), (x, filters))


def test_a_drift_that_the_filters_remove_costs_no_accuracy():
    x = torch.randn(2, 3, 400) + 4 * torch.arange(-200, 200)
    filters = torch.tensor([[[1.0, -2, 1, 0], [0, 1, -2, 1]]])
    expected = literal_bands(x.double(), filters.double()).float()
    assert_close(convolution.band_covariances(x, filters), expected, rtol=0, atol=2e-4)


def test_the_fourier_method_has_the_gradients_of_conv1d():
    x = torch.randn(9, 3, 500, dtype=torch.float64, requires_grad=True)
    kernel = torch.randn(4, 3, 25, dtype=torch.float64, requires_grad=True)
    found, expected = convolve(x, kernel), torch.conv1d(x, kernel)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(
        *([y, *torch.autograd.grad(y, (x, kernel), weights)] for y in (found, expected))
    )
