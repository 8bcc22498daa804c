"""Networks that once gave a wrong result when trained further, or on few groups."""

import numpy as np
import pytest
from skorch.callbacks import EpochScoring

from riemspd import signal
from riemspd.estimators import SPDClassifier, SPDRegressor
from tests.estimators_support import problem

X, y, DOMAINS = problem(n_domains=2)
UNTRAINED = {"max_epochs": 1, "lr": 1e-9, "verbose": False, "random_state": 0}


@pytest.mark.parametrize(("first", "second"), [(None, DOMAINS), (DOMAINS, None)])
def test_fine_tuning_cannot_start_or_stop_whitening(first, second):
    trained = SPDClassifier("SPDNet", **UNTRAINED).fit(X, y, domains=first).module_
    with pytest.raises(ValueError, match="to both fits"):
        SPDClassifier(trained, **UNTRAINED).fit(X, y, domains=second)


def test_warm_start_with_other_classes():
    estimator = SPDClassifier("SPDNet", warm_start=True, **UNTRAINED).fit(X, y)
    with pytest.raises(ValueError, match="same classes"):
        estimator.fit(X, np.where(y == "left", "up", y))


@pytest.mark.parametrize("hermitian", [False, True])
def test_two_groups_do_not_inflate_a_regression(hermitian):
    rng = np.random.default_rng(0)
    target, x = np.arange(64) % 2.0, rng.standard_normal((64, 6, 128))
    x[target == 1, 0] *= 1.6
    x = signal.cross_spectrum(x, 128, [(4, 60)])[:, 0] if hermitian else x
    groups = np.arange(64) // 32
    fitted = SPDRegressor("SPDNet", **UNTRAINED).fit(x, target, groups=groups)
    assert fitted.score(x, target) > 0.85


def test_the_epoch_that_stops_training_has_its_scores():
    options = UNTRAINED | {"max_epochs": 6, "callbacks": [EpochScoring("accuracy")]}
    history = SPDClassifier("SPDNet", validation=0.3, **options).fit(X, y).history_
    assert len(history[:, "accuracy"]) == len(history) < 6
