"""The methods of the accuracy benchmark.

Each takes a task and a seed, and returns the ``decode`` function that ``Task.scores`` takes.
"""

import itertools
import math
from functools import cache, partial

import numpy as np
import spd_learn.models
import torch
from pyriemann.estimation import Covariances, TimeDelayCovariances, XdawnCovariances
from pyriemann.tangentspace import TangentSpace
from scipy.linalg import fractional_matrix_power
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import FunctionTransformer, scale
from sklearn.svm import SVC
from skorch import NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import LRScheduler

from benchmarks.peer_models import SPDLearnModel
from benchmarks.protocols import FLICKER_BANDS, SCORES
from riemspd import estimators, models

PENALTIES = (1e3, 1e2, 1e1, 1, 1e-1, 1e-2)


def tangent_vectors(task, X, covariances, training, test):
    """pyRiemann's tangent vectors of both sets of trials, at each domain's mean where given."""
    covariances.fit(X[training].astype(np.float64), task.y[training])
    matrices = [covariances.transform(X[trials].astype(np.float64)) for trials in (training, test)]
    if task.domains is None:
        tangent = TangentSpace().fit(matrices[0])
        return [tangent.transform(part) for part in matrices]
    result = []
    for part, domains in zip(matrices, (task.domains[training], task.domains[test]), strict=True):
        n = part.shape[-1]
        result.append(np.empty((len(part), n * (n + 1) // 2)))
        for members in (domains == domain for domain in np.unique(domains)):
            result[-1][members] = TangentSpace().fit_transform(part[members])
    return result


def searched(task, front_ends, heads):
    """The front end and head that score best on three inner folds, fitted on all training trials.

    A front end is a pair of signals and a covariance estimator.
    """

    def decode(training, test):
        @cache
        def everything(index):
            return tangent_vectors(task, *front_ends[index], training, test)

        def inner_scores(index, fitted, validated):
            if task.domains is None:
                parts = tangent_vectors(
                    task, *front_ends[index], *training_parts(fitted, validated)
                )
            else:  # a domain's vectors depend on no other domain's
                parts = [everything(index)[0][part] for part in (fitted, validated)]
            y, truth = (task.y[part] for part in training_parts(fitted, validated))
            outputs = (task.outputs(head.fit(parts[0], y), parts[1]) for head in heads)
            return [SCORES[task.metric](truth, output) for output in outputs]

        def training_parts(*positions):
            return [training[part] for part in positions]

        table = np.zeros((len(front_ends), len(heads)))
        for fold in task.inner_folds(training) if table.size > 1 else ():
            table += [inner_scores(index, *fold) for index in range(len(front_ends))]
        front_end, head = np.unravel_index(table.argmax(), table.shape)
        fitted, tested = everything(front_end)
        return task.outputs(heads[head].fit(fitted, task.y[training]), tested)

    return decode


def _linear(task, penalties):
    if task.metric == "R²":
        return [Ridge(penalty) for penalty in penalties]
    return [LogisticRegression(C=1 / penalty, max_iter=300) for penalty in penalties]


def expert(penalties, task, seed):
    """OAS covariances (xDAWN's for P300), the tangent space, and logistic or ridge regression."""
    p300 = task.kind == "p300"
    covariances = XdawnCovariances(4, estimator="oas") if p300 else Covariances("oas")
    if task.kind == "covariances":
        covariances = FunctionTransformer()
    return searched(task, [(task.for_experts(), covariances)], _linear(task, penalties))


def augmented(task, seed):
    """pyRiemann's time-delay covariances, with their delays and the penalty tuned."""
    delays = [[lag, 2 * lag] for lag in (1, 4)] if task.X.shape[1] < 32 else [[1], [4]]
    front_ends = [(task.X, TimeDelayCovariances(d, estimator="oas")) for d in delays]
    return searched(task, front_ends, _linear(task, PENALTIES))


def moabb_leader(task, seed):
    """MOABB's ACM+TS+SVM (Carrara and Papadopoulo 2023), on part of its grid of orders and lags."""
    from moabb.pipelines.features import AugmentedDataset

    embeddings = [(1, 1), *itertools.product((2, 4, 8), (2, 6))]
    front_ends = [
        (AugmentedDataset(order, lag).transform(task.X), Covariances("cov"))
        for order, lag in embeddings
        if order * task.X.shape[1] <= 128
    ]
    heads = [SVC(C=c, kernel=k) for c, k in itertools.product((0.5, 1, 1.5), ("rbf", "linear"))]
    return searched(task, front_ends, heads)


def eegnet(task, seed):
    """braindecode's EEGNet (Lawhern et al. 2018), for 30 epochs or 400 steps, whichever is longer.

    Signals are decimated to about 2.5 times the band's upper edge, and each domain is whitened.
    """
    from braindecode.models import EEGNet

    step = int(task.sfreq / (2.5 * task.band[1])) if task.band else 1
    X = task.X[..., ::step] / task.X.std()
    for members in (task.domains == d for d in np.unique(task.domains) if d is not None):
        mean = Covariances("oas").transform(X[members].astype(np.float64)).mean(0)
        X[members] = fractional_matrix_power(mean, -0.5) @ X[members]
    regression = task.metric == "R²"

    def decode(training, test):
        torch.manual_seed(seed)
        y, n_epochs = task.y[training], max(30, 400 // math.ceil(len(training) / 32))
        model = EEGNet(
            n_chans=X.shape[1],
            n_outputs=1 if regression else y.max() + 1,
            n_times=X.shape[2],
            kernel_length=min(int(task.sfreq / step / 2), 64),
            batch_norm_momentum=0.1,
        )
        net = (NeuralNetRegressor if regression else NeuralNetClassifier)(
            model,
            criterion=torch.nn.MSELoss if regression else torch.nn.CrossEntropyLoss,
            optimizer=torch.optim.AdamW,
            lr=5e-3,
            max_epochs=n_epochs,
            batch_size=32,
            iterator_train__shuffle=True,
            train_split=None,
            callbacks=[LRScheduler("CosineAnnealingLR", T_max=n_epochs)],
            verbose=0,
        )
        if regression:
            net.fit(X[training], scale(y[:, None]).astype(np.float32))
            return net.predict(X[test])[:, 0] * y.std() + y.mean()
        return task.outputs(net.fit(X[training], y), X[test])

    return decode


def _ours(task, X, estimator, fit_takes):
    def decode(training, test):
        estimator.fit(X[training], task.y[training], **task.metadata(training, fit_takes))
        return task.outputs(estimator, X[test], **task.metadata(test, ["domains"]))

    return decode


def automatic(task, seed):
    """One call, told only the sampling rate and the band."""
    kind = estimators.AutoRegressor if task.metric == "R²" else estimators.AutoClassifier
    return _ours(task, task.X, kind(task.sfreq, task.band, False, seed), ["domains", "groups"])


NETWORKS = ["SPDNet", "PhaseSPDNet", "SPDNetAE", "TSMNet", "EEGSPDNet", "MAtt", "Green"]
BAND_NETWORKS = ["TensorCSPNet", "GraphCSPNet"]


def network(name, task, seed, model=None, **options):
    """One of our networks on its defaults. For SSVEP it is told the frequencies, as the peer is.

    For motor imagery, a network that takes bands gets the task's own, cut into parts of 4 Hz.
    """
    kind = estimators.SPDRegressor if task.metric == "R²" else estimators.SPDClassifier
    rate = {"module__sfreq": task.sfreq} if name == "Green" else {}
    if name not in BAND_NETWORKS:
        X = task.for_experts()
    elif task.kind == "covariances":
        X = task.X[:, None]
    elif task.kind == "ssvep":
        X = task.in_bands(FLICKER_BANDS)
    else:
        X = task.in_bands([(low, low + 4) for low in range(*task.band, 4)])
    estimator = kind(model or name, verbose=False, random_state=seed, **rate | options)
    return _ours(task, X, estimator, ["domains", "groups"])


def peer_network(name, task, seed):
    """spd_learn's model of that name, trained as ours is from a random start."""
    # Our BiMaps do not decay either. spd_learn's are reparametrised, and decay would break them.
    spared = [("*parametrizations*", {"weight_decay": 0}), ("*bimap*", {"weight_decay": 0})]
    options = {"init": "random", "module__name": name, "optimizer__param_groups": spared}
    return network(name, task, seed, SPDLearnModel, **options)


def methods(task):
    """The methods that suit the task, by name."""
    found = {
        "pyRiemann, default": partial(expert, [1]),
        "pyRiemann, tuned": partial(expert, PENALTIES),
    }
    names = NETWORKS + BAND_NETWORKS
    if task.kind == "covariances":
        names = [name for name in names if getattr(models, name).takes_covariances]
    else:
        others = {"pyRiemann, augmented": augmented, "braindecode EEGNet": eegnet}
        found = {"riemspd Auto": automatic} | found | others
    if task.kind == "imagery":
        found["MOABB ACM+TS+SVM"] = moabb_leader
    for name in ["SPDNet", "TSMNet"] if task.kind in ("p300", "emg") else names:
        found[f"riemspd {name}"] = partial(network, name)
        found[f"riemspd {name}, random"] = partial(network, name, init="random")
        if hasattr(spd_learn.models, name) and (task.kind != "covariances" or name == "SPDNet"):
            found[f"spd_learn {name}"] = partial(peer_network, name)
    return found
