"""A model's name gives that model, with its published shapes and every weight trained."""

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback

from benchmarks import protocols
from riemspd import SPD, models, signal
from riemspd.estimators import SPDClassifier

QUIET = {"verbose": False, "random_state": 0}
# At 22 channels, with two classes and nine bands.
SHAPES = {
    "SPDNet": {"bimaps.bimaps.0.weight": (22, 22), "classifier.weight": (2, 253)},
    "PhaseSPDNet": {"bimaps.bimaps.0.weight": (44, 44), "classifier.weight": (2, 990)},
    "SPDNetAE": {
        "encoder.bimaps.0.weight": (22, 16),
        "encoder.bimaps.1.weight": (16, 8),
        "decoder.0.offset": (16, 16),
        "decoder.2.offset": (22, 22),
        "classifier.weight": (2, 36),
    },
    "TSMNet": {"cov.temporal": (4, 25), "cov.spatial": (40, 22, 4), "bimap.weight": (40, 20)},
    "EEGSPDNet": {
        "cov.temporal": (22, 10, 25),
        "bimap.weight": (220, 110),
        "stages.2.weight": (110, 55),
        "stages.4.weight": (55, 27),
    },
    "MAtt": {
        "cov.temporal": (20, 22, 12),
        "attention.query.weight": (20, 18),
        "classifier.weight": (2, 2 * 171),
    },
    "Green": {
        "cov.log2_center": (10,),
        "classifier.2.weight": (8, 2530),
        "classifier.6.weight": (2, 8),
    },
    "TensorCSPNet": {
        "bimaps.bimaps.0.weight": (36, 36, 36),
        "bimaps.bimaps.1.weight": (36, 36, 22),
        "conv.weight": (16, 36 * 22 * 22),
    },
    "GraphCSPNet": {
        "bimaps.bimaps.0.weight": (48, 36, 36),
        "bimaps.bimaps.1.weight": (48, 36, 22),
        "classifier.weight": (2, 48 * 22 * 22),
    },
}


class Watch(Callback):
    """Notes the first weights, and each one's largest gradient, on the module."""

    def on_train_begin(self, net, **kwargs):
        net.module_.start = {k: p.detach().clone() for k, p in net.module_.named_parameters()}
        net.module_.gradients = dict.fromkeys(net.module_.start, 0.0)

    def on_grad_computed(self, net, **kwargs):
        gradients = net.module_.gradients
        for name, weight in net.module_.named_parameters():
            gradients[name] = max(gradients[name], float(weight.grad.abs().max()))


def fit(name, n_chans=22, n_bands=9, **options):
    X, y = np.random.default_rng(0).standard_normal((8, n_bands, n_chans, 96)), np.arange(8) % 2
    X[y == 1, :, 0] *= 2  # so plain that an uncapped start would have no loss left
    X = X if getattr(models, name).takes_bands else X[:, 0]
    rate = {"module__sfreq": 40} if name == "Green" else {}
    return SPDClassifier(name, **QUIET | rate | options).fit(X, y), X


@pytest.mark.parametrize("init", ["data", pytest.param("random", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", models.__all__)
def test_a_default_fit_trains_every_weight_of_the_published_shapes(name, init):
    fitted, _ = fit(name, init=init, callbacks=[Watch()])
    model, weights = fitted.module_, dict(fitted.module_.named_parameters())
    assert {key: weights[key].shape for key in SHAPES[name]} == SHAPES[name]
    assert fitted.n_epochs_ == len(fitted.history_) == (30 if init == "data" else 60)
    assert fitted.history_[-1, "train_loss"] < max(fitted.history_[:5, "train_loss"])
    for key, weight in weights.items():
        assert model.gradients[key] > 0, key
        assert (weight - model.start[key]).abs().max() > 1e-6, key


@pytest.mark.parametrize(
    ("name", "n_chans", "key", "shape"),
    [
        ("SPDNetAE", 8, "encoder.bimaps.1.weight", (6, 3)),
        ("SPDNetAE", 40, "encoder.bimaps.1.weight", (16, 8)),
        ("TSMNet", 40, "bimap.weight", (40, 20)),
        ("PhaseSPDNet", 3, "bimaps.bimaps.0.weight", (12, 12)),
        ("EEGSPDNet", 64, "stages.4.weight", (64, 32)),
    ],
)
def test_sizes_change_only_where_the_channels_require_it(name, n_chans, key, shape):
    model = getattr(models, name).from_data(models.Data(n_chans, 2))
    assert model.get_parameter(key).shape == shape


def test_a_callback_changes_nothing_and_the_rate_does():
    plain, watched, faster = (
        fitted.predict_proba(X)
        for options in ({}, {"callbacks": [Callback()]}, {"lr": 0.1})
        for fitted, X in [fit("SPDNet", 4, **options)]
    )
    assert np.array_equal(plain, watched) and not np.allclose(plain, faster, atol=1e-3)


def test_the_progress_bar_counts_the_epochs_behind_the_model(capsys):
    fitted, _ = fit("SPDNet", 4, verbose=True)
    assert f"{fitted.n_epochs_}/{fitted.n_epochs_}" in capsys.readouterr().err.split("\r")[-1]


def test_phase_spdnet_tells_frequencies_apart_where_spdnet_cannot():
    noise, y = np.random.default_rng(0).standard_normal((80, 2, 600)), np.arange(80) % 2
    X = signal.filter_bank(noise, 100, [(4, 6), (7, 9)]).numpy()[np.arange(80), y, :, 200:400]
    X /= X.std(-1, keepdims=True)
    plain, phase = (
        SPDClassifier(n, **QUIET).fit(X[:40], y[:40]) for n in ("SPDNet", "PhaseSPDNet")
    )
    assert phase.module_.delay.lag in (3, 4, 5)  # a quarter of the period at 5 to 8 Hz
    assert plain.score(X[40:], y[40:]) < 0.75 and phase.score(X[40:], y[40:]) == 1
    with pytest.raises(ValueError, match="needs signals"):
        phase.fit(X @ X.swapaxes(1, 2), y)


def test_the_reconstruction_weight_decides_whether_the_decoder_learns():
    def loss(weight):
        fitted, X = fit("SPDNetAE", 8, module__reconstruction_weight=weight, init="random")
        model = fitted.module_
        return model.reconstruction_loss(model.cov_frontend(X), model.autoencode(X))

    assert loss(1.0) < loss(0.0) / 2


def test_the_autoencoder_beats_the_mean_in_another_session():
    try:
        task = protocols.TASKS["bci_iv_2a"]()
    except FileNotFoundError as error:
        pytest.skip(str(error))
    training, test = next(task.splits())
    model = SPDClassifier("SPDNetAE", **QUIET).fit(task.X[training], task.y[training]).module_
    x, mean = torch.from_numpy(task.X[test]), SPD("LEM").mean(torch.from_numpy(task.X[training]))
    assert model.encode(x).shape == (288, 8, 8)
    found, baseline = (model.reconstruction_loss(x, y) for y in (model.autoencode(x), mean))
    assert found < baseline
