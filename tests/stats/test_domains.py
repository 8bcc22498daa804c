import numpy as np
import pytest
import torch

from riemspd import SPD, deferred_checks
from riemspd.stats.domains import DomainStatistics, thinned
from riemspd.stats.groups import group_means, partition
from riemspd.stats.recentering import recenter
from riemspd.stats.spaces import Arithmetic, Frechet, Vectors
from tests.layers_support import assert_near, each_metric, random_spd

FLAT_SPACES = {
    "vectors": (Vectors(), lambda x: x.flatten(1)),
    "arithmetic": (Arithmetic(), torch.clone),
    "LEM": (Frechet(manifold=SPD("LEM"), dispersion=True), torch.clone),
}
each_flat_space = pytest.mark.parametrize(
    ("space", "points"), FLAT_SPACES.values(), ids=FLAT_SPACES
)


def groups(**sizes):
    return dict(zip(sizes, torch.arange(sum(sizes.values())).split([*sizes.values()]), strict=True))


def covariances(count):
    signals = torch.randn(count, 3, 50, dtype=torch.float64)
    return signals @ signals.mT / 50


def fitted(metric="AIRM", rescale=False):
    space = Frechet(manifold=SPD(metric), dispersion=rescale)
    return DomainStatistics.fit(space, random_spd(20), groups(a=8, b=12))


def one_at_a_time(store, x, memory=None):
    for trial in x.split(1):
        store = store.adapted(trial, groups(new=1), memory)
    return store


def recentered(store, x):
    mean, variance, _ = store.including(x, groups(new=len(x)))["new"]
    return recenter(store.space.manifold, x, mean, variance if store.space.dispersion else None)


@each_metric
@pytest.mark.parametrize("n_iter", [None, 2])
def test_group_means_are_the_means_of_the_groups(metric, n_iter):
    labels = torch.tensor([9] * 12 + [-4] + [2] * 3)[torch.randperm(16)]
    x, manifold = random_spd(16).requires_grad_(), SPD(metric)
    expected = torch.stack([manifold.mean(x[labels == g], n_iter=n_iter) for g in (-4, 2, 9)])
    groups = partition(labels, limit=5)
    assert groups.labels[:3].tolist() == [-4, 2, 9] and groups.counts.tolist() == [1, 3, 12, 0, 0]
    with deferred_checks():
        found = group_means(manifold, x, groups.index, 5, n_iter)[:3]
    assert_near(found, expected)
    direction = torch.randn_like(found)
    assert_near(*(torch.autograd.grad(y, x, direction)[0] for y in (found, expected)), 1e-8)


@each_metric
@pytest.mark.parametrize("rescale", [False, True])
def test_a_domain_loses_its_own_unit(metric, rescale):
    store, x = fitted(metric, rescale), random_spd(40)
    assert_near(recentered(store, 1e-12 * x), recentered(store, x))


def test_rescaling_gives_unit_dispersion_at_the_identity():
    y = recentered(fitted(rescale=True), 7 * covariances(40))
    assert_near(SPD().mean(y), torch.eye(3).double(), 1e-7)
    assert float(SPD().variance(y)) == pytest.approx(1, abs=1e-4)


@each_flat_space
@pytest.mark.parametrize("memory", [None, 1, 7])
@pytest.mark.parametrize("count", [5, 40])
def test_in_a_flat_space_the_split_into_calls_makes_no_difference(space, points, memory, count):
    store = DomainStatistics.fit(space, points(covariances(20)), groups(a=8, b=12))
    x = points(covariances(count))
    whole, single = store.adapted(x, groups(new=count), memory), one_at_a_time(store, x, memory)
    assert_near(single["new"].mean, whole["new"].mean)
    torch.testing.assert_close(single["new"].variance, whole["new"].variance)


@each_flat_space
@pytest.mark.parametrize("place", [0, 5, 39])
def test_an_artefact_hardly_moves_the_mean(space, points, place):
    store = DomainStatistics.fit(space, points(covariances(20)), groups(a=20))
    x = covariances(40)
    clean = one_at_a_time(store, points(x))["new"].mean
    x[place] *= 1e4
    assert (one_at_a_time(store, points(x))["new"].mean - clean).norm() < 0.05 * clean.norm()


def test_memory_follows_a_drift():
    x = torch.cat([random_spd(100), 9 * random_spd(60)])
    means = (one_at_a_time(fitted(), x, memory)["new"].mean for memory in (None, 15))
    without, with_memory = (SPD().dist(mean, SPD().mean(x[100:])) for mean in means)
    assert with_memory < 0.4 and without > 2


def test_one_trial_keeps_most_of_its_deviation():
    store, x = fitted(), random_spd(1)
    kept = SPD().dist(x, one_at_a_time(store, x)["new"].mean)
    assert 0.75 < kept / SPD().dist(x, store.prior.mean) < 0.8


@each_metric
def test_a_domain_in_another_unit_ignores_the_training_domains(metric):
    store, x = fitted(metric), random_spd(6)
    assert_near(recentered(store, 1e12 * x), recentered(store, 1e-12 * x), 1e-7)


def test_a_store_never_changes():
    store, x = fitted(), random_spd(8)
    before = store["a"].mean.clone()
    store.including(x, groups(new=8))
    store.adapted(x, groups(new=4, a=4))
    assert list(store.domains) == ["a", "b"] and torch.equal(store["a"].mean, before)


def test_thinning_follows_no_period_of_the_labels():
    rows = thinned(1200, 100)
    assert len(rows) == 100
    for period in (2, 3, 4, 6):
        assert np.ptp(np.bincount(rows % period, minlength=period)) < 0.35 * 100 / period + 4
