import importlib
import os
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import riemspd
from riemspd import SPD, estimators, models, nn, signal
from tests.habits_support import EXAMPLES, MODELS, assert_same, each
from tests.layers_support import two_classes
from tests.storage_support import ESTIMATORS, answers, fitted, questions, reloaded, rewrite
from tests.stored.sessions import SESSIONS, replay


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stored.riemspd"


@each(EXAMPLES)
def test_a_loaded_module_predicts_and_trains_alike(example, path):
    module = example.trained()
    loaded = reloaded(module, path)
    assert repr(loaded) == repr(module)
    assert_same(example, example.train(loaded, [2]), example.train(module, [2]))


def test_no_estimator_is_missing():
    public = {name for name in estimators.__all__ if hasattr(getattr(estimators, name), "fit")}
    assert set(ESTIMATORS) - {"Pipeline"} == public


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_loaded_estimator_predicts_and_adapts_alike(name, path):
    estimator = fitted(name)
    loaded = reloaded(estimator, path)
    assert repr(loaded) == repr(estimator)
    np.testing.assert_equal(*(answers(one, *questions(name)) for one in (loaded, estimator)))


@pytest.mark.parametrize("name", SESSIONS)
def test_a_session_goes_on_after_loading(name, path):
    record = SESSIONS[name].record()
    np.testing.assert_equal(replay(reloaded(record["estimator"], path), record), record["answers"])


@pytest.mark.parametrize("name", ["MDM-adapted", "Recenter-rescaled", "TangentSpace-unnamed"])
@pytest.mark.parametrize("library", ["pickle", "skops.io"])
def test_a_classical_session_survives_other_libraries(name, library):
    record, library = SESSIONS[name].record(), importlib.import_module(library)
    stored, options = library.dumps(record["estimator"]), {}
    if hasattr(library, "get_untrusted_types"):
        options = {"trusted": library.get_untrusted_types(data=stored)}
    np.testing.assert_equal(replay(library.loads(stored, **options), record), record["answers"])


def test_changes_after_construction_are_kept(path):
    model = models.SPDNet(3, 2, cov_method=partial(signal.oas), metric=SPD("PEM", 0.3)).double()
    model.classifier = torch.nn.Linear(6, 5, dtype=torch.float64)
    model.tangent.floor = 0.7
    model.bimaps.requires_grad_(False)
    x = torch.randn(4, 3, 50)
    model(x)
    generator = torch.get_rng_state()
    loaded = reloaded(torch.compile(model.eval(), backend="eager"), path)
    assert torch.equal(torch.get_rng_state(), generator)
    assert not loaded.training and torch.equal(loaded(x), model(x))
    assert [p.requires_grad for p in loaded.parameters()] == [False, True, True]


class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.CovLayer(doubled), nn.BiMap(3, 2), nn.LogEig(), torch.nn.Linear(3, 2)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, x):
        return self.layers(x)


def doubled(x):
    return 2 * signal.covariance(x)


def test_your_own_code_loads_once_trusted(path):
    model, x = Own(), torch.randn(4, 3, 50)
    with pytest.raises(ValueError, match=r"trusted=\[Own\]"):
        reloaded(model, path)
    assert torch.equal(riemspd.load(path, trusted=[Own, doubled])(x), model(x))


@pytest.mark.parametrize(
    "last",
    [
        LogisticRegression(),
        SGDClassifier(random_state=0),
        LinearDiscriminantAnalysis(),
        GridSearchCV(SVC(), {"C": [1, 2]}, cv=2),
    ],
    ids=lambda last: type(last).__name__,
)
def test_pipelines(last, path):
    x, y = two_classes(16, 3, 50)
    x, y = x.numpy(), np.array(["left", "right"], dtype=object)[y]
    steps = estimators.Covariances(), estimators.TangentSpace("LCM"), StandardScaler(), last
    pipeline = make_pipeline(*steps).fit(x, y)
    loaded = reloaded(pipeline, path)
    assert repr(loaded) == repr(pipeline)
    assert np.array_equal(loaded.decision_function(x), pipeline.decision_function(x))
    assert np.array_equal(loaded.fit(x, y).predict(x), pipeline.predict(x))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    riemspd.save(nn.BiMap(3, 2), path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="cov_method holds .*lambda"):
        riemspd.save(models.SPDNet(3, 2, cov_method=lambda x: x), path)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        riemspd.save(nn.BiMap(4, 2), path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_damage_is_an_error_or_changes_nothing(path):
    layer = nn.BiMap(3, 2)
    riemspd.save(layer, path)
    whole, refused = path.read_bytes(), 0
    flipped = [whole[:i] + bytes([whole[i] ^ 16]) + whole[i + 1 :] for i in range(0, len(whole), 7)]
    for content in [b"", whole[:-30], *flipped]:
        path.write_bytes(content)
        try:
            assert torch.equal(riemspd.load(path).weight, layer.weight)
        except ValueError as error:
            refused += "damaged" in str(error)
    assert refused > len(flipped) / 2


def test_other_and_later_files_say_what_to_do(path):
    torch.save(MODELS["SPDNet"].new().state_dict(), path)
    with pytest.raises(ValueError, match="torch.load"):
        riemspd.load(path)
    riemspd.save(nn.BiMap(3, 2), path)
    rewrite(path, {"version": 99})
    with pytest.raises(ValueError, match="Upgrade riemspd"):
        riemspd.load(path)


@pytest.mark.parametrize(
    "name", ["builtins:open", "riemspd.storage.archive:Path", "riemspd.storage:save", "numpy:load"]
)
def test_a_file_cannot_name_other_code(name, path):
    riemspd.save([], path)
    rewrite(path, {"object": {"kind": "named", "name": name}})
    with pytest.raises(ValueError, match="does not load by itself"):
        riemspd.load(path)
