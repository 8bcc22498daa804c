import copy
import pickle

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback, EarlyStopping

from riemspd import models, signal
from riemspd.estimators import BadDataWarning, SPDClassifier
from riemspd.estimators.inputs import TrialReader
from riemspd.estimators.neural.examples import Batches, Examples
from tests.estimators_support import SMALL, as_epochs, problem


def make(name="SPDNet", **options):
    small = {f"module__{key}": value for key, value in SMALL[name].items()}
    small |= {"module__sfreq": 100} if name == "Green" else {}
    defaults = {"max_epochs": 3, "verbose": False, "random_state": 0}
    return SPDClassifier(getattr(models, name), **defaults | small | options)


def same_state(first, second):
    pairs = zip(first.values(), second.values(), strict=True)
    return all(torch.equal(a, b) for a, b in pairs if torch.is_tensor(a))


def read_in_chunks(monkeypatch, size):
    chunks = TrialReader.chunks
    monkeypatch.setattr(TrialReader, "chunks", lambda trials, _=None: chunks(trials, size))


@pytest.mark.parametrize("name", SMALL)
def test_every_model_decodes_a_new_domain(name):
    X, y, domains = problem(n_domains=3)
    X = np.stack([X, X[..., ::-1]], 1) if "CSP" in name else X
    old = domains != "s2"
    fitted = make(name, max_epochs=30).fit(X[old], y[old], domains=domains[old])
    assert fitted.score(X[~old], y[~old], domains=domains[~old]) > 0.85


def test_needs_no_argument_and_shows_progress(capsys):
    X, y, _ = problem()
    fitted = SPDClassifier(models.TSMNet).fit(X, y)
    captured = capsys.readouterr()
    assert "100%" in captured.err and not captured.out
    assert fitted.classes_.tolist() == ["left", "right"]
    assert fitted.score(*problem(seed=1)[:2]) > 0.85
    np.testing.assert_allclose(fitted.predict_proba(X).sum(1), 1, rtol=1e-6)


@pytest.mark.parametrize("domains", [None, np.arange(24) // 12])
@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(np.int16),
        lambda X: (1e-15 * X).astype(np.float32),
        lambda X: torch.tensor(X, requires_grad=True),
        lambda X: X + 1e5,
        lambda X: X.tolist(),
        as_epochs,
    ],
)
def test_form_and_unit_do_not_matter(convert, domains):
    X, y, _ = problem()
    X = (1e7 * X).round()
    expected = make().fit(X, y, domains=domains).predict_proba(X, domains=domains)
    found = make().fit(convert(X), y, domains=domains).predict_proba(convert(X), domains=domains)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_infers_covariance_input():
    X, y, domains = problem(n_domains=2)
    covariances = signal.covariance(X)
    found = make().fit(covariances, y, domains=domains).predict_proba(covariances, domains=domains)
    fitted = make(module__cov_method=signal.covariance).fit(X, y, domains=domains)
    np.testing.assert_allclose(found, fitted.predict_proba(X, domains=domains), atol=1e-4)


def test_a_fitted_tsmnet_loads_into_a_plain_one():
    X, y, _ = problem()
    fitted = SPDClassifier(models.TSMNet, max_epochs=3, verbose=False).fit(X, y)
    fresh = models.TSMNet(4, 2).eval()
    fresh.load_state_dict(fitted.module_.state_dict())
    assert torch.equal(fresh(X), fitted.module_(X))


def test_epochs_give_the_sampling_rate():
    X, y, _ = problem()
    assert (
        SPDClassifier("Green", max_epochs=1).fit(as_epochs(X, sfreq=64), y).module_.cov.sfreq == 64
    )


def test_average_reference_and_flat_channel():
    X, y, domains = problem(n_chans=5, n_domains=2)
    X[:, :4] -= X[:, :4].mean(1, keepdims=True)
    X[:, 4] = 0
    assert (
        make("TSMNet", max_epochs=20).fit(X, y, domains=domains).score(X, y, domains=domains) > 0.9
    )


def test_an_artefact_does_not_own_its_domain():
    X, y, domains = problem(n_domains=2)
    fitted = make(max_epochs=30).fit(X[:24], y[:24], domains=domains[:24])
    X[24, 1] *= 1000
    assert np.mean(fitted.predict(X[24:], domains=domains[24:]) == y[24:]) > 0.85


