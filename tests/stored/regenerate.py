"""Store small models and estimators in today's format: ``python -m tests.stored.regenerate``.

Names after that command choose some of them. The states beside this file are those of release
0.1.0, and each format has a folder of its own.

What users have saved must open in every later version. Run this for a new name, and never to
make a failing test pass once the stored file has been part of a release.
"""

import sys
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch

import riemspd
from riemspd.optim import RiemannianAdam, RiemannianSGD
from riemspd.storage.archive import VERSION
from tests.habits_support import MODELS
from tests.storage_support import ESTIMATORS, answers, fitted, questions
from tests.stored import assemblies
from tests.stored.sessions import SESSIONS

FOLDER = Path(__file__).with_name(f"format_{VERSION}")
# With the estimators, these hold every stored class. The other sessions would only add size.
KEPT_SESSIONS = (
    "MDM-correlations",
    "Recenter-rescaled",
    "Pipeline-epochs",
    "SPDClassifier-SPDNet",
    "SPDClassifier-callbacks",
    "AutoClassifier-epochs",
    "AutoRegressor-sources",
)
OPTIMIZERS = {"adam": RiemannianAdam, "sgd": partial(RiemannianSGD, momentum=0.9)}


def step(model, optimizer, inputs):
    """The logits after one more step, in evaluation mode so that nothing random enters."""
    optimizer.zero_grad()
    model.eval()(*inputs)[:, 0].mean().backward()
    optimizer.step()
    return model(*inputs).detach()


def store_model(name):
    example = MODELS[name]
    model = example.build()
    optimizers = {key: make(model.parameters(), lr=0.01) for key, make in OPTIMIZERS.items()}
    for optimizer in optimizers.values():
        example.train(model, optimizer=optimizer)
    inputs = [example.data(9)[:2].clone(), *(values[:2] for values in example.extra)]
    stored = deepcopy(
        {
            "state": model.state_dict(),
            "optimizers": {key: optimizer.state_dict() for key, optimizer in optimizers.items()},
            "inputs": inputs,
            "logits": model.eval()(*inputs).detach(),
        }
    )
    saved = {key: stored[key] for key in ("inputs", "logits")}
    riemspd.save({"model": model, **saved}, FOLDER / f"{name}.riemspd")
    stored["later"] = {key: step(model, optimizer, inputs) for key, optimizer in optimizers.items()}
    torch.save(stored, FOLDER / f"{name}.pt")


def store_estimator(name):
    estimator, asked = fitted(name), questions(name)
    stored = {"estimator": estimator, "questions": asked}
    stored["answers"] = answers(deepcopy(estimator), *asked)
    riemspd.save(stored, FOLDER / f"{name}.riemspd")


def store_session(name):
    riemspd.save(SESSIONS[name].record(), FOLDER / f"{name}.riemspd")


def store_assemblies(name):
    riemspd.save(assemblies.record(), FOLDER / f"{name}.riemspd")


WRITERS = (
    dict.fromkeys(MODELS, store_model)
    | dict.fromkeys(ESTIMATORS, store_estimator)
    | dict.fromkeys(KEPT_SESSIONS, store_session)
    | {"assemblies": store_assemblies}
)

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or WRITERS:
        WRITERS[name](name)
