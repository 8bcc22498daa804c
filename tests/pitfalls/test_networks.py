"""Ways in which ``SPDClassifier`` once went wrong without a word, or failed unclearly."""

import pickle
import threading

import numpy as np
import pytest
import torch
from skorch.callbacks import Checkpoint, EarlyStopping, EpochScoring, Freezer, LRScheduler
from skorch.dataset import ValidSplit
from skorch.helper import predefined_split

from riemspd import models, signal
from riemspd.estimators import SPDClassifier
from riemspd.optim import RiemannianSGD
from tests.estimators_support import SMALL, problem

X, y, _ = problem()
NEW = problem(seed=1)[:2]
QUICK = {"max_epochs": 4, "verbose": False, "random_state": 0}


def fit(model=models.SPDNet, **options):
    return SPDClassifier(model, **QUICK | options).fit(X, y)


@pytest.mark.parametrize("model", [models.SPDNet, models.TSMNet])
def test_fine_tuning_at_a_small_rate_keeps_the_model(model):
    first = fit(model, max_epochs=20)
    again = fit(first.module_, max_epochs=None, lr=1e-6)
    np.testing.assert_allclose(again.predict_proba(NEW[0]), first.predict_proba(NEW[0]), atol=0.01)


def test_fine_tuning_on_a_louder_subject_keeps_the_unit():
    first = fit(max_epochs=20)
    again = SPDClassifier(first.module_, **QUICK, lr=1e-9, weight_decay=0).fit(5 * X, y)
    np.testing.assert_allclose(again.predict_proba(X), first.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("stray", ["noise", "trigger"])
@pytest.mark.parametrize(("name", "domains"), [(n, None) for n in SMALL] + [("TSMNet", [0] * 24)])
def test_a_stray_loud_channel_does_no_harm(name, domains, stray):
    def spoilt(X, seed):
        noise = np.random.default_rng(seed).standard_normal(X[:, :1].shape)
        X = np.concatenate([X, 1e-2 * noise if stray == "noise" else noise > 1.5], 1)
        return X[:, None] if "CSP" in name else X

    green = {"module__sfreq": 100, "module__kernel_width_s": 0.1} if name == "Green" else {}
    length = {"max_epochs": None} if name == "SPDNet" else {"max_epochs": 1, "lr": 1e-4}
    fitted = SPDClassifier(getattr(models, name), **QUICK | green | length)
    fitted.fit(spoilt(X, 5), y, domains=domains)
    assert fitted.score(spoilt(NEW[0], 6), NEW[1], domains=domains) > 0.9


@pytest.mark.parametrize("fault", ["one entry", "triangles"])
def test_matrices_that_are_not_symmetric_are_named(fault):
    covariances = signal.covariance(X).numpy()
    spread = np.sqrt(np.einsum("tii->ti", covariances))
    correlations = covariances / spread[:, None] / spread[..., None]
    correlations[7, 0, 1] += 0.002
    with pytest.raises(ValueError, match=rf"X\[{7 if fault == 'one entry' else 0}\] is not symm"):
        SPDClassifier(models.SPDNet, **QUICK).fit(
            correlations if fault == "one entry" else np.triu(correlations), y
        )


def test_green_does_not_guess_the_sampling_rate():
    with pytest.raises(ValueError, match="module__sfreq"):
        fit(models.Green)


def test_a_scheduler_replaces_ours():
    schedule = LRScheduler(torch.optim.lr_scheduler.StepLR, step_size=1, gamma=0.5)
    rates = fit(callbacks=[schedule], lr=0.08).history_[:, "event_lr"]
    assert rates == pytest.approx([0.08, 0.04, 0.02, 0.01])


@pytest.mark.parametrize(
    "options",
    [{"callbacks": [Freezer("bimap*")]}, {"optimizer__param_groups": [("bimaps.*", {"lr": 0})]}],
)
def test_patterns_match_the_names_of_the_module(options):
    model = models.SPDNet(4, 2, subspacedim=3)
    trained = fit(model, **options).module_
    torch.testing.assert_close(trained.bimaps.state_dict(), model.bimaps.state_dict(), msg="moved")
    assert not torch.allclose(trained.classifier.weight, model.classifier.weight)


def test_checkpoints_load_and_predict(tmp_path):
    saver = Checkpoint(monitor=None, dirname=tmp_path, f_pickle="net.pkl")
    fitted = fit(models.SPDNet(4, 2), callbacks=[saver], verbose=True)
    fresh = models.SPDNet(4, 2).eval()
    fresh.load_state_dict(torch.load(tmp_path / "params.pt"))
    assert torch.equal(fresh(X), fitted.module_(X))
    net = pickle.loads((tmp_path / "net.pkl").read_bytes())
    np.testing.assert_allclose(net.predict_proba(X), fitted.predict_proba(X), atol=1e-6)


def test_random_state_holds_under_threads():
    options = {"module__drop_prob": 0.5, "module__bimap_dims": (3,), "batch_size": 4}
    expected, found = fit(models.SPDNetAE, **options).predict_proba(X), []
    state = torch.get_rng_state()

    def work():
        found.append(fit(models.SPDNetAE, **options).predict_proba(X))

    threads = [threading.Thread(target=work) for _ in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    np.testing.assert_allclose(found, [expected] * 3, atol=1e-6)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("use_caching", [True, False])
def test_epoch_scoring(use_caching):
    scoring = EpochScoring("accuracy", False, on_train=True, use_caching=use_caching)
    assert fit(callbacks=[scoring]).history_[-1, "accuracy"] > 0.9


def test_a_callback_is_reached_by_its_name():
    stopper = ("stop", EarlyStopping("train_loss", patience=50, threshold=0.99))
    assert len(fit(callbacks=[stopper], callbacks__stop__patience=1).history_) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"train_split": None},
        {"criterion": torch.nn.NLLLoss},
        {"criterion": torch.nn.MultiMarginLoss()},
        {"optimizer": RiemannianSGD, "optimizer__momentum": 0.9},
        {"iterator_train__shuffle": False, "batch_size": 10},
    ],
)
def test_skorch_arguments_work(options):
    fitted = fit(models.SPDNet(4, 2), max_epochs=15, lr=0.1, **options)
    assert fitted.score(*NEW) > 0.9


@pytest.mark.parametrize(
    "name", ["iterator_train", "iterator_train__drop_last", "iterator_valid__batch_size", "dataset"]
)
def test_other_skorch_arguments_are_refused_by_name(name):
    with pytest.raises(TypeError, match=f"no argument '{name}'.*it takes callbacks"):
        fit(**{name: None})


def test_an_unknown_start_is_refused():
    with pytest.raises(ValueError, match='"data" or "random"'):
        fit(init="pretrained")


def test_train_split_works_or_gives_the_remedy():
    history = fit(train_split=ValidSplit(4, stratified=True)).history_
    assert history[0, "batches", -1, "valid_batch_size"] == 6
    with pytest.raises(ValueError, match="PredefinedSplit"):
        fit(train_split=predefined_split(torch.utils.data.TensorDataset(torch.tensor(X))))


def test_a_plain_optimiser_is_refused():
    with pytest.raises((ValueError, RuntimeError), match="RiemannianAdam"):
        fit(models.SPDNet(4, 2, subspacedim=3), optimizer=torch.optim.Adam)
