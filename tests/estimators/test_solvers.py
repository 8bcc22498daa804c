"""The ridge regression, calibration and folds that networks and automatic estimators share."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as PlainRidge

from riemspd.estimators.folds import Folds, validation_mask
from riemspd.estimators.neural.linear import code_targets, fit_linear
from riemspd.estimators.ridge import Ridge


def linear_layer(x, y, n_outputs, weights, groups):
    return fit_linear(x, code_targets(y, weights, n_outputs), Folds.make(y, groups), None).layer()


def members(ids):
    return [np.flatnonzero(ids == group) for group in np.unique(ids)]


@pytest.mark.parametrize("n_features", [5, 50])
@pytest.mark.parametrize("n_groups", [1, 2, 3])
def test_held_out_outputs_are_those_of_refitting(n_features, n_groups):
    rng, penalties = np.random.default_rng(0), (0.03, 1, 30)
    x, targets, weights = rng.random((30, n_features)), rng.random((30, 2)), rng.random(30)
    weights, folds = (
        weights / weights.mean(),
        Folds.make(targets, members(np.arange(30) % n_groups)),
    )
    ridge = Ridge(*map(torch.tensor, (x, targets, weights)), folds)
    x = x - np.average(x, 0, weights)
    for held in folds.held_out():
        rows = folds.mask(held).numpy()
        unit = np.average(x**2, 0, weights).sum() * weights[~rows].sum() / 30
        fits = ridge.outputs(held, penalties).unbind(1) if held else ridge.coefficients(penalties)
        for penalty, found in zip(penalties, fits, strict=True):
            plain = PlainRidge(penalty * unit).fit(x[~rows], targets[~rows], weights[~rows])
            np.testing.assert_allclose(found, x[rows] @ plain.coef_.T if held else plain.coef_.T)


@pytest.mark.parametrize("n_features", [10, 300])
def test_a_linear_layer_gives_calibrated_probabilities(n_features):
    rng = np.random.default_rng(0)
    y = (rng.random(5000) < 0.3).astype(int)
    x = torch.tensor(rng.standard_normal((5000, n_features)) + 3, dtype=torch.float32)
    x[:, 0] += 2 * torch.tensor(y)
    weight, bias = linear_layer(x[:400], y[:400], 2, np.ones(400), [])
    p, y = (x[400:] @ weight.T + bias).softmax(1)[:, 1].numpy(), y[400:]
    assert p.std() > 0.15
    for rows in np.array_split(p.argsort(), 4):
        assert abs(p[rows].mean() - y[rows].mean()) < 0.08


def test_a_heavy_outlier_leaves_every_fit_solvable():
    y, weights = np.arange(2900) % 2, np.ones(2900)
    x = torch.randn(2900, 1) * torch.randn(200)
    x[5], weights[5] = 300 * torch.randn(200), 1e4
    weight, bias = linear_layer(x, y, 2, weights, [])
    assert (x[5] @ weight.T + bias).argmax() == y[5]


@pytest.mark.parametrize(("n_classes", "each"), [(2, 1), (4, 1), (2, 7), (3, 7)])
def test_classes_that_no_fold_can_test_are_still_learned(n_classes, each):
    y = np.arange(n_classes).repeat(each)
    x = torch.eye(8)[y] + 0.1 * torch.randn(len(y), 8)
    weight, bias = linear_layer(x, y, n_classes, np.ones(len(y)), members(y))
    p = (x @ weight.T + bias).softmax(1)
    assert p.argmax(1).tolist() == y.tolist() and p.max() < 0.9


@pytest.mark.parametrize("n_trials", [2, 3, 20])
def test_constant_features_give_the_mean(n_trials):
    y = np.arange(n_trials, dtype=float)[:, None]
    weight, bias = linear_layer(torch.full((n_trials, 4), 0.1), y, 1, np.ones(n_trials), [])
    assert not weight.any() and bias.item() == pytest.approx(y.mean())


@pytest.mark.parametrize("share", [0.1, 0.25, 0.3, 0.8])
def test_a_share_of_each_class_is_held_out(share):
    y = np.random.default_rng(0).permutation(np.repeat([0, 1], [40, 160]))
    held = validation_mask(y, [], share)
    assert held.mean() == share
    np.testing.assert_allclose(np.bincount(y[held]), [40 * share, 160 * share], atol=1)


@pytest.mark.parametrize(
    ("n_groups", "share", "expected"),
    [(2, 0.2, 1), (3, 0.01, 1), (3, 0.99, 2), (6, 0.2, 1), (8, 0.2, 2), (12, 0.2, 2), (10, 0.3, 3)],
)
@pytest.mark.parametrize("continuous", [False, True])
def test_whole_groups_are_held_out(n_groups, share, expected, continuous):
    ids = np.arange(n_groups).repeat(10)
    y = 1.0 * ids[:, None] if continuous else np.arange(len(ids)) % 2
    held = validation_mask(y, members(ids), share)
    assert len(set(ids[held])) == expected and held.sum() == 10 * expected


def test_no_class_is_lost_from_training():
    ids = np.arange(4).repeat(5)
    assert set(ids[validation_mask(np.minimum(ids, 2), members(ids), 0.25)]) in ({2}, {3})
    assert not validation_mask(ids, members(ids), 0.25).any()


@pytest.mark.parametrize("count", [140, 160])
def test_a_share_holds_out_one_run_of_each_class(count):
    held = validation_mask(np.arange(count) % 2, [], 0.33)
    assert np.flatnonzero(held).tolist() == list(range(round(0.33 * count)))
