"""Files saved by earlier versions still load, and predict and train as they did."""

import numpy as np
import pytest
import skorch
import torch

import riemspd
from tests.habits_support import MODELS, manifolds
from tests.layers_support import assert_near
from tests.storage_support import ESTIMATORS, answers
from tests.stored import assemblies
from tests.stored.regenerate import FOLDER, OPTIMIZERS, step
from tests.stored.sessions import SESSIONS, replay


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("folder", [FOLDER.parent, FOLDER], ids=["0.1.0", FOLDER.name])
def test_a_stored_state_gives_its_logits(name, folder):
    stored = torch.load(folder / f"{name}.pt")
    example, model = MODELS[name], MODELS[name].new()
    model.load_state_dict(stored["state"])
    assert_near(model.eval()(*stored["inputs"]), stored["logits"], 1e-4)
    for key, make in OPTIMIZERS.items():
        optimizer = make(model.parameters(), lr=1)
        optimizer.load_state_dict(stored["optimizers"][key])
        assert_near(step(model, optimizer, stored["inputs"]), stored["later"][key], 1e-3)
    assert manifolds(example.train(model)) == manifolds(example.new())


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_gives_its_logits(name):
    stored = riemspd.load(FOLDER / f"{name}.riemspd")
    assert_near(stored["model"](*stored["inputs"]), stored["logits"], 1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_saved_estimator_gives_its_answers(name):
    stored = riemspd.load(FOLDER / f"{name}.riemspd")
    found = answers(stored["estimator"], *stored["questions"])
    for method, expected in stored["answers"].items():
        np.testing.assert_allclose(found[method], expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", SESSIONS)
def test_a_saved_session_goes_on(name):
    defaults = [skorch.utils.freeze_parameter, skorch.utils.to_numpy]
    stored = riemspd.load(FOLDER / f"{name}.riemspd", trusted=defaults)
    for found, expected in zip(replay(stored["estimator"], stored), stored["answers"], strict=True):
        if expected is not None:
            np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_what_users_assembled_gives_its_outputs():
    stored = riemspd.load(FOLDER / "assemblies.riemspd", trusted=assemblies.TRUSTED)
    for thing, x, expected in stored.values():
        assert_near(torch.stack(assemblies.outputs(thing, x)), torch.stack(expected), 1e-4)
