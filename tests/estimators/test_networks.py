"""The start, validation, regression, users' modules, adaptation and large data of the networks."""

import copy
import sys
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.model_selection import PredefinedSplit
from skorch.callbacks import Callback, Checkpoint, EarlyStopping, EpochScoring

from riemspd import models, nn, signal
from riemspd.estimators import SPDClassifier, SPDRegressor, patterns
from riemspd.estimators.neural import examples, loop
from tests.device_support import as_on_a_device
from tests.estimators_support import SMALL, problem

X, y, DOMAINS = problem(n_domains=4)
QUIET = {"verbose": False, "random_state": 0}
UNTRAINED = QUIET | {"max_epochs": 1, "lr": 1e-12}


def powers(n_trials=60, seed=0):
    """Signals in volts, and the logarithms of two channels' amplitudes."""
    rng = np.random.default_rng(seed)
    logs = 0.5 * rng.standard_normal((n_trials, 2))
    X = rng.standard_normal((n_trials, 4, 300))
    X[:, :2] *= np.exp(logs)[..., None]
    return 1e-5 * X, logs


class TestStart:
    @pytest.mark.parametrize("name", SMALL)
    def test_decodes_a_new_domain_before_any_step(self, name):
        x = X[:, None] if "CSP" in name else X
        green = {"module__sfreq": 100, "module__kernel_width_s": 0.1} if name == "Green" else {}
        fitted = SPDClassifier(name, **UNTRAINED | green).fit(x[:48], y[:48], domains=DOMAINS[:48])
        assert fitted.score(x[72:], y[72:], domains=DOMAINS[72:]) > 0.9

    @pytest.mark.parametrize("options", [{}, {"module__subspacedim": 2}])
    def test_noise_is_not_decoded_with_confidence(self, options):
        noise = np.random.default_rng(0).standard_normal((200, 12, 64))
        fitted = SPDClassifier("SPDNet", **QUIET | options).fit(noise[:100], np.arange(100) % 2)
        assert abs(fitted.predict_proba(noise[100:]) - 0.5).mean() < 0.1

    def test_training_learns_filters_that_the_start_lacks(self):
        rng = np.random.default_rng(0)
        labels, time = np.arange(400) % 2, np.arange(100)
        phases = 2 * np.pi * rng.random((400, 1))
        x = rng.standard_normal((400, 1, 100))
        x[:, 0] += 0.7 * np.sin(2 * np.pi * (0.23 + 0.04 * labels[:, None]) * time + phases)
        sizes = {"module__n_spatiotemp_filters": 2, "module__n_bimap_filters": 2}
        start = SPDClassifier("TSMNet", **UNTRAINED | sizes).fit(x[:200], labels[:200])
        fitted = SPDClassifier("TSMNet", **QUIET | sizes).fit(x[:200], labels[:200])
        assert fitted.score(x[200:], labels[200:]) > start.score(x[200:], labels[200:]) + 0.1

    @pytest.mark.parametrize(
        ("name", "sizes"),
        [
            ("SPDNet", {"module__subspacedim": (6, 2)}),
            ("TSMNet", {"module__n_bimap_filters": 2}),
            ("MAtt", {"module__attention_out_features": 2}),
            ("EEGSPDNet", {"module__n_filters": 2, "module__bimap_sizes": (2, 2)}),
            ("Green", {"module__sfreq": 40, "module__bi_out": 2, "module__hidden_dim": (8, 4)}),
            ("GraphCSPNet", {"module__bimap_dims": (6, 2), "module__use_mlp": True}),
        ],
    )
    def test_a_bottleneck_keeps_the_sources_that_matter(self, name, sizes):
        def turned(x):  # so that they are neither the first nor the loudest
            x = (x * np.array([1, 1, 3, 3])[:, None])[:, ::-1]
            return x[:, None] if "CSP" in name else x

        fitted, new = SPDClassifier(name, **UNTRAINED | sizes), problem(seed=1)
        assert fitted.fit(turned(X[:24]), y[:24]).score(turned(new[0]), new[1]) > 0.9

    @pytest.mark.parametrize("name", ["Green", "TensorCSPNet"])
    def test_hidden_layers_carry_a_regression(self, name):
        x, logs = powers()
        x, rate = (x[:, None], {}) if "CSP" in name else (x, {"module__sfreq": 40})
        targets = logs * [1e-3, 1e3] + [0, 1e4]
        assert SPDRegressor(name, **UNTRAINED | rate).fit(x, targets).score(x, targets) > 0.9

    def test_held_out_labels_do_not_reach_the_start(self):
        split = PredefinedSplit(np.where(np.arange(24) < 8, 0, -1))
        estimator = SPDClassifier("SPDNetAE", validation=split, class_weight=None, **UNTRAINED)
        first, second = (
            estimator.fit(X[:24], labels).predict_proba(X[:24])
            for labels in (y[:24], np.concatenate([y[1:9], y[8:24]]))
        )
        np.testing.assert_allclose(first, second, atol=1e-6)

    def test_a_random_start_learns_only_by_training(self):
        estimator, new = SPDClassifier("SPDNet", init="random", **UNTRAINED), problem(seed=1)[:2]
        answers = [
            estimator.fit(X[:24], labels).predict_proba(X[:24]) for labels in (y[:24], y[1:25])
        ]
        np.testing.assert_allclose(*answers, atol=1e-6)
        estimator = SPDClassifier("SPDNet", init="random", **QUIET).fit(X[:24], y[:24])
        assert estimator.n_epochs_ == 60 and estimator.score(*new) > 0.9

    def test_decay_holds_the_weights_near_their_start(self):
        def weights(**options):
            fitted = SPDClassifier("SPDNet", module__subspacedim=2, **options).fit(X[:24], y[:24])
            return torch.nn.utils.parameters_to_vector(fitted.module_.parameters())

        start = weights(**UNTRAINED)
        free, held = ((weights(weight_decay=d, **QUIET) - start).norm() for d in (0, 10))
        assert 0 < held < free / 2


