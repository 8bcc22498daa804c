"""A tiny example of every public layer and model, and helpers that treat them all alike."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest
import torch
from geoopt import ManifoldParameter

from riemspd import models, nn
from riemspd.optim import RiemannianAdam
from tests.layers_support import random_spd

TRIALS = 8
DOMAINS = [7, 3] * (TRIALS // 2)


def spd(*batch):
    return random_spd(TRIALS, *batch, dtype=torch.float32)


def normal(*shape):
    return torch.randn(TRIALS, *shape)


def volts(*bands):
    return 1e-5 * normal(*bands, 3, 24)


def graph(**factory):
    return nn.TimeFrequencyGraph([(0, 6), (1, 6)], time_radius=1, frequency_radius=4, **factory)


def graph_bimap(**factory):
    return nn.GraphBiMap(graph(**factory), 3, 2, **factory)


def residual(**factory):
    return nn.SPDResidual(nn.BiMap(3, 3, **factory), **factory)


class Example(NamedTuple):
    """How to build a module and feed it."""

    new: Callable
    sample: Callable = spd
    extra: tuple = ()

    def build(self, seed=0, **options):
        """A module that is ready to be called."""
        torch.manual_seed(seed)
        module = self.new(**options)
        return module.fit_graph(self.data(seed)) if hasattr(module, "fit_graph") else module

    def data(self, seed=0):
        torch.manual_seed(seed)
        return self.sample()

    def call(self, module, seed=0, dtype=torch.float32, device="cpu"):
        """The output for a batch, and a dropout, that depend on ``seed`` alone."""
        return module(self.data(seed).to(device, dtype), *self.extra)

    def loss(self, module, seed=0, **placement):
        y = self.call(module, seed, **placement)
        return (y * torch.randn(y.shape).to(y)).mean()

    def train(self, module, seeds=range(2), optimizer=None, scheduler=None, **placement):
        """A step for each seed; without weights, only the statistics move."""
        weights = list(module.parameters())
        optimizer = optimizer or (RiemannianAdam(weights, lr=0.05) if weights else None)
        for seed in seeds:
            loss = self.loss(module.train(), seed, **placement)
            if optimizer:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            if scheduler:
                scheduler.step()
        return module

    def trained(self):
        return self.train(self.build())


LAYERS = {
    "BiMap": Example(partial(nn.BiMap, 3, 4)),
    "BiMapStack": Example(partial(nn.BiMapStack, (3, 4, 2), 2), partial(spd, 2)),
    "ChannelwiseFilterCov": Example(
        partial(nn.ChannelwiseFilterCov, 3, 2, 3), partial(normal, 3, 24)
    ),
    "CovLayer": Example(nn.CovLayer, partial(normal, 3, 24)),
    "DomainBatchNorm": Example(partial(nn.DomainBatchNorm, 3, n_iter=1), spd, (DOMAINS,)),
    "ExpEig": Example(nn.ExpEig, partial(normal, 6)),
    "FeatureBatchNorm": Example(partial(nn.FeatureBatchNorm, 3), partial(normal, 3)),
    "FrechetPool": Example(
        partial(nn.FrechetPool, "LEM", weights=[1, 2], learnable=True), partial(spd, 2)
    ),
    "GaussianSPD": Example(nn.GaussianSPD, partial(normal, 6, 3)),
    "GraphBiMap": Example(graph_bimap, partial(spd, 2)),
    "LogEig": Example(nn.LogEig),
    "PhaseDelay": Example(partial(nn.PhaseDelay, 2), partial(normal, 3, 24)),
    "PrototypeClassifier": Example(partial(nn.PrototypeClassifier, 3, 2)),
    "RHOP": Example(partial(nn.RHOP, 4, 2), partial(normal, 6, 4)),
    "ReEig": Example(partial(nn.ReEig, 0.5)),
    "RunningCenter": Example(partial(nn.RunningCenter, 3), partial(normal, 3)),
    "SPDAttention": Example(partial(nn.SPDAttention, 3, 2, n_iter=1), partial(spd, 2)),
    "SPDBatchNorm": Example(partial(nn.SPDBatchNorm, 3, "LCM")),
    "SPDBatchNormMean": Example(partial(nn.SPDBatchNormMean, 3)),
    "SPDBatchNormMeanVar": Example(partial(nn.SPDBatchNormMeanVar, 3, n_iter=1)),
    "SPDDropout": Example(nn.SPDDropout),
    "SPDLogisticRegression": Example(partial(nn.SPDLogisticRegression, 3, 2, "BW")),
    "SPDResidual": Example(residual),
    "Scale": Example(nn.Scale, volts),
    "SegmentCov": Example(partial(nn.SegmentCov, 3, [1, 2]), partial(normal, 2, 3, 24)),
    "Shrinkage": Example(partial(nn.Shrinkage, 3, learnable=True)),
    "SpatioTemporalCov": Example(partial(nn.SpatioTemporalCov, 3, 2, 3, 4), partial(normal, 3, 24)),
    "TangentSpace": Example(partial(nn.TangentSpace, 3, "PEM", learnable=True)),
    "TimeFrequencyGraph": Example(graph, partial(spd, 2)),
    "TraceNorm": Example(nn.TraceNorm),
    "TransposedBiMap": Example(partial(nn.TransposedBiMap, 3, 4)),
    "Vech": Example(nn.Vech),
    "WaveletCov": Example(partial(nn.WaveletCov, 20, 2, 0.25), partial(normal, 3, 24)),
    "WindowedConvCov": Example(partial(nn.WindowedConvCov, 3, 4, 3), partial(normal, 3, 24)),
}
MODELS = {
    "EEGSPDNet": Example(partial(models.EEGSPDNet, 3, 2, 3, (2, 2), 3), volts),
    "GraphCSPNet": Example(partial(models.GraphCSPNet, 3, 2, 2, 2), partial(volts, 2)),
    "Green": Example(partial(models.Green, 3, 2, 20, 2, 0.25, dropout=0, bi_out=2), volts),
    "MAtt": Example(partial(models.MAtt, 3, 2, 2, 4, 3, 3), volts),
    "PhaseSPDNet": Example(partial(models.PhaseSPDNet, 3, 2, 2, 2, 3), volts),
    "SPDNet": Example(partial(models.SPDNet, 3, 2, (3, 2)), volts),
    "SPDNetAE": Example(partial(models.SPDNetAE, 3, 2, (2,)), volts),
    "TSMNet": Example(partial(models.TSMNet, 3, 2, 2, 3, 4, 2), volts, (DOMAINS,)),
    "TensorCSPNet": Example(partial(models.TensorCSPNet, 3, 2, 2, 2, False, 4), partial(volts, 2)),
}
EXAMPLES = LAYERS | MODELS


def each(examples, quick=None):
    """Parametrise over ``example``; those not named in ``quick`` are slow."""
    return pytest.mark.parametrize(
        "example",
        [
            pytest.param(
                item, id=name, marks=() if name in (quick or examples) else pytest.mark.slow
            )
            for name, item in examples.items()
        ],
    )


def having(tensors):
    """The examples for which this method of ``Module`` yields anything."""
    return {
        name: example
        for name, example in EXAMPLES.items()
        if list(tensors(example.new(device="meta")))
    }


WITH_WEIGHTS = having(torch.nn.Module.parameters)
WITH_STATE = having(lambda module: [*module.parameters(), *module.buffers()])


def manifolds(module):
    """Each constrained weight's manifold, after checking that the weight is on it."""
    weights = {k: w for k, w in module.named_parameters() if isinstance(w, ManifoldParameter)}
    assert all(w.manifold.check_point_on_manifold(w) for w in weights.values())
    return {name: repr(weight.manifold) for name, weight in weights.items()}


def assert_same(example, module, expected):
    """Bit for bit the same state, constraints and predictions."""
    torch.testing.assert_close(module.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert manifolds(module) == manifolds(expected)
    assert torch.equal(example.call(module.eval(), 9), example.call(expected.eval(), 9))
