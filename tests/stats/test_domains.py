import pytest
import torch

from riemspd import SPD, deferred_checks
from riemspd.stats.domains import DomainStatistics
from riemspd.stats.groups import group_means, partition
from tests.layers_support import assert_near, each_metric, random_spd


def groups(**sizes):
    return dict(zip(sizes, torch.arange(sum(sizes.values())).split([*sizes.values()]), strict=True))


def fitted(metric="AIRM", *bands, rescale=False):
    return DomainStatistics(SPD(metric), rescale).fit(random_spd(20, *bands), groups(a=8, b=12))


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
def test_each_domain_loses_its_own_unit(metric, rescale):
    x, parts = random_spd(20, 2), groups(a=8, b=12)
    expected = DomainStatistics(SPD(metric), rescale).fit(x, parts).recenter(x, parts)
    x[8:] *= 1e-12
    assert_near(DomainStatistics(SPD(metric), rescale).fit(x, parts).recenter(x, parts), expected)


def test_rescaling_gives_unit_dispersion_at_the_identity():
    x = 7 * random_spd(40)
    y = fitted(rescale=True).recenter(x, groups(new=40))
    assert_near(SPD().mean(y), torch.eye(3).double(), 1e-7)
    assert float(SPD().variance(y)) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("memory", [None, 1, 7])
@pytest.mark.parametrize("count", [5, 40])
def test_under_a_flat_metric_the_split_into_calls_makes_no_difference(memory, count):
    x = random_spd(count, 2)
    whole = fitted("LEM", 2, rescale=True).adapt(x, groups(new=count), memory)
    single = DomainStatistics(SPD("LEM"), True)
    single.prior = whole.prior
    for trial in x.split(1):
        single.adapt(trial, groups(new=1), memory)
    assert_near(single.stored["new"].mean, whole.stored["new"].mean)
    torch.testing.assert_close(single.stored["new"].variance, whole.stored["new"].variance)


def test_memory_follows_a_drift():
    x = torch.cat([random_spd(100), 9 * random_spd(60)])
    errors = []
    for memory in (None, 15):
        store = fitted()
        for trial in x.split(1):
            store.adapt(trial, groups(new=1), memory)
        errors.append(SPD().dist(store.stored["new"].mean, SPD().mean(x[100:])))
    assert errors[1] < 0.4 and errors[0] > 2


def test_one_trial_keeps_most_of_its_deviation_and_nothing_is_stored():
    store, x = fitted(), random_spd(1)
    kept = SPD().to_vector(store.recenter(x, groups(new=1))).norm()
    assert 0.75 < kept / SPD().dist(x, store.prior.mean) < 0.8
    assert store.domains == ["a", "b"]


@each_metric
def test_a_domain_in_another_unit_does_not_lean(metric):
    store, x = fitted(metric), random_spd(6)
    large, small = (store.recenter(unit * x, groups(new=6)) for unit in (1e12, 1e-12))
    assert_near(large, small, 1e-7)


def test_a_failed_adaptation_stores_nothing():
    store, x = fitted(), random_spd(8)
    x[5] *= 1e12
    with pytest.raises(ValueError, match="Trial 5 seems"):
        store.adapt(x, groups(new=4, a=4))
    with pytest.raises(ValueError, match="memory"):
        store.adapt(x[:4], groups(new=4), memory=0)
    assert store.domains == ["a", "b"]
