"""Steps that read nothing back, and weights that are stepped together."""

import copy
import math
from functools import partial

import pytest
import torch
from geoopt import ManifoldParameter
from torch import nn
from torch.testing import assert_close

from riemspd import SPD, Stiefel, linalg
from riemspd.checks import deferred_checks
from riemspd.optim import RiemannianAdam, RiemannianSGD
from tests.device_support import as_on_a_device, fake_cuda
from tests.layers_support import random_spd

each_optimizer = pytest.mark.parametrize(
    "make",
    [
        partial(RiemannianAdam, lr=0.05, amsgrad=True, weight_decay=0.1, stabilize=2),
        partial(RiemannianSGD, lr=0.05, momentum=0.5, dampening=0.3),
    ],
    ids=["adam", "sgd"],
)


def weights(dtype=torch.float64):
    torch.manual_seed(0)
    frames = [ManifoldParameter(Stiefel().random(4, 2, dtype=dtype)) for _ in range(3)]
    points = [ManifoldParameter(random_spd().to(dtype), SPD()) for _ in range(2)]
    plain = [torch.randn(3, dtype=dtype), torch.randn(2, 3, dtype=dtype).T]
    return [*frames, *points, *map(nn.Parameter, plain)]


def step(optimizers, params, seed, spoilt=None, resting=None):
    torch.manual_seed(seed)
    for index, param in enumerate(params):
        grad = torch.randn_like(param) * (math.nan if index == spoilt else 1)
        param.grad = None if index == resting else grad
    for optimizer in optimizers:
        optimizer.step()


def values(params):
    return [param.detach() for param in params]


@each_optimizer
def test_stacked_and_deferred_steps_equal_single_ones(make):
    single, stacked, deferred = weights(), weights(), weights()
    optimizers = [make([param]) for param in single], [make(stacked)], [make(deferred)]
    for seed in range(4):
        resting = 1 if seed == 1 else None  # so that the counts of steps differ within a stack
        step(optimizers[0], single, seed, resting=resting)
        step(optimizers[1], stacked, seed, resting=resting)
        with deferred_checks():
            step(optimizers[2], deferred, seed, resting=resting)
    for params in (stacked, deferred):
        assert_close(values(params), values(single), rtol=0, atol=1e-12)


@each_optimizer
@pytest.mark.parametrize("spoilt", [1, 4, 6])
def test_a_failed_step_and_those_after_it_change_nothing(make, spoilt):
    params = weights()
    optimizer = make(params)
    with pytest.raises(ValueError, match=f"parameter {spoilt} of.*NaN"), deferred_checks():
        step([optimizer], params, 0)
        before = copy.deepcopy([values(params), optimizer.state_dict()["state"]])
        step([optimizer], params, 1, spoilt)
        step([optimizer], params, 2)
    assert_close([values(params), optimizer.state_dict()["state"]], before, rtol=0, atol=0)


@each_optimizer
def test_state_stays_where_a_cuda_graph_would_look_for_it(make):
    params = weights()
    optimizer, addresses = make(params), []
    for seed in range(2):
        with deferred_checks():
            step([optimizer], params, seed)
        addresses.append([t.data_ptr() for s in optimizer.state.values() for t in s.values()])
    assert addresses[0] == addresses[1]


def test_sparse_gradients_follow_torch():
    tables = [nn.Embedding.from_pretrained(torch.ones(5, 2), False, sparse=True) for _ in range(2)]
    for table, make in zip(tables, (RiemannianSGD, torch.optim.SGD), strict=True):
        optimizer = make(table.parameters(), lr=0.1, momentum=0.5, dampening=0.2)
        for row in (1, 3, 1):
            optimizer.zero_grad()
            table(torch.tensor([row])).square().sum().backward()
            optimizer.step()
    assert_close(tables[0].weight, tables[1].weight)


@each_optimizer
@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.3, "maximize": True}, {"lr": 0.4}])
def test_small_weights_move_as_on_their_manifolds(make, options):
    quick, general = weights(), weights()
    optimizers = [make(params, **{"stabilize": None} | options) for params in (quick, general)]
    for seed in range(3):
        step(optimizers[:1], quick, seed)
        with linalg.use_backend("torch"):
            step(optimizers[1:], general, seed)
    states = [optimizer.state_dict()["state"] for optimizer in optimizers]
    assert_close([values(quick), states[0]], [values(general), states[1]], rtol=1e-9, atol=1e-12)


@each_optimizer
def test_a_step_on_a_fake_gpu_keeps_its_state_there(make):
    kinds = [(p.shape, getattr(p, "manifold", None)) for p in weights()]
    with fake_cuda() as device, deferred_checks():
        params = [torch.empty(shape, device=device) for shape, _ in kinds]
        for param, (_, manifold) in zip(params, kinds, strict=True):
            param.manifold = manifold
        optimizer = make(params)
        for seed in range(2):
            step([optimizer], params, seed)
    assert all(t.is_cuda for state in optimizer.state.values() for t in state.values())


@each_optimizer
def test_a_rate_in_a_tensor_is_not_read(make):
    found, expected = weights(), weights()
    optimizer = make(found, lr=torch.tensor(0.125))
    with as_on_a_device() as counts, deferred_checks():
        step([optimizer], found[:5], 0)
        assert counts.reads == 0
    step([make(expected, lr=0.125)], expected[:5], 0)
    assert_close(values(found), values(expected))


@each_optimizer
def test_complex_weights_reach_a_target(make):
    frame, point = (M.random(3, p, dtype=torch.complex128) for M, p in ((Stiefel(), 2), (SPD(), 3)))
    for target in frame, point:
        M, target = target.manifold, target.data
        start = M.retr(target, M.proju(target, 0.2 * torch.randn_like(target)))
        weight = ManifoldParameter(start.clone(), M)
        optimizer = make([weight], weight_decay=0)
        for _ in range(80):
            optimizer.zero_grad()
            (weight - target).abs().square().sum().backward()
            optimizer.step()
        assert (weight - target).norm() < 0.2 * (start - target).norm()
        assert M.check_point_on_manifold(weight)