class Spy(Callback):
    seen = {}

    def on_epoch_begin(self, net, dataset_train, dataset_valid, **kwargs):
        Spy.seen = {"train": dataset_train.rows.numpy(), "valid": dataset_valid.rows.numpy()}


class TestValidation:
    @pytest.mark.parametrize("name", ["SPDNet", "TSMNet"])
    @pytest.mark.parametrize("keyword", ["groups", "domains"])
    def test_whole_groups_are_held_out(self, name, keyword):
        estimator = SPDClassifier(name, validation=0.25, max_epochs=2, callbacks=[Spy()], **QUIET)
        estimator.fit(X, y, **{keyword: DOMAINS})
        assert len(set(DOMAINS[Spy.seen["valid"]])) == 1 and len(Spy.seen["valid"]) == 24
        assert len(Spy.seen["train"]) == 72 and np.isfinite(estimator.history_[0, "valid_loss"])

    @pytest.mark.parametrize("kind", [EarlyStopping, Checkpoint, partial(EpochScoring, "accuracy")])
    def test_trials_are_held_out_for_a_callback(self, kind, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        estimator = SPDClassifier("SPDNet", max_epochs=3, callbacks=[kind(), Spy()], **QUIET)
        assert len(estimator.fit(X[:20], y[:20]).history_[:, "valid_loss"]) == 3
        assert (len(Spy.seen["train"]), len(Spy.seen["valid"])) == (16, 4)
        with pytest.raises(ValueError, match="no trials are held out"):
            estimator.set_params(validation=None, callbacks=[EarlyStopping()]).fit(X, y)

    def test_a_splitter_counts_trials_as_x_does(self):
        split = PredefinedSplit(np.where(np.arange(96) < 10, 0, -1))
        estimator = SPDClassifier("SPDNet", validation=split, max_epochs=1, callbacks=[Spy()])
        estimator.fit(X, y, domains=np.arange(96) // 2 % 3)
        assert sorted(Spy.seen["valid"]) == list(range(10))

    def test_stops_early_at_the_best_epoch(self):
        noise = np.random.default_rng(0).standard_normal((60, 8, 30))
        estimator = SPDClassifier(models.SPDNet(8, 2), validation=0.3, max_epochs=40, **QUIET)
        estimator.set_params(callbacks__early_stopping__patience=3, lr=0.2)
        estimator.fit(noise, np.arange(60) % 2)
        assert len(estimator.history_) == estimator.n_epochs_ + 3 < 40


def test_a_trial_of_weight_zero_counts_for_nothing():
    wrong = np.concatenate([y[:24], y[25:49]])
    weights = np.repeat([2.0, 0.0], 24)
    x = np.concatenate([X[:24], X[:24]])
    found = SPDClassifier("SPDNet", max_epochs=5, **QUIET).fit(x, wrong, sample_weight=weights)
    expected = SPDClassifier("SPDNet", max_epochs=5, **QUIET).fit(X[:24], y[:24])
    np.testing.assert_allclose(found.predict_proba(x), expected.predict_proba(x), atol=1e-4)


@pytest.mark.parametrize("model", ["SPDNet", models.SPDNet(4, 2)])
def test_heavier_trials_decide(model):
    x, both = np.concatenate([X[:24], X[:24]]), np.concatenate([y[:24], y[25:49]])
    fitted = SPDClassifier(model, max_epochs=30, **QUIET)
    assert fitted.fit(x, both, sample_weight=np.repeat([1, 9], 24)).score(X[:24], y[25:49]) > 0.9


@pytest.mark.parametrize("name", ["SPDNet", "TSMNet"])
def test_transform_gives_what_the_last_layer_sees(name):
    fitted = SPDClassifier(name, **UNTRAINED).fit(X[:48], y[:48], domains=DOMAINS[:48])
    features = fitted.transform(X, domains=DOMAINS)
    logits = fitted.module_.last_layer(torch.tensor(features)).detach()
    np.testing.assert_allclose(
        logits.softmax(1), fitted.predict_proba(X, domains=DOMAINS), atol=1e-4
    )
    assert len(fitted.get_feature_names_out()) == features.shape[1]


@pytest.mark.parametrize("name", ["GraphCSPNet", "TensorCSPNet"])
def test_band_models_take_covariances(name):
    covariances = signal.covariance(np.stack([X[:24], X[:24, :, ::-1]], 1))
    assert SPDClassifier(name, **UNTRAINED).fit(covariances, y[:24]).score(covariances, y[:24]) == 1


class Custom(torch.nn.Module):
    def __init__(self, n_outputs=2):
        super().__init__()
        self.cov, self.norm = nn.CovLayer(), nn.DomainBatchNorm(4)
        self.log, self.linear = nn.LogEig(), torch.nn.Linear(10, n_outputs)

    def forward(self, x, domains=None):
        return self.linear(self.log(self.norm(self.cov(x), domains)))


class Prototypes(models.Model):
    def __init__(self, n_chans, n_outputs):
        super().__init__(n_chans, n_outputs, "auto", None, None)
        self.classifier = nn.PrototypeClassifier(n_chans, n_outputs)

    def prepare(self, x):
        return self.scale.covariances(signal.oas(x)).float()

    def head(self, z):
        return self.classifier(z)


class TestOwnModule:
    def test_a_sequential(self):
        layers = nn.Scale(), nn.CovLayer(), nn.BiMap(4, 3), nn.LogEig(), torch.nn.Linear(6, 2)
        fitted = SPDClassifier(torch.nn.Sequential(*layers), **QUIET).fit(X[:24], y[:24])
        assert fitted.score(*problem(seed=1)[:2]) > 0.9
        assert fitted.transform(X[:3]).shape == (3, 6)

    def test_a_sequential_with_a_domain_batch_norm(self):
        body = torch.nn.Sequential(nn.CovLayer(), nn.DomainBatchNorm(4))
        layers = torch.nn.Sequential(body, nn.LogEig(), torch.nn.Linear(10, 2))
        fitted = SPDClassifier(layers, max_epochs=20, **QUIET)
        fitted.fit(X[:48], y[:48], domains=DOMAINS[:48]).adapt(X[72:], domains=DOMAINS[72:])
        assert fitted.score(X[72:], y[72:], domains=DOMAINS[72:]) > 0.9

    def test_the_features_of_a_model_without_a_linear_layer(self):
        fitted = SPDClassifier(Prototypes, max_epochs=1, **QUIET).fit(X[:24], y[:24])
        features = torch.from_numpy(fitted.transform(X[:24]))
        logits = fitted.module_.classifier(features.view(24, 4, 4)).detach()
        np.testing.assert_allclose(logits.softmax(1), fitted.predict_proba(X[:24]), atol=1e-6)
        assert len(fitted.get_feature_names_out()) == 16

    @pytest.mark.parametrize("built", [False, True])
    def test_a_model_with_its_own_head(self, built):
        estimator = SPDClassifier(Prototypes(4, 2) if built else Prototypes, max_epochs=9, **QUIET)
        estimator.fit(X[:48], y[:48], domains=DOMAINS[:48])
        assert estimator.score(X[72:], y[72:], domains=DOMAINS[72:]) > 0.9

    def test_a_class_with_domains(self):
        estimator = SPDClassifier(Custom, module__n_outputs=2, max_epochs=20, **QUIET)
        estimator.fit(X[:48], y[:48], domains=DOMAINS[:48])
        together = estimator.predict_proba(X[72:], domains=DOMAINS[72:])
        estimator.adapt(X[72:], domains=DOMAINS[72:])
        alone = estimator.predict_proba(X[72:73], domains=DOMAINS[72:73])
        np.testing.assert_allclose(alone, together[:1], atol=1e-5)
        assert estimator.score(X[72:], y[72:], domains=DOMAINS[72:]) > 0.9


class TestRegressor:
    UNITS, OFFSETS = np.array([1e-6, 1e3]), np.array([0, 1e5])

    @pytest.mark.parametrize("model", ["SPDNet", "TSMNet", models.SPDNet(4, 2), Custom()])
    def test_several_outputs_in_any_unit(self, model):
        (x, logs), (new, truth) = powers(), powers(seed=1)
        fitted = SPDRegressor(model, lr=0.05, weight_decay=0.5, **QUIET).fit(
            x, logs * self.UNITS + self.OFFSETS
        )
        assert fitted.score(new, truth * self.UNITS + self.OFFSETS) > 0.8
        np.testing.assert_allclose(
            fitted.module_(torch.tensor(new)).detach() / torch.tensor(self.UNITS),
            fitted.predict(new) / self.UNITS,
            atol=1e-3,
        )

    def test_a_new_offset_that_hides_the_targets_is_refused(self):
        x, logs = powers()
        continued = SPDRegressor("SPDNet", warm_start=True, **UNTRAINED).fit(x, logs)
        with pytest.raises(ValueError, match="Subtract an offset"):
            continued.fit(x, 1e8 + logs)
        wide = SPDRegressor("SPDNet", module__dtype=torch.float64, **UNTRAINED)
        assert wide.fit(x, 1e8 + logs).score(x, 1e8 + logs) > 0.9

    def test_fine_tuning_at_a_small_rate_keeps_the_model(self):
        x, logs = powers()
        first = SPDRegressor("SPDNet", **UNTRAINED).fit(x, 50 + 10 * logs[:, 0])
        again = SPDRegressor(first.module_, **UNTRAINED).fit(x[:9], 70 + 30 * logs[:9, 0])
        assert first.predict(x).shape == (60,)
        np.testing.assert_allclose(again.predict(x), first.predict(x), atol=1e-3)


@pytest.mark.parametrize("name", ["SPDNet", "TSMNet"])
class TestAdaptation:
    def fitted(self, name, **options):
        return SPDClassifier(name, **UNTRAINED | options).fit(X[:48], y[:48], domains=DOMAINS[:48])

    def test_one_trial_a_call(self, name):
        fitted, right = self.fitted(name), []
        for trial in range(72, 96):
            fitted.adapt(X[[trial]], domains=["new"])
            right.append(fitted.predict(X[[trial]], domains=["new"])[0] == y[trial])
        assert np.mean(right[8:]) > 0.9 and fitted.domains_ == ["s0", "s1", "new"]

    def test_memory_follows_a_change(self, name):
        changed = X[:24] * np.array([1, 6, 1, 1])[:, None]
        fitted = self.fitted(name).adapt(np.tile(X[:24], (8, 1, 1)))
        for trials in np.split(np.tile(changed, (3, 1, 1)), 18):
            fitted.adapt(trials, memory=12)
        assert fitted.score(changed, y[:24]) > 0.9

    def test_a_failure_changes_nothing(self, name):
        fitted, broken = self.fitted(name), X[:8].copy()
        before = copy.deepcopy(fitted)
        broken[7, 0, 0] = np.nan
        with pytest.raises(ValueError, match="trial 7"):
            fitted.adapt(broken, domains=DOMAINS[:8])
        after, before = (e.predict_proba(X, domains=DOMAINS) for e in (fitted, before))
        assert np.array_equal(after, before)

    def test_transductive(self, name):
        fitted = SPDClassifier(name, transductive=True, **UNTRAINED).fit(X[:24], y[:24])
        assert fitted.score(X[72:], y[72:]) > 0.9

    def test_a_fine_tuned_model_forgets_the_old_domains(self, name):
        old = SPDClassifier(name, **UNTRAINED).fit(X, y, domains=DOMAINS).module_
        fitted = SPDClassifier(old, **UNTRAINED).fit(X[:24], y[:24], domains=DOMAINS[:24])
        first, second = np.split(
            fitted.predict_proba(X[[*range(24, 48)] * 2], domains=[1] * 24 + [2] * 24), 2
        )
        np.testing.assert_allclose(first, second, atol=1e-5)


def test_trials_that_are_not_kept_give_the_same_model(monkeypatch, tmp_path):
    def fit(x):
        estimator = SPDClassifier(models.TSMNet(4, 2), max_epochs=2, **QUIET)
        return estimator.fit(x, y, domains=DOMAINS).predict_proba(x, domains=DOMAINS)

    np.save(tmp_path / "x.npy", X)
    torch.manual_seed(0)
    expected = fit(X)
    monkeypatch.setattr(examples, "_KEPT", 0)
    torch.manual_seed(0)
    np.testing.assert_allclose(fit(np.load(tmp_path / "x.npy", mmap_mode="r")), expected, atol=1e-4)


def test_trials_of_unequal_length():
    trials = [trial[:, : 40 + place] for place, trial in enumerate(X[:24])]
    assert SPDClassifier("SPDNet", **UNTRAINED).fit(trials, y[:24]).score(trials, y[:24]) == 1


@pytest.mark.parametrize("name", ["SPDNet", "TSMNet"])
def test_deferred_training_is_the_same(name, monkeypatch):
    def fit():
        estimator = SPDClassifier(name, max_epochs=2, validation=0.25, **QUIET)
        return estimator.fit(X, y, domains=DOMAINS).history_

    expected = fit()
    monkeypatch.setattr(loop, "waits_for_device", lambda device: True)
    for key in ("train_loss", "valid_loss"):
        assert fit()[:, key] == pytest.approx(expected[:, key], abs=1e-3)


class CountReads(Callback):
    reads = []

    def on_batch_begin(self, net, **kwargs):
        self.block = as_on_a_device()
        self.counts = self.block.__enter__()

    def on_batch_end(self, net, **kwargs):
        self.block.__exit__(None, None, None)
        CountReads.reads.append(self.counts.reads)


@pytest.mark.parametrize(("kind", "name"), [(SPDClassifier, "TSMNet"), (SPDRegressor, "SPDNet")])
def test_a_step_on_a_device_reads_nothing_back(kind, name, monkeypatch):
    monkeypatch.setattr(loop, "waits_for_device", lambda device: True)
    monkeypatch.setattr(CountReads, "reads", [])
    estimator = kind(name, max_epochs=1, validation=0.25, batch_size=24, **QUIET)
    estimator.set_params(callbacks=[CountReads()]).fit(X, y == "left", domains=DOMAINS)
    assert CountReads.reads == [0] * 4


@pytest.mark.slow
def test_compiled_training_is_the_same():
    def losses(**options):
        return SPDClassifier("SPDNet", max_epochs=3, **QUIET | options).fit(X, y).history_

    found = losses(compile=True, compile__backend="aot_eager")[:, "train_loss"]
    assert found == pytest.approx(losses()[:, "train_loss"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_memory_map_streams_through(tmp_path):
    from benchmarks.networks import fit_memory

    assert fit_memory(7455, tmp_path) < 300


@pytest.mark.parametrize("name", ["SPDNet", "TSMNet"])
@pytest.mark.parametrize("with_domains", [False, True])
def test_a_planted_pattern_is_recovered(name, with_domains):
    sources, logs = powers(200)
    mixing = np.random.default_rng(3).standard_normal((4, 4))
    domains = np.arange(200) // 100 if with_domains else None
    fitted = SPDRegressor(name, **UNTRAINED).fit(mixing @ sources, logs[:, 0], domains=domains)
    assert abs(np.corrcoef(patterns(fitted)[0], mixing[:, 0])[0, 1]) > 0.95


def test_warm_start_continues():
    estimator = SPDClassifier("SPDNet", warm_start=True, **UNTRAINED).fit(X[:24], y[:24])
    assert estimator.fit(X[:24], y[1:25]).score(X[:24], y[:24]) == 1
