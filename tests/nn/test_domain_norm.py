import copy

import numpy as np
import pytest
import torch
from hypothesis import given

from riemspd import SPD, deferred_checks, nn
from tests.device_support import as_on_a_device
from tests.layers_support import (
    F64,
    assert_near,
    assert_unchanged,
    check_gradients,
    each_metric,
    matrices,
    perturb,
    random_spd,
    snapshot,
)

DOMAINS = torch.tensor([7, -2, 7, 7, -2, -2, 7, -2, 7])


def shifted(domains):
    """Matrices whose size depends strongly on their domain."""
    return random_spd(len(domains)) * 3.0 ** torch.as_tensor(domains)[:, None, None]


@each_metric
@given(x=matrices(9))
def test_each_domain_is_normalised_as_on_its_own(metric, x):
    y = nn.DomainBatchNorm(3, metric, **F64)(x, DOMAINS)
    for domain in (7, -2):
        own = domain == DOMAINS
        assert_near(y[own], nn.SPDBatchNorm(3, metric, **F64)(x[own]), 1e-6)


@each_metric
@pytest.mark.parametrize("variance", [True, False])
def test_running_statistics_are_those_of_separate_layers(metric, variance):
    options = {"variance": variance, "n_iter": 2, **F64}
    shared, alone = nn.DomainBatchNorm(3, metric, **options), nn.SPDBatchNorm(3, metric, **options)
    own = DOMAINS == 7
    for _ in range(2):
        x = shifted(DOMAINS)
        shared(x, DOMAINS)
        alone(x[own])
    assert_near(shared.eval().tangent(x, DOMAINS)[own], alone.eval().tangent(x[own]))


@each_metric
def test_gradients_match_finite_differences(metric):
    domains = [0, 0, 1, 0, 0, 2, 2]
    check_gradients(perturb(nn.DomainBatchNorm(3, metric, **F64)), random_spd(7), domains)


def test_very_unequal_domains_and_leading_dimensions():
    domains = np.repeat([0, 1, 2, 3, 2**40], [4, 4, 4, 4, 40])
    x = random_spd(len(domains), 2)
    y = nn.DomainBatchNorm(3, **F64)(x, domains)
    assert_near(y[4:8], nn.SPDBatchNorm(3, **F64)(x[4:8]), 1e-7)


@pytest.mark.parametrize("seen", [True, False])
@pytest.mark.parametrize("count", [1, 2])
def test_few_trials_give_ordinary_features_and_gradients(count, seen):
    norm = nn.DomainBatchNorm(3, bias=False, **F64)
    if seen:
        norm(random_spd(16), [0, 1] * 8)
    x = random_spd(8 + count).requires_grad_()
    features = norm.tangent(x, [0] * 8 + [1] * count)
    (gradient,) = torch.autograd.grad((features * torch.randn_like(features)).sum(), x)
    for values in (features.norm(dim=-1), gradient.norm(dim=(-2, -1))):
        assert 0.2 < values[8:].mean() / values[:8].mean() < 5


def test_a_domain_that_is_always_small_still_gets_statistics():
    norm, domains = nn.DomainBatchNorm(3, **F64), [0, 0, 0, 0, 5]
    for _ in range(12):
        norm(shifted(domains), domains)
    assert SPD().dist(norm.running_mean[1], 3.0**5 * torch.eye(3, **F64)) < 1


def trained(metric="AIRM", **options):
    norm = nn.DomainBatchNorm(3, metric, **options, **F64)
    norm(random_spd(16), [0, 1] * 8)
    return norm.eval()


@pytest.mark.parametrize("count", [1, 5, 32])
def test_unseen_domain_is_adapted_in_the_call_or_by_adapt(count):
    norm, domains = trained(), [0] + [3] * count
    before, x = snapshot(norm), 2 * random_spd(count + 1)
    y, alone = norm(x, domains), SPD().mean(norm(x, domains)[1:])
    assert (SPD().dist(alone, torch.eye(3)) < 1e-6) == (count == 32)  # fewer are drawn to the prior
    assert_near(y[:1], norm(x[:1], [0]))
    assert_unchanged(norm, before)
    with torch.inference_mode():
        norm.adapt(x[1:], domains[1:])
    assert_near(norm(x[:2], domains[:2]), y[:2], 1e-7)
    norm.load_state_dict(snapshot(norm))  # the buffers are not inference tensors


def test_few_trials_need_something_to_lean_on():
    norm, x = nn.DomainBatchNorm(3, **F64).eval(), random_spd(2)
    for call in (norm, norm.adapt, trained().measure):
        with pytest.raises(ValueError, match="domain 3 from 2 trial"):
            call(x, [3, 3])
    assert not norm.trials_seen.any()


