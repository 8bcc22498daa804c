"""The estimators on a GPU, with one as torch's default device, and stored from one."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from sklearn.base import clone

import riemspd
from riemspd import estimators
from tests.decoders_support import QUICK
from tests.device_support import needs_cuda
from tests.estimators.test_laws import ADAPTIVE, DOMAINS, SUBJECTS, X, Y, answer, later
from tests.estimators_support import SMALL, problem
from tests.geometry_support import run_python

ON_A_GPU = [("cuda", None), ("cuda", "cuda"), ("cpu", "cuda")]
PLACED = [name for name, subject in SUBJECTS.items() if hasattr(subject.estimator, "device")]


def fitted_on(device, name, domains=None):
    subject = SUBJECTS[name]
    estimator = clone(subject.estimator).set_params(device=device)
    return subject._replace(estimator=estimator).fit(domains=domains)


def assert_answers_agree(found, expected):
    """The networks are float32, and torch lets their convolutions round to TF32's ten bits."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=4 * 2**-10 * np.abs(expected).max())


@pytest.mark.parametrize(
    "device, default",
    [
        *(pytest.param(*pair, marks=needs_cuda) for pair in ON_A_GPU),
        ("cpu", "meta"),  # which fails as a GPU would, and needs none
    ],
)
@pytest.mark.parametrize("name", PLACED)
def test_answers_are_those_of_the_cpu(name, device, default):
    def answers(device):
        found = [answer(name, fitted_on(device, name), x)]
        if name in ADAPTIVE:
            estimator = fitted_on(device, name, DOMAINS)
            estimator.adapt(SUBJECTS[name].prepare(x), domains=["Cy"] * len(x))
            found += [answer(name, estimator, x, domain) for domain in ("Ann", "Cy", "Di")]
        return found

    x = later(12, 1)
    expected = answers("cpu")
    with torch.device(default) if default else nullcontext():
        found = answers(device)
    for pair in zip(found, expected, strict=True):
        assert_answers_agree(*pair)


@needs_cuda
@pytest.mark.parametrize("name", SUBJECTS)
def test_trials_may_be_on_the_gpu(name):
    def on_gpu(x):
        return torch.from_numpy(x).cuda()

    subject, x = SUBJECTS[name], later(12, 1)
    assert_answers_agree(answer(name, subject.fit(wrap=on_gpu), x), answer(name, subject.fit(), x))


@needs_cuda
@pytest.mark.parametrize("model", SMALL)
def test_every_model_trains_as_on_the_cpu(model):
    X, y, _ = problem(64, n_times=128)
    X = estimators.FilterBank(100, [(5, 20), (20, 45)]).fit_transform(X) if "CSP" in model else X
    options = SMALL[model] | ({"sfreq": 100, "dropout": 0} if model == "Green" else {})
    options = {f"module__{name}": value for name, value in options.items()} | QUICK
    found, expected = (
        estimators.SPDClassifier(model, max_epochs=2, lr=1e-4, device=device, **options).fit(X, y)
        for device in ("cuda", "cpu")
    )
    assert all(weight.is_cuda for weight in found.module_.parameters())
    assert_answers_agree(found.predict_proba(X), expected.predict_proba(X))


@needs_cuda
@pytest.mark.parametrize("model", ["SPDNet", "TSMNet"])
def test_reduce_overhead_gives_the_same_losses(model):
    def losses(**options):
        options |= {f"module__{name}": value for name, value in SMALL[model].items()}
        classifier = estimators.SPDClassifier(model, max_epochs=4, batch_size=16, device="cuda")
        return classifier.set_params(**options, **QUICK).fit(X, Y).history_[:, "train_loss"]

    torch.compiler.reset()
    assert_answers_agree(losses(compile=True, compile__mode="reduce-overhead"), losses())


@needs_cuda
def test_files_load_with_a_gpu_and_without_one(tmp_path):
    x, expected = later(12, 1), {}
    for name in ("MDM", "TangentSpace", "SPDClassifier", "AutoClassifier"):
        estimator, path = fitted_on("cuda", name), tmp_path / name
        expected[name] = answer(name, estimator, x)
        riemspd.save(estimator, path)
        loaded = riemspd.load(path)
        assert loaded.device == "cuda"
        assert_answers_agree(answer(name, loaded, x), expected[name])
    code = """
import sys, pathlib, numpy, riemspd
from tests.estimators.test_laws import answer, later
for path in list(pathlib.Path(sys.argv[1]).iterdir()):
    numpy.save(path, answer(path.name, riemspd.load(path), later(12, 1)))
"""
    run_python(code, str(tmp_path), CUDA_VISIBLE_DEVICES="")
    for name in expected:
        assert_answers_agree(np.load(tmp_path / f"{name}.npy"), expected[name])