def test_an_instance_is_copied_with_its_weights():
    X, y, _ = problem()
    model = models.SPDNet(4, 2)
    before = copy.deepcopy(model.state_dict())
    SPDClassifier(model, max_epochs=2, verbose=False).fit(X, y)
    assert same_state(before, model.state_dict())
    untrained = (
        SPDClassifier(model, max_epochs=1, lr=1e-20, weight_decay=0, verbose=False)
        .fit(X, y)
        .module_
    )
    assert torch.equal(untrained.classifier.weight, model.classifier.weight)


def test_random_state_repeats_and_leaves_the_global_generator_alone():
    X, y, _ = problem()
    state = torch.get_rng_state()
    first, again, other = (
        make(random_state=seed, batch_size=8).fit(X, y).predict_proba(X) for seed in (1, 1, 2)
    )
    assert torch.equal(state, torch.get_rng_state())
    assert np.array_equal(first, again) and not np.allclose(first, other)


def test_covariances_are_not_computed_in_each_epoch():
    X, y, _ = problem()
    seen = []

    def counting(x):
        seen.append(len(x))
        return signal.covariance(x)

    make(module__cov_method=counting, max_epochs=1).fit(X, y)
    once = sum(seen)
    make(module__cov_method=counting, max_epochs=5).fit(X, y)
    assert sum(seen) == 2 * once


def test_graph_is_that_of_the_training_trials():
    X, y, _ = problem()
    X = np.stack([X, 2 * X], 1)
    fitted = make("GraphCSPNet", module__n_patches=4, module__shrinkage=0.01).fit(X[:12], y[:12])
    fitted.predict(3 * X[12:])
    expected = models.GraphCSPNet(4, 2, n_freqs=2).fit_graph(X[:12])
    torch.testing.assert_close(fitted.module_.graph.adjacency, expected.graph.adjacency)


class TestDomains:
    X, y, domains = problem(n_domains=4)

    @pytest.fixture(scope="class")
    @classmethod
    def fitted(cls):
        return make("TSMNet").fit(cls.X[:48], cls.y[:48], domains=cls.domains[:48])

    def test_adapting_alters_nothing(self, fitted):
        before = copy.deepcopy(fitted)
        fitted.predict(self.X, domains=self.domains)
        assert same_state(before.module_.state_dict(), fitted.module_.state_dict())
        assert list(fitted.whiteners_) == ["s0", "s1"]

    def test_result_ignores_chunks_order_and_other_domains(self, fitted, monkeypatch):
        alone = [fitted.predict_proba(self.X[i : i + 24], domains=["new"] * 24) for i in (48, 72)]
        read_in_chunks(monkeypatch, 5 * self.X[0].size)
        order = np.random.default_rng(0).permutation(96)
        mixed = fitted.predict_proba(self.X[order], domains=self.domains[order])[order.argsort()]
        np.testing.assert_allclose(mixed[48:], np.concatenate(alone), atol=1e-5)

    def test_stored_statistics_are_those_of_all_training_trials(self):
        X, y, domains = problem(40, n_domains=2)  # so many need no prior
        fitted = make("TSMNet").fit(X, y, domains=domains)
        stored = fitted.predict_proba(X[40:], domains=domains[40:])
        measured = fitted.predict_proba(X[40:], domains=["new"] * 40)
        np.testing.assert_allclose(stored, measured, atol=1e-5)
        np.testing.assert_allclose(
            fitted.predict_proba(X[40:41], domains=["s1"]), stored[:1], atol=1e-5
        )

    def test_survives_pickle(self, fitted):
        restored = pickle.loads(pickle.dumps(fitted))
        assert np.array_equal(
            restored.predict_proba(self.X, domains=self.domains),
            fitted.predict_proba(self.X, domains=self.domains),
        )

    def test_no_trials_give_no_predictions(self, fitted):
        assert fitted.predict_proba(self.X[:0], domains=self.domains[:0]).shape == (0, 2)


@pytest.mark.parametrize("sizes", [(45,) * 12, (65,), (4, 5, 200), (4,) * 30])
def test_batches_cover_each_trial_once_with_enough_of_each_domain(sizes):
    domains = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    trials = torch.arange(len(domains))
    examples = Examples(None, trials, trials, domains, None, trials, inputs=lambda rows: rows)
    sampler = Batches(examples, 64, torch.Generator())
    batches = [inputs for inputs, _ in sampler]
    assert len(batches) == len(sampler)
    assert torch.equal(torch.cat([batch["z"] for batch in batches]).sort().values, trials)
    for batch in batches:
        present, counts = batch["ids"].unique(return_counts=True)
        assert (counts >= torch.tensor(sizes)[present].clamp(max=12)).all()


