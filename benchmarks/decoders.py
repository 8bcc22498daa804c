"""The methods of the accuracy benchmark.

Each fits some of a task's trials, and returns the function that predicts the labels of others.
"""

from functools import partial

import numpy as np
import pyriemann
import spd_learn.models
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch.utils.data import TensorDataset

from benchmarks import peers
from riemspd import estimators, models
from riemspd.estimators.neural.training import train

SIGNAL_MODELS = ["SPDNet", "SPDNetAE", "PhaseSPDNet", "TSMNet", "EEGSPDNet", "Green", "MAtt"]
BAND_MODELS = ["TensorCSPNet", "GraphCSPNet"]


def _arguments(name, task):
    """What both libraries' models must be told beyond their sizes."""
    if name == "Green":
        return {"sfreq": task.sfreq, "oct_min": 3, "oct_max": 5}
    return {"order": 2, "lag": 3} if name == "PhaseSPDNet" else {}


def classical(name, recentred, task, trials, seed, budget):
    def domains(trials):
        return task.subject[trials] if recentred else None

    def matrices(trials):
        return estimators.Covariances().transform(task.X[trials])

    if name == "MDM":
        mdm = estimators.MDM().fit(matrices(trials), task.y[trials], domains=domains(trials))
        return lambda test: mdm.predict(matrices(test), domains(test))
    tangent = estimators.TangentSpace()
    vectors = tangent.fit_transform(matrices(trials), domains=domains(trials))
    linear = LogisticRegression().fit(vectors, task.y[trials])
    return lambda test: linear.predict(tangent.transform(matrices(test), domains(test)))


def classical_peer(name, recentred, task, trials, seed, budget):
    def matrices(trials):
        x = pyriemann.estimation.Covariances("oas").transform(task.X[trials].astype(np.float64))
        for subject in np.unique(task.subject[trials]) if recentred else ():
            own = task.subject[trials] == subject
            x[own] = pyriemann.preprocessing.Whitening(metric="riemann").fit_transform(x[own])
        return x

    if name == "MDM":
        steps = [pyriemann.classification.MDM()]
    else:
        steps = [pyriemann.tangentspace.TangentSpace(), LogisticRegression()]
    pipeline = make_pipeline(*steps).fit(matrices(trials), task.y[trials])
    return lambda test: pipeline.predict(matrices(test))


def network(name, with_domains, task, trials, seed, budget):
    def domains(trials):
        return task.subject[trials] if with_domains else None

    options = {f"module__{key}": value for key, value in _arguments(name, task).items()}
    classifier = estimators.SPDClassifier(
        getattr(models, name), verbose=False, random_state=seed, **budget, **options
    )
    classifier.fit(task.X[trials], task.y[trials], domains(trials))
    return lambda test: classifier.predict(task.X[test], domains(test))


class Whole(torch.nn.Module):
    """A model with nothing to prepare, in the form that ``train`` takes."""

    def __init__(self, model):
        super().__init__()
        self.head = model


def network_peer(name, task, trials, seed, budget):
    """spd_learn's model on microvolts, with SPDClassifier's batches, steps and schedule."""
    torch.manual_seed(seed)
    x, y = torch.from_numpy(task.X[trials]) * task.to_microvolts, task.y[trials]
    sizes = {"n_chans": x.shape[-2], "n_outputs": len(np.unique(task.y))}
    prepare = torch.nn.Identity()
    if name == "GraphCSPNet":
        ours = models.GraphCSPNet(**sizes, n_freqs=x.shape[1], scale=1.0).fit_graph(x)
        model = peers.GraphCSPNet(ours.graph.adjacency, ours.dims, sizes["n_outputs"])
        prepare = ours.covariances
    else:
        if name == "TensorCSPNet":
            sizes |= {"n_freqs": x.shape[1], "dims": models.TensorCSPNet(**sizes).dims}
        model = getattr(spd_learn.models, name)(**sizes, **_arguments(name, task))
    settings = estimators.SPDClassifier(None, **budget)
    train(
        Whole(model),
        TensorDataset(prepare(x), torch.from_numpy(y).long()),
        verbose=False,
        callbacks=(),
        undecayed=("*.foi", "*.fwhm", "*.shrinkage_logit"),
        criterion__weight=torch.tensor(len(y) / np.bincount(y)).float(),
        **{
            key: getattr(settings, key)
            for key in ("max_epochs", "batch_size", "lr", "weight_decay")
        },
    )

    @torch.no_grad()
    def predict(test):
        x = torch.from_numpy(task.X[test]) * task.to_microvolts
        return model.eval()(prepare(x)).argmax(1).numpy()

    return predict


def methods(task):
    """Each method that suits the task by its name, and whether it depends on the seed."""
    found = {}
    for name in ("TS+LR", "MDM") if task.X.ndim == 3 else ():
        label = f"{name}, recentred" if task.across_subjects else name
        found[f"riemspd {label}"] = partial(classical, name, task.across_subjects), False
        found[f"pyriemann {label}"] = partial(classical_peer, name, task.across_subjects), False
    for name in SIGNAL_MODELS if task.X.ndim == 3 else BAND_MODELS:
        if task.across_subjects:
            found[f"riemspd {name}, domains"] = partial(network, name, True), True
        found[f"riemspd {name}"] = partial(network, name, False), True
        if name != "SPDNetAE":
            found[f"spd_learn {name}"] = partial(network_peer, name), True
    return found
