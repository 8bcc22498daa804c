"""Each fast front end against the literal convolutions followed by a covariance."""

import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from riemspd.nn.frontends.convolution import (
    ChannelwiseFilterCov,
    SpatioTemporalCov,
    WindowedConvCov,
)
from riemspd.nn.frontends.wavelet import WaveletCov
from riemspd.signal import covariance, real_covariance, windows


def spatio_temporal(layer, x):
    n_filters, taps = layer.temporal.shape
    conv = torch.nn.Conv2d(1, n_filters, (1, taps), padding="same", padding_mode="reflect").to(x)
    filtered = torch.func.functional_call(
        conv, {"weight": layer.temporal[:, None, None]}, x[:, None]
    )
    return covariance(F.conv2d(filtered, layer.spatial.mT[..., None])[:, :, 0])


def channelwise(layer, x):
    return covariance(F.conv1d(x, layer.temporal.flatten(0, 1)[:, None], groups=x.shape[1]))


def windowed(layer, x):
    def norm(y, module):
        statistics = (None, None) if layer.training else module.moments.buffers()
        mean, variance, *_ = statistics
        return F.batch_norm(y, mean, variance, module.weight, training=layer.training)

    y = norm(layer.spatial @ (x - x.mean(-1, keepdim=True)), layer.spatial_norm)
    y = norm(F.conv1d(y, layer.temporal), layer.temporal_norm)
    return torch.stack([covariance(window) for window in windows(y, layer.n_windows)], 1)


def wavelet(layer, x):
    t = (torch.arange(layer.min_samples).to(x) - (layer.min_samples - 1) / 2) / layer.sfreq
    centers, widths = 2 ** layer.log2_center[:, None], 2 ** layer.log2_width[:, None]
    gabor = torch.exp(2j * math.pi * centers * t - 4 * math.log(2) * (t / widths) ** 2)
    gabor = gabor / gabor.norm(dim=-1, keepdim=True)
    rows = (x - x.mean(-1, keepdim=True)).flatten(0, 1)[:, None].to(gabor)
    return real_covariance(F.conv1d(rows, gabor[:, None]).unflatten(0, x.shape[:2]).transpose(1, 2))


FRONT_ENDS = {
    "odd": (lambda: SpatioTemporalCov(3, 2, 7, 5), spatio_temporal),
    "even": (lambda: SpatioTemporalCov(3, 2, 6, 5), spatio_temporal),
    "channelwise": (lambda: ChannelwiseFilterCov(3, 2, 7), channelwise),
    "windowed": (lambda: WindowedConvCov(3, 4, 6, 3), windowed),
    "wavelet": (lambda: WaveletCov(40, 3, 0.3, 1, 4), wavelet),
}


@pytest.fixture(params=FRONT_ENDS)
def front_end(request):
    make, literal = FRONT_ENDS[request.param]
    layer = make()
    for weight in layer.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return layer, literal


@pytest.mark.parametrize("n_times", [30, 1500])
def test_values_and_gradients_equal_the_literal_form(front_end, n_times):
    layer, literal = front_end
    x = torch.randn(3, 3, n_times, dtype=torch.float64).cumsum(-1).requires_grad_()
    for training in (True, False):
        layer.double().train(training)
        results = layer(x), literal(layer, x)
        assert_close(*results)
        seed = torch.randn_like(results[0])
        assert_close(*(torch.autograd.grad(y, [x, *layer.parameters()], seed) for y in results))


@pytest.mark.parametrize("name, size", [("odd", 5), ("channelwise", 6)])
def test_a_projection_is_a_congruence(name, size):
    layer, x, w = FRONT_ENDS[name][0](), torch.randn(2, 3, 50), torch.randn(size, 2)
    assert_close(layer(x, w), w.mT @ layer(x) @ w)


@pytest.mark.parametrize("n_times", [30, 1500])
def test_float32_survives_an_offset_and_autocast(front_end, n_times):
    layer, literal = front_end
    x = torch.randn(3, 3, n_times) + 1e5
    with torch.autocast("cpu", torch.bfloat16):
        result = layer(x)
    assert torch.equal(result, result.mT)
    assert_close(result, literal(layer.double(), x.double()).float(), rtol=1e-5, atol=1e-5)


def test_empty_wrong_and_non_finite_input(front_end):
    layer, _ = front_end
    x = torch.randn(5, 3, 1000)
    assert layer(x[:0]).shape == (0, *layer(x).shape[1:])
    assert layer(x[..., : layer.min_samples]).isfinite().all()
    for wrong in (x[0], x[..., : layer.min_samples - 1]):
        with pytest.raises(ValueError, match=f"at least {layer.min_samples} samples"):
            layer(wrong)
    x[3, 1, 500] = torch.nan
    with pytest.raises(ValueError, match="trial 3"):
        layer(x)


def test_a_wavelet_answers_to_its_own_frequency():
    sine = torch.sin(2 * torch.pi * 16 * torch.arange(400) / 100)
    power = WaveletCov(100, 4, oct_min=2, oct_max=5)(sine[None, None]).flatten()
    assert power.argmax() == 2


def test_bad_sizes_are_named():
    with pytest.raises(ValueError, match="oct_max"):
        WaveletCov(sfreq=100, oct_max=30)
    with pytest.raises(ValueError, match="n_filters"):
        SpatioTemporalCov(3, n_filters=0)