class Interrupt(Callback):
    def on_epoch_end(self, net, **kwargs):
        raise KeyboardInterrupt


def test_an_interrupted_fit_leaves_the_last_one():
    X, y, _ = problem()
    fitted = make().fit(X, y)
    expected = fitted.predict_proba(X)
    with pytest.raises(KeyboardInterrupt):
        fitted.set_params(callbacks=[Interrupt()]).fit(X[:, :3], np.arange(24) % 3)
    assert np.array_equal(fitted.predict_proba(X), expected)


@pytest.mark.parametrize(
    ("estimator", "convert", "message"),
    [
        (make("GraphCSPNet"), np.asarray, "FilterBank"),
        (make(), lambda X: X[:, None], "stack=True"),
        (make("TSMNet"), signal.covariance, "needs signals"),
        (make(max_epochs=0), np.asarray, "max_epochs"),
        (SPDClassifier(models.SPDNet(4, 3)), np.asarray, "n_outputs=3.* 2 outputs"),
        (SPDClassifier(models.SPDNet(4, 2), module__metric="LCM"), np.asarray, "already built"),
    ],
)
def test_unsuitable_model_is_explained(estimator, convert, message):
    X, y, _ = problem()
    with pytest.raises(ValueError, match=message):
        estimator.fit(convert(X), y)


def test_unknown_arguments_are_refused():
    with pytest.raises(TypeError, match="module__metric"):
        SPDClassifier(models.SPDNet, metric="LCM").fit(*problem()[:2])
    with pytest.raises(TypeError, match="riemspd.models"):
        SPDClassifier(len).fit(*problem()[:2])
    with pytest.raises(ValueError, match="Try TSMNet"):
        SPDClassifier("TSMnet").fit(*problem()[:2])


def test_decay_spares_wavelets_and_shrinkage():
    X, y, _ = problem()
    still = {"optimizer__eps": 1e6}  # no gradient counts
    model = make("Green", init="random", max_epochs=60, **still).fit(X, y).module_
    assert model.cov.log2_center.tolist() == pytest.approx([3, 5], abs=0.01)
    assert model.shrinkage.logit.item() == pytest.approx(-3, abs=0.01)


@pytest.mark.parametrize("name", ["MAtt", "Green"])
def test_running_statistics_are_those_of_the_final_weights(name):
    X, y, _ = problem()
    options = {"module__dropout": 0} if name == "Green" else {}
    fitted = make(name, max_epochs=10, **options).fit(X, y)
    expected = copy.deepcopy(fitted.module_).train()(X).softmax(-1).detach()
    np.testing.assert_allclose(fitted.predict_proba(X), expected, atol=0.02)


def test_a_rare_class_is_still_predicted():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((400, 6, 500)), np.where(np.arange(400) % 10, "rest", "target")
    X[y == "target", 0] *= 1.4
    fitted = make(max_epochs=None).fit(X[:200], y[:200])
    assert np.mean(fitted.predict(X[200::10]) == "target") > 0.9
    assert fitted.score(X[200:], y[200:]) > 0.9
    for options in ({"class_weight": {"rest": 0, "target": 1}}, {"criterion__weight": [0, 1]}):
        assert set(make(max_epochs=None, **options).fit(X, y).predict(X)) == {"target"}


def test_early_stopping_gives_a_fitted_model():
    X, y, _ = problem()
    stopper = EarlyStopping("train_loss", patience=2, threshold=0.9)
    fitted = make(max_epochs=20, callbacks=[stopper]).fit(X, y)
    assert len(fitted.history_) == 3 and fitted.predict(X).shape == y.shape


@pytest.mark.parametrize("name", ["MAtt", "Green", "SPDNetAE"])
def test_a_flat_trial_is_named(name, monkeypatch):
    X, y, _ = problem()
    X[13] = 0
    with pytest.warns(BadDataWarning, match=r"trial\(s\) 13,"):
        make(name).fit(X, y)
    read_in_chunks(monkeypatch, 5 * X[0].size)
    with pytest.warns(BadDataWarning, match=r"trial\(s\) 13,"):
        make(name).fit(X, y)


def test_a_model_for_another_sampling_rate_is_refused():
    X, y, _ = problem()
    with pytest.raises(ValueError, match="sfreq=100, but X is sampled at 1000 Hz"):
        SPDClassifier(models.Green(4, 2, 100)).fit(as_epochs(X, sfreq=1000), y)
