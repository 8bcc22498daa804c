import numpy as np
import pytest
import torch

from riemspd import SPD, nn
from riemspd.models import GraphCSPNet, graph_cspnet
from tests.layers_support import F64, assert_near, assert_unchanged, perturb, snapshot


def small(**options):
    return GraphCSPNet(3, 2, n_freqs=7, n_patches=2, **F64, **options)


@pytest.fixture
def x():
    return torch.randn(6, 7, 3, 45, **F64) * torch.rand(7, 3, 1, **F64).add(0.2)


def test_default_graph_and_sizes():
    model = GraphCSPNet(device="meta")
    assert (model.graph.n_nodes, len(model.graph.edges), model.dims) == (48, 240, (22, 36, 22))
    assert model.graph.coordinates[[0, 47]].tolist() == [[0.125, 6], [0.9375, 38]]
    assert len(GraphCSPNet(epoch_duration=0.7, device="meta").graph.edges) == 240
    assert small(bimap_dims=(4, 2)).dims == small(dims=(3, 4, 2), bimap_dims=[4, 2]).dims


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": (4, 3)}, "start with n_chans=3"),
        ({"dims": (3, 4), "bimap_dims": (5,)}, "disagree"),
        ({"segments": [(0, 0, 9)]}, "graph"),
        ({"segments": [(7, 0, 9)]}, "band < 7"),
        ({"shrinkage": 2}, "shrinkage"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        small(**options)


@pytest.mark.parametrize("center", [True, False])
def test_covariances_are_in_signal_units(x, center):
    x = 1e-6 * (x + 1)
    nodes = small(center=center, shrinkage=0.2, ridge=0.1, scale=2e-6).covariances(x)
    window = x[4, 6, :, 22:33]  # the third of four windows in the last band
    window = window - window.mean(-1, keepdim=True) if center else window
    plain = window @ window.T / 11
    assert nodes.shape == (6, 16, 3, 3)
    assert_near(nodes[4, 14], 0.8 * plain + (0.2 * plain.trace() / 3 + 4e-13) * torch.eye(3, **F64))


def test_own_segments_and_graph(x):
    graph = nn.TimeFrequencyGraph([(0, 6), (1, 6), (0, 9)], time_radius=1, frequency_radius=1)
    model = small(graph=graph, segments=[(5, 0, 30), (2, 10, 45), (1, 0, 30)], shrinkage=0, ridge=0)
    assert_near(model.covariances(x)[0, 2], x[0, 1, :, :30].cov(correction=0))
    assert model.fit_graph(x)(x).shape == (6, 2)
    with pytest.raises(ValueError, match="at least 45 samples"):
        model(x[..., :40])


@pytest.mark.parametrize("chunk", [2**23, 2000])
def test_fit_graph(x, chunk, monkeypatch):
    monkeypatch.setattr(graph_cspnet, "_CHUNK", chunk)
    model = small(bandwidth=5.0, metric="LEM")
    norm_before = snapshot(model.norm)
    assert model.fit_graph(x) is model
    assert_unchanged(model.norm, norm_before)
    joined = small().graph.adjacency > 0
    weights = joined * torch.exp(-SPD("LEM").cdist(model.covariances(x).mean(0)).square() / 5)
    assert_near(model.graph.adjacency, weights / weights.sum(1, keepdim=True))
    before = snapshot(model)
    x[3, 6, 1, 0] = np.nan
    for bad, message in [(x, r"trial 3.*\(3, 6, 1\)"), (x[:0], "empty"), (x[:, :6], "7 bands")]:
        with pytest.raises(ValueError, match=message):
            model.fit_graph(bad)
    assert_unchanged(model, before)


def test_refitting_keeps_the_scale_that_training_relies_on(x):
    model = small().fit_graph(1e-6 * x).fit_graph(x)
    assert_near(model.scale.amplitude, small().fit_graph(x).scale.amplitude)
    model(x)
    before = snapshot(model.scale)
    assert_unchanged(model.fit_graph(2 * x).scale, before)


def test_forward_needs_a_fitted_graph(x):
    with pytest.raises(ValueError, match="fit_graph"):
        small()(x)
    with pytest.raises(ValueError, match="fit_graph"):
        small().forward_covariances(small().covariances(x))
    assert small(require_fitted_graph=False, use_mlp=True)(x).shape == (6, 2)


def test_folded_model_equals_the_literal_layers(x):
    x = 0.02 * x
    model = perturb(small(scale=1.0, dims=(3, 5, 4, 3)).fit_graph(x))
    first, floor = nn.GraphBiMap(model.graph, 3, 5, False, **F64), nn.ReEig(1e-4, relative=False)
    first.weight, (second, third) = model.bimaps.bimaps[0].weight, model.bimaps.bimaps[1:]
    layers = [first, floor, second, floor, third, model.norm, floor, nn.LogEig(upper=False)]
    expected = model.classifier(torch.nn.Sequential(*layers)(model.covariances(x)).flatten(1))
    assert_near(model(x), expected)


def test_forward_covariances_in_volts(x):
    model = small().fit_graph(1e-6 * x)
    assert_near(model.forward_covariances(model.covariances(1e-6 * x)), model(1e-6 * x))
