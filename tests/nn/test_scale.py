import pytest
import torch
from torch.testing import assert_close

from riemspd import checks
from riemspd.nn.norms.scale import Scale
from riemspd.signal import covariance
from tests.habits_support import MODELS, each


@pytest.fixture
def x():
    return torch.randn(9, 5, 200)


@pytest.mark.parametrize("unit", [1e-15, 1e-6, 1e6])
def test_the_unit_is_divided_out(x, unit):
    expected = Scale()(x)
    assert_close(Scale()(x * unit), expected)
    assert_close(Scale().centered(x * unit), expected - expected.mean(-1, keepdim=True))
    assert_close(Scale().covariances(covariance(x * unit)), covariance(expected))


def test_signals_and_covariances_give_one_amplitude(x):
    bands = torch.stack([x, 2 * x, 3 * x], 1)
    from_signals = Scale().fit(bands.numpy()).amplitude
    assert_close(Scale().fit_covariances(covariance(bands)).amplitude, from_signals)
    assert_close(from_signals, torch.tensor(2.0), rtol=0.1, atol=0)


def test_offsets_flat_channels_and_artefacts_do_not_move_the_amplitude(x):
    x[:2] *= 1e4
    x[2] = 0
    x[:, :3] = 0
    assert_close(Scale().fit(x + 1e5).amplitude, torch.tensor(1.0), rtol=0.1, atol=0)


def test_only_the_first_training_batch_is_stored(x):
    scale = Scale().eval()
    assert_close(scale(5 * x), scale(x))
    assert not scale.fitted
    first = scale.train()(x)
    assert_close(scale(5 * x), 5 * first)
    fresh = Scale()
    fresh.load_state_dict(scale.state_dict())
    assert_close(fresh(5 * x), 5 * first)


def test_the_gradient_before_fitting_is_that_of_the_forward_pass():
    x = torch.randn(3, 3, 6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(Scale(dtype=torch.float64).eval().centered, x)


@pytest.mark.parametrize("factor", [1e-6, 1e-3, 500, 1e6])
def test_another_unit_is_an_error_until_refitted(x, factor):
    scale = Scale().fit(x)
    with pytest.raises(ValueError, match="another unit"):
        scale(x * factor)
    assert_close(scale.fit(x * factor)(x * factor), Scale()(x))


@pytest.mark.parametrize("trials", [2, 9])
@pytest.mark.parametrize("factor", [0, 1e-4, 1e4])
def test_one_artefact_trial_is_not_another_unit(x, trials, factor):
    scale = Scale().fit(x)
    x[0] *= factor
    assert_close(scale(x[:trials]), x[:trials] / scale.amplitude)


def test_a_fixed_scale_is_exact_and_unchecked(x):
    assert torch.equal(Scale(1.0).fit(x * 7)(x * 1e-6), x * 1e-6)


@pytest.mark.parametrize("scale", [0, -1.0, float("nan"), "volts", None])
def test_a_bad_scale_is_refused(scale):
    with pytest.raises(ValueError, match="positive number"):
        Scale(scale)


def test_failed_empty_and_flat_calls_store_nothing(x):
    scale = Scale()
    with pytest.raises(KeyError):
        checks.checked(lambda: (scale(x), {}["later failure"]))()
    assert scale(x[:0]).shape == (0, 5, 200)
    assert not scale(0 * x).any()
    with pytest.raises(ValueError, match="empty or flat"):
        scale.fit(0 * x)
    x[3, 1, 7] = torch.nan
    for call in (scale, scale.fit, scale.centered):
        with pytest.raises(ValueError, match="trial 3"):
            call(x)
    assert not scale.fitted


@pytest.mark.parametrize("gain", [1e-3, 1e3, 1e13])
def test_a_stray_channel_loses_its_gain(x, gain):
    gains = torch.tensor([1, 1, 1, 1, gain])[:, None] * 1e-13
    scale = Scale(n_chans=5)
    y = scale(x * gains)
    assert_close(y, x, rtol=0.1, atol=0)
    assert scale.gains[:4].tolist() == [1] * 4
    assert_close(scale.covariances(covariance(x * gains)), covariance(y))


def test_a_channel_is_muted_until_it_is_live_in_training(x):
    scale, silent = Scale(n_chans=5), x.clone()
    silent[:, 0], x[:, 0] = 0, 1e6 * x[:, 0]
    scale(silent)
    assert not scale.eval()(x)[:, 0].any()
    assert_close(scale.train()(x)[:, 0].std(), torch.tensor(1.0), rtol=0.1, atol=0)


def test_deferred_checks_give_the_same_and_a_failure_stores_nothing(x):
    eager, deferred, spoilt = Scale(n_chans=5), Scale(n_chans=5), x.clone()
    spoilt[4:] *= 1e6
    with pytest.raises(ValueError, match="Trial 0 and 3 more"), checks.deferred_checks():
        deferred(spoilt)
    assert not deferred.fitted
    with checks.deferred_checks():
        found = [deferred(x), deferred(5 * x)]
    assert_close(found, [eager(x), eager(5 * x)], rtol=0, atol=0)


@each(MODELS)
def test_a_trained_model_can_be_moved_to_another_unit(example):
    model, x = example.trained().eval(), example.data()
    model.scale.fit(x)
    expected = model(x, *example.extra)
    model.scale.fit(1e6 * x)
    assert_close(model(1e6 * x, *example.extra), expected, rtol=1e-3, atol=1e-4)
