"""The models that learn from signals through a convolution, a wavelet or a delay."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from riemspd import linalg, nn
from riemspd.manifolds import FlatMetric
from riemspd.models import EEGSPDNet, Green, MAtt, PhaseSPDNet, SPDNet, TSMNet
from riemspd.nn.matrix.regularize import shrink
from riemspd.optim import RiemannianAdam
from riemspd.signal import filter_bank

SMALL = {
    TSMNet: {"temp_kernel_length": 5, "n_spatiotemp_filters": 8, "n_bimap_filters": 5},
    EEGSPDNet: {"n_filters": 4, "bimap_sizes": (2, 2), "filter_time_length": 5},
    PhaseSPDNet: {"order": 2, "lag": 2, "subspacedim": 6},
    Green: {"sfreq": 20, "n_freqs_init": 2, "kernel_width_s": 0.25, "dropout": 0, "bi_out": 5},
    MAtt: {"temporal_out_channels": 6, "temporal_kernel_size": 3, "attention_out_features": 5},
}
each_model = pytest.mark.parametrize("cls", SMALL, ids=lambda cls: cls.__name__)
LABELS = torch.arange(8) % 2


class LogChart(FlatMetric):
    def chart(self, x):
        return 2 * linalg.logm(x)

    def inverse(self, y):
        return linalg.expm(y / 2)


def build(cls, n_chans=6, **options):
    torch.manual_seed(1)
    return cls(n_chans, 2, **SMALL[cls] | options)


def train(model, x, y=LABELS, steps=5):
    optimizer, losses = RiemannianAdam(model.parameters(), lr=0.01), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.fixture
def x():
    signals = torch.randn(8, 6, 60)
    signals[LABELS == 1, 0] *= 3
    return signals


@each_model
@pytest.mark.parametrize("metric", ["AIRM", "LEM", "LCM", "PEM", "BW", LogChart()])
def test_any_metric_trains_every_weight_and_ignores_the_unit(cls, metric, x):
    expected = build(cls, metric=metric)(x)
    for unit in (1e-6, 1e-13):
        model = build(cls, metric=metric)
        assert_close(model(x * unit), expected, rtol=1e-3, atol=1e-4)
    losses = train(model, x * unit)
    assert losses[-1] < losses[0]
    assert all(weight.grad.any() for weight in model.parameters())


@each_model
def test_signals_as_users_have_them(cls, x):
    counts = (100 * x).round()
    expected = build(cls)(counts)
    for same in (counts.short(), counts.numpy().astype(np.float64) * 1e-6 + 5, counts + 1e7):
        assert_close(build(cls)(same), expected, rtol=1e-3, atol=1e-4)


@each_model
@pytest.mark.parametrize("fault", ["average reference", "flat channel", "few samples"])
def test_singular_signals_train(cls, fault):
    x = 1e-5 * torch.randn(8, 10, 60)
    if fault == "average reference":
        x -= x.mean(1, keepdim=True)
    elif fault == "flat channel":
        x[:, 2] = 1e-3
    else:
        x = x[..., :7]
    losses = train(build(cls, n_chans=10), x)
    assert losses[-1] < losses[0]


@each_model
def test_a_trained_model_treats_trials_independently(cls, x):
    model = build(cls)
    train(model, x, steps=2)
    logits = model.eval()(x)
    assert_close(model.head(torch.cat([model.prepare(x[:3]), model.prepare(x[3:])])), logits)
    assert_close(model(x[:1]), logits[:1])
    assert model(x[:0]).shape == model.train()(x[:0]).shape == build(cls)(x[:0]).shape == (0, 2)


@each_model
def test_errors_say_what_is_wrong_and_change_nothing(cls, x):
    model = build(cls)
    before = copy.deepcopy(model.state_dict())
    broken = x.clone()
    broken[3, 2, 30] = torch.nan
    for wrong, message in [
        (x[:, :5], r"\(trials, 6, samples\)"),
        (x[..., :1], "at least"),
        (broken, "trial 3"),
        (torch.eye(6).expand(8, 6, 6), "symmetric matrices"),
    ]:
        with pytest.raises(ValueError, match=message):
            model(wrong)
    assert_close(model.state_dict(), before)
    model(x)
    with pytest.raises(ValueError, match="another unit"):
        model(x * 1e-6)


@each_model
def test_a_plain_optimiser_is_an_error_that_changes_nothing(cls, x):
    model = build(cls)
    cross_entropy(model(x), LABELS).backward()
    torch.optim.Adam(model.parameters()).step()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match="riemspd.optim.RiemannianAdam"):
        model(x)
    assert_close(model.state_dict(), before)


@pytest.mark.parametrize(("size", "shrinkage"), [(5, 0), (10, 0), (5, 0.1)])
def test_tsmnet_equals_its_layers_applied_in_turn(x, size, shrinkage):
    options = {"reeig_threshold": 0.1, "shrinkage": shrinkage, "dtype": torch.float64}
    model = build(TSMNet, n_bimap_filters=size, **options)
    shrunk = shrink(model.bimap(model.cov(model.prepare(x))), shrinkage)
    normalized = model.norm(model.reeig(shrunk))
    assert_close(model(x), model.classifier(nn.LogEig()(normalized)))


def test_tsmnet_removes_the_gain_of_a_new_domain(x):
    model, seen, new = build(TSMNet), [1] * 8, [2] * 8
    with pytest.raises(ValueError, match=r"domains shaped \(8,\)"):
        model(x, [1, 2])
    assert not model.scale.fitted
    expected = model(x, seen)
    assert_close(model.eval()(5 * x, new), expected, rtol=1e-3, atol=1e-4)
    assert_close(model.adapt(5 * x, new)(5 * x[:1], new[:1]), expected[:1], rtol=1e-3, atol=1e-4)


def test_eegspdnet_equals_a_reeig_after_every_bimap(x):
    model = build(EEGSPDNet, bimap_sizes=(2, 3), scale=200.0, dtype=torch.float64)
    matrices, reeig = model.cov(model.prepare(x)), nn.ReEig(5e-4, relative=False)
    assert not torch.allclose(reeig(model.bimap(matrices)), model.bimap(matrices))
    for bimap in (layer for layer in model.modules() if isinstance(layer, nn.BiMap)):
        matrices = reeig(bimap(matrices))
    assert_close(model(x), model.classifier(nn.LogEig()(matrices)))


def test_eegspdnet_drops_out_in_training_only(x):
    model = build(EEGSPDNet, spd_drop_prob=0.3, final_layer_drop_prob=0.3)
    assert np.isfinite(train(model, x)).all() and not torch.equal(model(x), model(x))
    assert torch.equal(model.eval()(x), model(x))
    with pytest.raises(ValueError, match="bimap_sizes"):
        build(EEGSPDNet, bimap_sizes=(2, 5))


def test_phase_spdnet_is_spdnet_on_delayed_copies(x):
    model, plain = build(PhaseSPDNet), SPDNet(12, 2, 6)
    plain.load_state_dict(model.state_dict(), strict=False)
    assert torch.equal(model(x), plain(torch.cat([x[..., :-2], x[..., 2:]], 1)))
    with pytest.raises(ValueError, match='input_type="raw"'):
        build(PhaseSPDNet, input_type="cov")


@each_model
def test_default_sizes_learn_real_eeg_in_volts(cls, data_folder):
    data = np.load(data_folder / "eegmmidb" / "S007.npz")
    hands = data["y"] < 2
    x = filter_bank(data["X"][hands, :21] * data["scale"], 160, [(8, 30)])[:, 0, :, 160:640]
    y, test = torch.tensor(data["y"][hands]).long(), data["run"][hands] == 12
    model = cls(21, 2, **({"sfreq": 160, "oct_min": 3, "oct_max": 5} if cls is Green else {}))
    train(model, x[~test], y[~test], steps=20)
    assert (model.eval()(x[test]).argmax(1) == y[test]).sum() >= 11  # of 15


@pytest.mark.parametrize("metric", ["LEM", "LCM"])
def test_matt_equals_its_layers_applied_in_turn(x, metric):
    model = build(MAtt, metric=metric, n_patches=3, dtype=torch.float64)
    attended = model.attention(model.trace_norm(model.cov(model.prepare(x))))
    vectors = nn.TangentSpace(metric=metric)(nn.ReEig(1e-4, relative=False)(attended))
    assert_close(model(x), model.classifier(vectors.flatten(1)))
