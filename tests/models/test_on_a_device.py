"""A training step of each model as a GPU would run it: without waiting for a single value."""

import pytest
import torch
from torch.nn.functional import cross_entropy

import riemspd
from riemspd.optim import RiemannianAdam
from tests.device_support import as_on_a_device, fake_cuda, fake_device
from tests.habits_support import MODELS, TRIALS, each
from tests.layers_support import assert_near, assert_unchanged, snapshot


def step(model, optimizer, x, *domains):
    optimizer.zero_grad()
    logits = model(x, *domains)
    cross_entropy(logits, torch.arange(TRIALS, device=x.device) % 2).backward()
    optimizer.step()
    return logits.detach()


def set_up(example):
    model = example.build()
    return model, RiemannianAdam(model.parameters(), lr=0.01), *map(torch.tensor, example.extra)


def fake_inputs(example, shape, device):
    domains = [torch.zeros(TRIALS, dtype=torch.int64, device=device) for _ in example.extra]
    return torch.empty(shape, device=device), *domains


@each(MODELS)
def test_deferred_steps_read_nothing_and_equal_eager_ones(example):
    batches = [example.data(seed) for seed in range(3)]
    model, optimizer, *domains = set_up(example)
    expected = [step(model, optimizer, x, *domains) for x in batches]
    model, optimizer, *domains = set_up(example)
    with as_on_a_device() as counts:
        with riemspd.deferred_checks():
            found = [step(model, optimizer, x, *domains) for x in batches]
            assert counts.reads == 0
        assert counts.reads == 1
    assert_near(torch.stack(found), torch.stack(expected), 1e-3)


@each(MODELS)
def test_a_prediction_reads_once(example):
    model, x, domains = example.trained().eval(), example.data(), map(torch.tensor, example.extra)
    with as_on_a_device() as counts, torch.no_grad():
        model(x, *domains)
    assert counts.reads == 1


@each(MODELS, quick=["GraphCSPNet", "MAtt", "SPDNetAE"])
@pytest.mark.parametrize("steps_before", [0, 1])
def test_a_failed_deferred_step_changes_nothing(example, steps_before):
    x = example.data()
    spoilt = x.clone()
    spoilt[3, ..., 1, 5] = torch.nan
    model, optimizer, *domains = set_up(example)
    with pytest.raises(ValueError, match="trial 3"), riemspd.deferred_checks():
        for _ in range(steps_before):
            step(model, optimizer, x, *domains)
        before = snapshot(model)
        step(model, optimizer, spoilt, *domains)
        step(model, optimizer, x, *domains)
    assert_unchanged(model, before)
    assert step(model, optimizer, x, *domains).isfinite().all()


@each(MODELS, quick=["Green", "SPDNetAE", "TSMNet"])
def test_a_step_mixes_no_devices_and_makes_no_float64_on_mps(example):
    shape = example.data().shape
    with fake_device(like_mps=True) as device:
        model = example.new(device=device)
        optimizer = RiemannianAdam(model.parameters())
        with riemspd.deferred_checks():
            for _ in range(2):
                logits = step(model, optimizer, *fake_inputs(example, shape, device))
    assert logits.shape == (TRIALS, 2) and logits.device == device


@each(MODELS)
def test_forward_and_optimiser_run_on_fake_cuda_tensors(example):
    shape = example.data().shape
    with fake_cuda() as device, torch.no_grad():
        model = example.new(device=device)
        with riemspd.deferred_checks():
            logits = model(*fake_inputs(example, shape, device))
            for weight in model.parameters():
                weight.grad = torch.empty_like(weight)
            RiemannianAdam(model.parameters()).step()
    assert logits.is_cuda and all(value.is_cuda for value in model.buffers())
