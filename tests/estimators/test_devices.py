"""The classical estimators on a simulated Apple GPU, whose tensors hold real values."""

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from riemspd import estimators
from riemspd.estimators import MDM, Covariances, Recenter, TangentSpace
from tests.estimators_support import problem

X, y, DOMAINS = problem(n_domains=2)
MPS, CPU = torch.device("mps"), torch.device("cpu")


def on_mps(x):
    return getattr(x, "_on_mps", False)


class SimulatedMPS(TorchFunctionMode):
    """Marks CPU tensors as on "mps", and refuses float64 there and any mixing of devices."""

    used = False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.__name__
        if func is torch.device:
            return func(*args, **kwargs)
        leaves = tree_leaves((args, kwargs))
        tensors = [x for x in leaves if torch.is_tensor(x)]
        if name == "__get__" and on_mps(args[0]):
            answers = {"device": MPS, "is_mps": True, "is_cpu": False}
            if (attribute := getattr(func.__self__, "__name__", None)) in answers:
                return answers[attribute]
        there = any(map(on_mps, tensors))
        assert not (there and name == "numpy" and not kwargs.get("force")), "numpy() on mps"
        if name not in ("to", "copy_", "__getitem__", "__setitem__"):
            assert not there or all(on_mps(x) or not x.ndim for x in tensors), f"{name} mixes"
        named = [
            torch.device(d)
            for d in leaves
            if isinstance(d, str | torch.device) and str(d) in ("mps", "cpu")
        ]
        if named or name == "cpu":
            there = named == [MPS]
        elif name in ("to", "copy_", "__getitem__", "__setitem__"):
            owner = tensors[-1 if name == "to" else 0]
            assert name == "to" or name == "copy_" or on_mps(owner) or not there, f"{name} mixes"
            there = on_mps(owner)
        args, kwargs = tree_map(lambda d: CPU if _is_mps(d) else d, (args, kwargs))
        result = func(*args, **kwargs)
        if name in ("to", "cpu") and there != on_mps(args[0]):
            result = result.clone()
        for x in filter(torch.is_tensor, tree_leaves(result)):
            assert not (there and x.dtype in (torch.float64, torch.complex128)), f"{name}: float64"
            x._on_mps, self.used = there, self.used or there
        return result


def _is_mps(value):
    return isinstance(value, str | torch.device) and str(value) == "mps"


@pytest.mark.parametrize(
    "steps",
    [
        [Covariances(), TangentSpace("LCM")],
        [Covariances("lwf"), MDM(center="median")],
        [estimators.XdawnCovariances(1), MDM()],
        [Covariances(), estimators.CSP(2)],
        [Covariances(), estimators.CSP(2, metric="AIRM", log=False)],
        [Covariances(), estimators.SPoC(2, metric="LEM")],
        [Covariances(), estimators.KMeans(n_init=1, random_state=0)],
        [Covariances(), estimators.Potato()],
        [Covariances(), Recenter(rescale=True), MDM(transductive=True)],
    ],
)
def test_results_are_those_of_the_cpu(steps):
    def run(device):
        pipeline = make_pipeline(*(clone(step).set_params(device=device) for step in steps))
        pipeline.fit(X[:40], y[:40] == "left")
        if isinstance(steps[1], Recenter):
            estimators.adapt(pipeline, X[40:43], memory=10)
        return pipeline.transform(X[40:])

    with SimulatedMPS() as device:
        found = run("mps")
    assert device.used
    np.testing.assert_allclose(found, run(None), atol=2e-3)
