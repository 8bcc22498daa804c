"""What a file holds, and the unusual things that users put into one."""

import datetime
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from skorch import callbacks
from torch.utils.hooks import RemovableHandle

import riemspd
from riemspd import estimators, models
from riemspd.storage.schemas import PARTS
from tests.habits_support import EXAMPLES, each
from tests.storage_support import (
    ESTIMATORS,
    QUICK,
    TRIALS,
    fitted,
    members,
    questions,
    reloaded,
    rewrite,
    trials,
)
from tests.stored import assemblies
from tests.stored.sessions import SESSIONS

SOURCE = Path(riemspd.__file__).parent
Y = np.arange(TRIALS) % 2


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stored.riemspd"


@pytest.fixture(scope="module")
def private_classes():
    """Every class in the source that the reference does not list."""
    defined = r"^class (\w+)"
    found = {n for f in SOURCE.rglob("*.py") for n in re.findall(defined, f.read_text(), re.M)}
    reference = (Path(__file__).parents[1] / "docs" / "api.md").read_text()
    return found - set(re.findall(r"^   (\w+)$", reference, re.M))


def nodes(node):
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for part in node.values() if isinstance(node, dict) else node:
            yield from nodes(part)


def assert_public(thing, path, private_classes):
    riemspd.save(thing, path)
    content = members(path)
    text = content.pop("riemspd.json").decode()
    assert not [name for name in content if re.fullmatch(r"\d+\.npy", name)]
    for module, name in re.findall(r'"(riemspd[\w.]*):(\w+)"', text):
        assert name not in private_classes
        assert module.count(".") <= 1 or module == "riemspd.estimators.views"
    for node in nodes(json.loads(text)):
        if node.get("kind") in ("object", "module"):
            assert node["schema"] >= 1 and isinstance(node["arguments"], dict)
            assert node["type"] not in private_classes
        if node.get("kind") == "reduced":
            assert not (node["name"] in PARTS and node["arguments"]), "fields by position"
            assert not node["name"].startswith("riemspd")


@each(EXAMPLES)
def test_a_module_is_stored_by_public_names(example, path, private_classes):
    assert_public(example.trained(), path, private_classes)


@pytest.mark.parametrize("name", [*ESTIMATORS, *SESSIONS])
def test_an_estimator_is_stored_by_public_names(name, path, private_classes):
    estimator = fitted(name) if name in ESTIMATORS else SESSIONS[name].fitted()
    assert_public(estimator, path, private_classes)


def test_what_users_assemble_is_stored_by_public_names(path, private_classes):
    assert_public(assemblies.record(), path, private_classes)


def test_a_private_class_without_a_stored_name_is_refused(path):
    with pytest.raises(TypeError, match="metric holds StiefelMetric, a private part"):
        riemspd.save({"metric": riemspd.Stiefel().metric}, path)


def test_arrays_are_named_by_the_way_to_them(path):
    clashing = {"a b": np.zeros(2), "a/b": np.ones(2)}
    loaded = reloaded({"net": models.SPDNet(3, 2), "mdm": fitted("MDM"), **clashing}, path)
    assert {"net.classifier.weight.npy", "mdm.covmeans_.npy"} <= set(members(path))
    np.testing.assert_equal({key: loaded[key] for key in clashing}, clashing)


def test_a_later_schema_says_to_upgrade(path):
    riemspd.save(riemspd.SPD(), path)
    node = json.loads(members(path)["riemspd.json"])["object"]
    rewrite(path, {"object": node | {"schema": 99}})
    with pytest.raises(ValueError, match="Upgrade riemspd"):
        riemspd.load(path)


LABELS = {
    "date": [datetime.date(2024, 2, day) for day in (28, 29)],
    "datetime": [datetime.datetime(2024, 2, 28, 9, 30, 0, micro) for micro in (1, 2)],
    "zoned": [datetime.datetime(2024, 2, 28, hour, tzinfo=datetime.UTC) for hour in (9, 15)],
    "time": [datetime.time(9), datetime.time(15, 30)],
    "timedelta": [datetime.timedelta(0), datetime.timedelta(-3, 5, 7)],
    "bytes": [b"Ann", b"\xff\x00b"],
    "M8[D]": np.array(["2024-02-28", "2024-02-29"], "M8[D]"),
    "M8[ns]": np.array(["2024-02-28", "2024-02-29"], "M8[ns]"),
    "m8[h]": np.array([1, 25], "m8[h]"),
    "S": np.array([b"Ann", b"Bob"]),
    "Timestamp": list(pd.date_range("2024-02-28", periods=2, tz="Europe/Paris")),
    "Timedelta": list(pd.to_timedelta([1, 25], "h")),
}


@pytest.mark.parametrize("name", ["MDM", "SPDClassifier", "AutoClassifier"])
@pytest.mark.parametrize("kind", LABELS)
def test_dates_and_bytes_as_domains(kind, name, path):
    make, data, _ = ESTIMATORS[name]
    domains = np.repeat(LABELS[kind], TRIALS // 2)
    estimator = make().fit(data(), Y, domains=domains)
    loaded = reloaded(estimator, path)
    assert loaded.domains_ == estimator.domains_
    # Two trials are too few for a new domain, so both labels must be recognised.
    found = (
        one.predict_proba(data(1)[:2], domains=domains[[0, -1]]) for one in (loaded, estimator)
    )
    np.testing.assert_equal(*found)


def test_a_list_that_contains_itself_is_refused(path):
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match="contains itself"):
        riemspd.save(endless, path)


