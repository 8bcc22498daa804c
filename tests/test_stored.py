"""Files saved by earlier versions still load, and predict and train as they did."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import riemspd
from riemspd.estimators import BadDataWarning
from riemspd.storage.schemas import PARTS
from tests.habits_support import MODELS, manifolds
from tests.layers_support import assert_near
from tests.storage_support import members, reloaded
from tests.stored.answers import compared, load, todays
from tests.stored.regenerate import FOLDER, OPTIMIZERS, WRITERS, step
from tests.stored.sessions import SESSIONS

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.filterwarnings("error::riemspd.estimators.BadDataWarning"),
]

STORED = FOLDER.parent
FORMATS = sorted(STORED.glob("format_*"))
FILES = sorted(STORED.glob("format_*/*.riemspd"))
# Its "defaults" rely on those of release 0.2.0 for signal.correlation and for Green's sfreq.
FORMAT_1 = STORED / "format_1"

# Networks now forget as the other estimators do, and the features of a small training domain
# borrow from the other domains once it is adapted. So further adaptation differs in these.
ADAPTS_ANEW = {
    FORMAT_1 / "SPDClassifier-SPDNet.riemspd": ("adapted brief", "adapted long", "adapted Ann"),
    FORMAT_1 / "SPDClassifier-TSMNet.riemspd": ("adapted brief", "adapted long"),
}


def short(path):
    return f"{path.parent.name}-{path.stem}"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("folder", [STORED, *FORMATS], ids=["0.1.0", *(f.name for f in FORMATS)])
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


@pytest.mark.parametrize("path", FILES, ids=short)
def test_a_saved_file_gives_its_answers(path):
    pairs = compared(load(path))
    assert pairs
    for question, (found, expected) in pairs.items():
        if not question.startswith(ADAPTS_ANEW.get(path, ())):
            found, expected = np.asarray(found), np.asarray(expected)
            atol = 1e-4 * np.abs(expected).max()
            np.testing.assert_allclose(found, expected, atol=atol, err_msg=question)


def test_todays_format_has_a_file_of_everything():
    assert {path.stem for path in FOLDER.glob("*.riemspd")} == set(WRITERS)
    documents = b"".join(members(path)["riemspd.json"] for path in FOLDER.glob("*.riemspd"))
    names = set(re.findall(r'"(?:type|name)": "([^"]+)"', documents.decode()))
    assert set(PARTS) <= names


def test_each_view_has_weight_in_a_file_of_format_1():
    reports = [load(path)["estimator"].report_ for path in FORMAT_1.glob("Auto*.riemspd")]
    shares = [
        (re.sub(r"^[\d.–]+ .*", "a band", name), view.share)
        for report in reports
        for name, view in report.views.items()
    ]
    assert {name for name, share in shares if share > 0.01} == {name for name, _ in shares}


@pytest.mark.parametrize("name", SESSIONS)
def test_a_converted_estimator_can_be_saved_again(name, tmp_path):
    stored = load(FORMAT_1 / f"{name}.riemspd")
    np.testing.assert_equal(compared(reloaded(stored, tmp_path / name)), compared(stored))


DECODERS = [
    "CSP-bands",
    "MDM-adapted",
    "MDM-mixed-units",
    "TangentSpace-mixed-units",
    "SPDClassifier-SPDNet",
    "SPDClassifier-callbacks",
    "AutoClassifier-adapted",
    "AutoClassifier-views",
]


def first_call(name):
    stored = load(FORMAT_1 / f"{name}.riemspd")
    method, x, keywords = stored["calls"][0]
    return lambda x: getattr(stored["estimator"], method)(x, **keywords), x


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_converted_estimator_refuses_another_unit(name, unit):
    call, x = first_call(name)
    with pytest.raises(ValueError, match="another unit"):
        call(unit * x)


@pytest.mark.parametrize("name", DECODERS)
def test_a_converted_estimator_fills_in_a_dead_channel(name):
    call, x = first_call(name)
    spoilt = x.copy()
    spoilt[0, ..., 1, :] = 0
    if x.shape[-1] == x.shape[-2]:
        spoilt[0, ..., 1] = 0
    with pytest.warns(BadDataWarning, match=r"Channel\(s\) 1 .* trial\(s\) 0,"):
        found = call(spoilt)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[1:], call(x)[1:], rtol=1e-6)


# These define the methods: the fewest trials that have a mean, and batch norm's epsilon.
DEFINITIONS = {"MIN_TRIALS", "EPSILON"}


def retuned(source, renamed):
    """Every constant of a module or a class made larger, and these classes called otherwise."""
    tree = ast.parse(source)
    bodies = [tree.body, *(node.body for node in tree.body if isinstance(node, ast.ClassDef))]
    for statement in (statement for body in bodies for statement in body):
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            continue
        nodes = list(ast.walk(statement))
        if not DEFINITIONS & {node.id for node in nodes if isinstance(node, ast.Name)}:
            for node in nodes:
                if isinstance(node, ast.Constant) and type(node.value) in (int, float):
                    node.value += 2 if isinstance(node.value, int) else 0.2 * node.value
    return re.sub(renamed, r"\1Renamed", ast.unparse(tree))


@pytest.mark.slow
def test_answers_outlive_new_constants_and_new_class_names(tmp_path):
    classes = [path.partition(":")[2] for path in PARTS.values() if ".manifolds." not in path]
    renamed = rf"\b({'|'.join(classes)})\b"
    source, copy = Path(riemspd.__file__).parent, tmp_path / "riemspd"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("backends", "__pycache__"))
    (copy / "backends").symlink_to(source / "backends")  # whose compiled kernels are cached
    for path in copy.rglob("*.py"):
        folder = path.relative_to(copy).parts[0]
        if folder in ("estimators", "stats"):
            path.write_text(retuned(path.read_text("utf-8"), renamed), "utf-8")
        elif folder in ("nn", "models", "manifolds", "plot") or path.name == "schemas.py":
            path.write_text(re.sub(renamed, r"\1Renamed", path.read_text("utf-8")), "utf-8")

    command = [sys.executable, "-m", "tests.stored.answers", "answers.npz", *FILES]
    paths = os.pathsep.join([str(tmp_path), str(STORED.parents[1])])
    run = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, capture_output=True
    )
    assert run.returncode == 0, run.stderr.decode()
    assert str(copy) in run.stdout.decode()
    with np.load(tmp_path / "answers.npz") as found:
        for question, expected in todays(FILES).items():
            atol = 1e-6 * np.abs(expected).max()
            np.testing.assert_allclose(found[question], expected, atol=atol, err_msg=question)
