"""The methods by which a model tells a training loop what it needs."""

import pytest
import torch

from riemspd import models, signal
from riemspd.models.base import Data
from tests.habits_support import MODELS, each
from tests.layers_support import assert_near, assert_unchanged, snapshot

BANDED = [models.GraphCSPNet, models.TensorCSPNet]


@each(MODELS)
def test_features_are_what_the_last_layer_sees(example):
    model, x = example.trained().eval(), example.data()
    features = model.features(model.prepare(x), *example.extra)
    assert_near(model.last_layer(features), model(x, *example.extra), 1e-6)


@each(MODELS)
def test_statistics_do_not_depend_on_the_chunks(example):
    x, whole, chunked = example.data(), example.new(), example.new()
    whole.fit_statistics([x])
    chunked.fit_statistics(x.split(3))
    assert whole.scale.fitted
    for found, expected in zip(chunked.buffers(), whole.buffers(), strict=True):
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)
    before = snapshot(chunked)
    x[7, ..., 1, 5] = torch.nan
    with pytest.raises(ValueError, match="trial 7"):
        chunked.fit_statistics(x.split(3))
    assert_unchanged(chunked, before)


@pytest.mark.parametrize("name", models.__all__)
def test_a_model_built_from_data_takes_that_data(name):
    kind = getattr(models, name)
    data = Data(4, 3, n_bands=2 if kind.takes_bands else None, sfreq=40)
    x = torch.randn(6, *[2] * kind.takes_bands, 4, 60)
    assert kind.from_data(data).fit_statistics([x])(x).shape == (6, 3)
    with pytest.raises(ValueError, match="bands"):
        kind.from_data(data._replace(n_bands=None if kind.takes_bands else 2))
    with pytest.raises(ValueError, match="n_chans=4"):
        kind.from_data(data).check_data(data._replace(n_chans=5))
    data, x = data._replace(covariances=True), signal.covariance(x)
    if kind.takes_covariances:
        assert kind.from_data(data).fit_statistics([x])(x).shape == (6, 3)
    else:
        with pytest.raises(ValueError, match="needs signals"):
            kind.from_data(data)


@pytest.mark.parametrize("kind", BANDED)
def test_covariances_of_the_segments_give_the_logits_of_the_signals(kind):
    x = 1e-6 * torch.randn(5, 9, 3, 64)
    torch.manual_seed(1)
    raw = kind(3, 2, shrinkage=0.01).fit_statistics([x])
    nodes = raw.cov(x)
    torch.manual_seed(1)
    model = kind.from_data(Data(3, 2, nodes.shape[1], covariances=True))
    assert_near(model.fit_statistics([nodes])(nodes), raw(x), 1e-5)
    with pytest.raises(ValueError, match='input_type="cov"'):
        raw(signal.covariance(x))


def test_domains_are_refused_by_a_model_that_would_ignore_them():
    example = MODELS["SPDNet"]
    with pytest.raises(TypeError, match="TSMNet"):
        example.new()(example.data(), [0] * 8)
