import numpy as np
import pytest
import torch
from sklearn import covariance as sklearn_covariance
from torch.testing import assert_close

from riemspd import linalg, signal
from riemspd.signal import series
from riemspd.signal.covariances import scatter
from riemspd.signal.series import channel_variances
from tests.layers_support import assert_near

CENTRED = [signal.covariance, signal.sample_covariance, signal.oas, signal.ledoit_wolf]
ESTIMATORS = [*CENTRED, signal.real_covariance]
ORACLES = {
    signal.covariance: lambda x: np.atleast_2d(np.cov(x, bias=True)),
    signal.sample_covariance: lambda x: np.atleast_2d(np.cov(x)),
    signal.real_covariance: lambda x: x @ x.T / x.shape[-1],
    signal.oas: lambda x: sklearn_covariance.oas(x.T)[0],
    signal.ledoit_wolf: lambda x: sklearn_covariance.ledoit_wolf(x.T)[0],
}


def signals(*shape, dtype=torch.float64):
    mixing = torch.randn(shape[-2], shape[-2], dtype=dtype)
    return mixing @ torch.randn(*shape, dtype=dtype)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("n_chans, n_times", [(5, 60), (8, 4), (1, 10), (3, 2)])
def test_equals_numpy_and_scikit_learn(estimator, n_chans, n_times):
    x = signals(2, 2, n_chans, n_times).numpy() + 3
    expected = [[ORACLES[estimator](band) for band in trial] for trial in x]
    np.testing.assert_allclose(estimator(x), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("estimator", [signal.oas, signal.ledoit_wolf])
def test_white_noise_is_shrunk_no_further_than_the_identity(estimator):
    x = torch.randn(20, 3, 30, dtype=torch.float64).numpy()
    np.testing.assert_allclose(estimator(x), [ORACLES[estimator](t) for t in x], atol=1e-12)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_float32_is_right_at_any_amplitude_within_one_batch(estimator):
    x = signals(6, 50).requires_grad_()
    amplitudes = torch.tensor([1e-15, 1e-13, 1e-6, 1, 1e6, 1e12])[:, None, None]
    single = x.detach().float().requires_grad_()
    result = estimator(single * amplitudes) / amplitudes.square()
    assert_close(result, estimator(x).float().expand(6, -1, -1), rtol=1e-5, atol=1e-5)
    assert torch.equal(estimator(single), estimator(single).mT)
    result.sum().backward()
    estimator(x).sum().backward()
    assert_close(single.grad / 6, x.grad.float(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("estimator", CENTRED)
def test_an_offset_costs_only_the_rounding_of_the_input(estimator):
    x = torch.randn(3, 4, 500) + 1e5
    assert_close(estimator(x), estimator(x.double()).float())


@pytest.mark.parametrize("estimator", CENTRED)
def test_a_flat_trial_gives_exactly_zero_and_a_finite_gradient(estimator):
    x = torch.full((1, 3, 77), 0.1, requires_grad=True)
    result = estimator(x)
    result.sum().backward()
    assert not result.any() and not x.grad.any()


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_derivatives_and_vmap(estimator):
    x = signals(2, 3, 20).requires_grad_()
    assert torch.autograd.gradcheck(estimator, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(estimator, x, fast_mode=True)
    assert_close(torch.vmap(estimator)(x), estimator(x))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_chunks_change_nothing(estimator, monkeypatch):
    x = signals(7, 2, 3, 20)
    whole = estimator(x)
    monkeypatch.setattr(series, "CHUNK", 250)
    assert_close(estimator(x), whole)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_integers_empty_batches_and_autocast(estimator):
    counts = np.random.default_rng(0).integers(-32768, 32767, (2, 3, 20), dtype=np.int16)
    expected = estimator(counts.astype(np.float32))
    assert torch.equal(estimator(counts), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(estimator(counts), expected)
    assert estimator(counts[:0]).shape == (0, 3, 3)


@pytest.mark.parametrize("estimator", [*ESTIMATORS, signal.cross_covariance])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_sample_names_its_trial(estimator, value):
    x = signals(5, 2, 3, 20)
    x[3, 0, 2, 7] = value
    with pytest.raises(ValueError, match="trial 3, channel 2"):
        estimator(x)


@pytest.mark.parametrize("estimator", CENTRED)
def test_complex_signals_and_wrong_shapes_are_refused(estimator):
    with pytest.raises(TypeError, match="real_covariance"):
        estimator(torch.randn(3, 20, dtype=torch.complex64))
    for shape in [(20,), (3, 1)]:
        with pytest.raises(ValueError, match="channels, samples"):
            estimator(torch.randn(shape))


def test_complex_covariances():
    z = torch.randn(2, 3, 4, 20, dtype=torch.complex128)
    assert_close(signal.real_covariance(z.conj()), (z @ z.mH).real / 20)
    stacked = z.reshape(2, 12, 20)
    assert_close(signal.cross_covariance(z), (stacked @ stacked.mH).real / 20)
    with pytest.raises(ValueError, match="groups"):
        signal.cross_covariance(z[0, 0])


@pytest.mark.parametrize("offset", [0, 0.3, 1e4])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("backend", ["torch", "cpu"])
def test_large_batches_and_their_gradients_do_not_mind_an_offset(offset, transposed, backend):
    x = torch.randn(40, 1100, 4).mT if transposed else torch.randn(40, 4, 1100)
    x += torch.linspace(-1, 1, 1100)
    x, weights = (x + offset).requires_grad_(), torch.randn(40, 5, 4)
    with linalg.use_backend(backend):
        found = scatter(x, with_means=True)
    means = x.double().mean(-1, keepdim=True)
    expected = torch.cat([means.mT, (x - means) @ (x - means).mT], -2).float()
    assert_near(found[:, 1:], expected[:, 1:], 2e-6)
    assert_close(found[:, 0], expected[:, 0], rtol=0, atol=2e-7 * x.abs().max().item())
    assert_near(*(torch.autograd.grad(y, x, weights)[0] for y in (found, expected)), 2e-6)


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("backend", ["torch", "cpu"])
def test_channel_variances_do_not_mind_an_offset(offset, transposed, backend):
    x = (torch.randn(5, 2, 1100, 4).mT if transposed else torch.randn(5, 2, 4, 1100)) + offset
    x[1, 0, 2], x[2, 1, 3, 7] = 0.3, torch.nan
    with linalg.use_backend(backend):
        found = channel_variances(x)
    assert_close(found, x.double().var(-1, correction=0).float(), equal_nan=True)
    assert found[1, 0, 2] == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_kernel_takes_any_view_keeps_flat_channels_zero_and_names_a_bad_sample(dtype):
    x = 1e-13 * torch.randn(6, 3, 7, 700, dtype=dtype)
    x[..., 2, :] = 3e-7
    for view in (x, x[0, 0], x[::2, 1:, :5, 3:600:2], x[:1].expand(4, -1, -1, -1), x[..., :2]):
        with linalg.use_backend("torch"):
            expected = signal.covariance(view)
        with linalg.use_backend("cpu"):
            found = signal.covariance(view)
        assert_near(found, expected, 100 * torch.finfo(dtype).eps)
        assert not found[..., 2, :].any() and torch.equal(found, found.mT)
    for bad in (torch.nan, torch.inf):
        x[3, 1, 4, 650] = bad
        with pytest.raises(ValueError, match="trial 3, channel 4"), linalg.use_backend("cpu"):
            signal.covariance(x)