@pytest.mark.parametrize("memory", [None, 6])
def test_trials_adapted_to_one_at_a_time_count_as_in_one_call(memory):
    single, x = trained("LEM"), 2 * random_spd(12)
    whole = copy.deepcopy(single).adapt(x, [5] * 12, memory)
    for trial in x.split(1):
        resumed = nn.DomainBatchNorm(3, "LEM", **F64).eval()
        resumed.load_state_dict(single.state_dict())
        single = resumed.adapt(trial, [5], memory)
    assert_near(single(x, [5] * 12), whole(x, [5] * 12))


def test_a_training_domain_is_replaced_by_many_trials_and_nudged_by_one():
    norm, x = trained(), 9 * random_spd(32)
    before = norm.running_mean[0].clone()
    nudged = copy.deepcopy(norm).adapt(x[:1], [0]).running_mean[0]
    assert_near(nudged, SPD().geodesic(1 / 32, before, x[0]))
    assert_near(norm.adapt(x, [0] * 32).running_mean[0], SPD().mean(x))
    assert_near(norm.measure(x[:4], [0] * 4).running_mean[0], SPD().mean(x[:4]))
    assert not norm.trials_adapted.any()


def step_and_predict(norm, call, x):
    domains = torch.tensor([4, 0, 4, 4, 9, 4, 0, 0, 1, 0])
    y = call(x, domains)
    (gradient,) = torch.autograd.grad(y.sin().sum(), x)
    norm.eval()
    return y, gradient, call(x, domains + 1), norm.state_dict()


@pytest.mark.parametrize("route", ["deferred", pytest.param("compiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("metric", "n_iter"), [("AIRM", 2), ("AIRM", None), ("LCM", None)])
def test_labels_need_not_be_read(route, metric, n_iter):
    eager, x = trained(metric, n_iter=n_iter).train(), random_spd(10).requires_grad_()
    norm = copy.deepcopy(eager)
    if route == "compiled":
        found = step_and_predict(norm, torch.compile(norm, backend="eager", fullgraph=True), x)
    else:
        with as_on_a_device() as counts, deferred_checks():
            found = step_and_predict(norm, norm, x)
            assert counts.reads == 0
    torch.testing.assert_close(found, step_and_predict(eager, eager, x), rtol=1e-7, atol=1e-8)


def test_a_full_table_is_an_error_where_it_cannot_grow():
    norm, x = nn.DomainBatchNorm(3, "LEM", **F64), random_spd(130)
    with pytest.raises(ValueError, match="reserve"), deferred_checks():
        norm(x, torch.arange(130))
    assert not norm.trials_seen.any()
    with deferred_checks():
        norm.reserve(130)(x, torch.arange(130))
    assert norm.trials_seen.tolist() == [1] * 130


@pytest.mark.parametrize("assign", [False, True])
def test_state_loads_whatever_the_number_of_domains(assign):
    norm, x = nn.DomainBatchNorm(3, **F64), shifted(DOMAINS)
    norm(x, DOMAINS)
    fresh = nn.DomainBatchNorm(3, **F64)
    before = snapshot(fresh)
    with pytest.raises(RuntimeError, match="size mismatch"):
        fresh.load_state_dict(norm.state_dict() | {"running_var": torch.ones(5)}, assign=assign)
    assert_unchanged(fresh, before)
    fresh.load_state_dict(norm.state_dict(), assign=assign)
    assert torch.equal(fresh.eval()(x[:2], DOMAINS[:2]), norm.eval()(x[:2], DOMAINS[:2]))


def test_no_domains_is_one_domain():
    norm, plain, x = nn.DomainBatchNorm(3, **F64), nn.SPDBatchNorm(3, **F64), random_spd(6)
    with pytest.raises(ValueError, match="one matrix"):
        norm(x[:1])
    for training, batch in [(False, x[:1]), (True, x), (False, x[:1])]:
        assert_near(norm.train(training)(batch), plain.train(training)(batch))


def test_bad_domains_say_what_was_expected():
    norm, x = nn.DomainBatchNorm(3, **F64), shifted(DOMAINS)
    norm(x, DOMAINS.tolist())
    before = snapshot(norm)
    with pytest.raises(ValueError, match="domains is missing"):
        norm(x)
    with pytest.raises(ValueError, match=r"domains shaped \(9,\)"):
        norm(x, DOMAINS[:3])
    for domains in (DOMAINS + 0.5, ["a"] * 9):
        with pytest.raises(TypeError, match="integers"):
            norm(x, domains)
    assert_unchanged(norm, before)


def test_more_domains_than_spare_rows():
    norm, fresh = (nn.DomainBatchNorm(3, "LEM", **F64) for _ in range(2))
    x, domains = random_spd(600), torch.arange(150).repeat_interleave(4).flip(0)
    expected = torch.cat([norm(x[part], domains[part]) for part in torch.arange(600).split(400)])
    fresh.load_state_dict(norm.state_dict())
    assert_near(fresh.eval()(x[::4], domains[::4]), expected[::4])
