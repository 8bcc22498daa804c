"""The methods of the accuracy benchmark.

Each takes a task and a seed, and returns the ``decode`` function that ``Task.scores`` takes.
"""

import itertools
from functools import cache, partial

import numpy as np
from pyriemann.estimation import Covariances, TimeDelayCovariances, XdawnCovariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC

from benchmarks.protocols import SCORES
from riemspd import estimators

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


def _ours(task, X, estimator, fit_takes):
    def decode(training, test):
        estimator.fit(X[training], task.y[training], **task.metadata(training, fit_takes))
        return task.outputs(estimator, X[test], **task.metadata(test, ["domains"]))

    return decode


def network(name, task, seed):
    """One of our networks on its defaults. For SSVEP it is told the frequencies, as the peer is."""
    from riemspd import models

    estimator = estimators.SPDClassifier(getattr(models, name), verbose=False, random_state=seed)
    return _ours(task, task.for_experts(), estimator, ["domains"])


def methods(task):
    """The methods that suit the task, by name."""
    found = {
        "pyRiemann, default": partial(expert, [1]),
        "pyRiemann, tuned": partial(expert, PENALTIES),
        "pyRiemann, augmented": augmented,
    }
    if task.kind == "imagery":
        found["MOABB ACM+TS+SVM"] = moabb_leader
    if task.metric != "R²":
        found["riemspd TSMNet"] = partial(network, "TSMNet")
    return found