PLACES = ["", "classifier", "bimaps", "scale"]


@pytest.mark.parametrize("place", PLACES)
def test_attributes_of_modules_are_kept(place, path):
    model = models.SPDNet(3, 2)
    notes = {"names": ["C3"], "rates": {"a": 1.5}, "mask": np.arange(3), "_own": (torch.ones(2),)}
    vars(model.get_submodule(place)).update(notes)
    layer = reloaded(model, path).get_submodule(place)
    assert {name: repr(getattr(layer, name)) for name in notes} == {
        name: repr(note) for name, note in notes.items()
    }


@pytest.mark.parametrize("place", PLACES)
def test_added_tensors_are_kept(place, path):
    model = models.SPDNet(3, 2)
    layer = model.get_submodule(place)
    layer.extra = torch.nn.Parameter(torch.randn(2))
    layer.register_buffer("lasting", torch.randn(2))
    layer.register_buffer("passing", torch.randn(2), persistent=False)
    loaded = reloaded(model, path)
    for tensors in ("named_parameters", "named_buffers", "state_dict"):
        torch.testing.assert_close(*(dict(getattr(one, tensors)()) for one in (loaded, model)))


def test_changed_and_removed_parts_stay_so(path):
    model = models.SPDNet(3, 2)
    model.hermitian, model.watched = "changed", [model.classifier]
    del model.scale
    loaded = reloaded(model, path)
    assert loaded.hermitian == "changed" and not hasattr(loaded, "scale")
    assert loaded.watched[0] is loaded.classifier


def halve_output(module, inputs, output):
    return output / 2


def halve_input(module, inputs):
    return inputs[0] / 2


@pytest.mark.parametrize("place", ["", "classifier", "bimaps"])
def test_hooks_are_kept_or_refused(place, path, monkeypatch):
    model, x = models.SPDNet(3, 2).eval(), torch.randn(4, 3, 50)
    layer = model.get_submodule(place)
    monkeypatch.setattr(RemovableHandle, "next_id", 0)
    layer.register_forward_hook(halve_output)
    layer.register_forward_pre_hook(halve_input)
    riemspd.save(model, path)
    RemovableHandle.next_id = 0  # as in a new process
    loaded = riemspd.load(path, trusted=[halve_output, halve_input])
    loaded.get_submodule(place).register_forward_hook(print).remove()
    assert torch.equal(loaded(x), model(x))
    layer.register_forward_hook(lambda *_: None)
    with pytest.raises(TypeError, match="forward_hooks.* holds .*lambda"):
        riemspd.save(model, path)


@pytest.mark.parametrize("device", ["cuda:99", torch.device("cuda", 99), "cuda"], ids=repr)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_absent_device_gives_way_to_the_cpu(name, device, path):
    if device == "cuda" and torch.cuda.is_available():
        pytest.skip("this machine has the device")
    estimator, (x, further) = fitted(name), questions(name)
    method = "predict" if hasattr(estimator, "predict") else "transform"
    domains = {} if further is None else {"domains": ["Ann"] * len(x)}
    expected = getattr(estimator, method)(x, **domains)
    estimator.set_params(**{key: device for key in estimator.get_params() if key[-6:] == "device"})
    np.testing.assert_equal(getattr(reloaded(estimator, path), method)(x, **domains), expected)


def test_a_network_with_callbacks_needs_no_trust(path, tmp_path):
    given = [
        callbacks.Freezer("classifier.bias"),
        callbacks.Checkpoint(dirname=tmp_path),
        callbacks.EpochScoring("accuracy"),
    ]
    network = estimators.SPDClassifier("SPDNet", validation=0.25, callbacks=given, **QUICK)
    loaded = reloaded(network.fit(trials(), Y), path)
    for one in (loaded, loaded.fit(trials(), Y)):
        np.testing.assert_equal(one.predict_proba(trials(1)), network.predict_proba(trials(1)))


@pytest.mark.parametrize(
    "callback",
    [
        callbacks.BatchScoring("accuracy"),
        callbacks.Initializer("*.weight", torch.nn.init.xavier_uniform_),
        callbacks.LRScheduler(torch.optim.lr_scheduler.StepLR, step_size=2),
        callbacks.ParamMapper("*.bias"),
        callbacks.PrintLog(),
        callbacks.TrainEndCheckpoint(),
        callbacks.Unfreezer("*.bias", at=2),
    ],
    ids=lambda callback: type(callback).__name__,
)
def test_other_callbacks_need_no_trust(callback, path):
    loaded = reloaded(callback, path)
    assert type(loaded) is type(callback) and vars(loaded) == vars(callback)


@pytest.mark.parametrize("shape", [(10**12,), (10**6, 10**6), (3,)])
def test_an_array_larger_than_its_file_is_damage(shape, path):
    riemspd.save(np.zeros(2), path)
    content, header = members(path), io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in content.items():
            archive.writestr(name, header.getvalue() + bytes(16) if ".npy" in name else data)
    with pytest.raises(ValueError, match="damaged"):
        riemspd.load(path)
