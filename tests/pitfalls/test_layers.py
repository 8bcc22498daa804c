"""Inputs on which layers and models once gave a wrong result without a word."""

import numpy as np
import pytest
import torch

from riemspd import linalg, models, nn, signal
from riemspd.estimators import FilterBank, SPDClassifier
from tests.habits_support import MODELS, each
from tests.layers_support import accuracy, assert_near, classify, random_spd, two_classes


def test_green_without_a_sampling_rate_says_how_to_give_it():
    x, y = two_classes(8, 3, 200)
    for X in (x.numpy(), FilterBank(100, (8, 30)).fit_transform(x)):
        with pytest.raises(ValueError, match="module__sfreq"):
            SPDClassifier(models.Green, max_epochs=1, verbose=False).fit(X, y)


@pytest.mark.parametrize("shape", [(3, 3), (6, 6), (5, 3, 3), (4, 4), (5, 6)])
def test_the_shape_of_expeig_does_not_depend_on_values(shape):
    shapes, noise = set(), torch.randn(shape)
    for x in (torch.zeros(shape), noise, *([noise + noise.mT] if shape[-1] == shape[-2] else [])):
        try:
            shapes.add(nn.ExpEig()(x).shape)
        except ValueError as error:
            assert "symmetric" in str(error)
    assert len(shapes) == 1


def test_expeig_inverts_logeig_where_there_are_as_many_trials_as_entries():
    x = random_spd(6)
    assert_near(nn.ExpEig()(nn.LogEig()(x)), x)
    with pytest.raises(ValueError, match=r"flatten=False"):
        nn.ExpEig()(linalg.logm(x[0]))
    with pytest.raises(ValueError, match=r"upper=True"):
        nn.ExpEig()(nn.LogEig()(x.expand(2, 6, 3, 3)))


def correlations(fault):
    x = torch.stack([torch.corrcoef(torch.randn(6, 40)) for _ in range(12)])
    if fault == "triangles":
        return x.triu(), r"\[0\]"
    x[7, 1, 2] += 0.002
    return x, r"\[7\]"


@pytest.mark.parametrize("fault", ["one entry", "triangles"])
def test_faulty_matrices_are_not_read_as_signals(fault):
    x, index = correlations(fault)
    for name in ("SPDNet", "PhaseSPDNet", "TSMNet", "MAtt"):
        options = {"temporal_kernel_size": 2} if name == "MAtt" else {}
        options |= {"temp_kernel_length": 3} if name == "TSMNet" else {}
        with pytest.raises(ValueError, match="symmetric matrices"):
            getattr(models, name)(6, 2, **options)(x)
    with pytest.raises(ValueError, match=index + " is not symmetric"):
        models.SPDNetAE(6, 2, (4,))(x)
    with pytest.raises(ValueError, match=index + " is not symmetric"):
        SPDClassifier(models.SPDNet, verbose=False).fit(x, np.arange(12) % 2)


def test_square_signals_with_a_common_offset_are_still_signals():
    x, model = torch.randn(12, 6, 6), models.SPDNet(6, 2)
    assert_near(model(x + 100), model(x), 1e-2)


def with_stray_channel(x, kind):
    """Signals in volts, beside a channel that carries nothing."""
    stray = torch.randn_like(x[..., :1, :])
    if kind == "trigger":
        stray = (stray > 1.5) * (torch.rand(len(x), *[1] * (x.ndim - 1)) < 0.3)
    return torch.cat([1e-6 * x, 1e-3 * stray if kind == "noise" else stray.float()], -2)


@pytest.mark.parametrize("kind", ["noise", "trigger"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SPDNet", {"cov_method": signal.oas}),
        ("SPDNetAE", {"bimap_dims": (4,)}),
        ("GraphCSPNet", {"n_freqs": 1, "n_patches": 1}),
        ("Green", {"sfreq": 20, "n_freqs_init": 2, "dropout": 0}),
    ],
)
def test_a_stray_channel_does_not_drown_the_others(name, options, kind):
    x, y = two_classes(96, *[1] * (name == "GraphCSPNet"), 4, 200)
    x, model = with_stray_channel(x, kind), getattr(models, name)(5, 2, **options)
    if name == "GraphCSPNet":
        model.fit_graph(x[:48])
    classify(model, x[:48], y[:48], steps=25, lr=0.05)
    assert accuracy(model, x[48:], y[48:]) > 0.9


@each(MODELS)
def test_logits_do_not_depend_on_how_loud_a_stray_channel_is(example):
    logits = []
    for gain in (1e2, 1e6):
        x = example.data()
        x[..., 1, :] *= gain
        model = example._replace(sample=lambda x=x: x).build()
        logits.append(model(x, *example.extra))
    assert_near(*logits, 1e-3)


def test_a_stack_does_not_erase_covariances_in_volts():
    x = 1e-12 * random_spd(4)
    with pytest.raises(ValueError, match="relative=True"):
        nn.BiMapStack((3, 2))(x)
    assert nn.BiMapStack((3, 2), relative=True)(x).abs().max() < 1e-11
