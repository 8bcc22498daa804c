"""Each model as one compiled or exported graph."""

import pytest
import torch

from riemspd import signal
from tests.habits_support import MODELS, each
from tests.layers_support import assert_unchanged, snapshot
from tests.test_habits import assert_outcomes_near


def training_outcome(model, run, batches, domains):
    """The logits of each batch, the summed gradients, and the statistics afterwards."""
    logits = [run(x, *domains) for x in batches]
    sum((y * torch.linspace(-1, 2, y.numel()).view_as(y)).sum() for y in logits).backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    statistics = [value for value in model.buffers() if value.is_floating_point()]
    return [value.detach() for value in (*logits, *gradients, *statistics)]


def spoilt(x):
    x = x.clone()
    x[3, ..., 1, 5] = torch.nan
    return x


def check_compiled(example, backend):
    torch.compiler.reset()
    batches, domains = [example.data(0), example.data(1)], [*map(torch.tensor, example.extra)]
    eager, model = example.build(), example.build()
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    assert_outcomes_near(
        training_outcome(model, compiled, batches, domains),
        training_outcome(eager, eager, batches, domains),
        1e-3,
    )
    before = snapshot(model)
    with pytest.raises(ValueError, match="NaN"):
        compiled(spoilt(batches[0]), *domains)
    assert_unchanged(model, before)


@each(MODELS, quick=["SPDNet"])
def test_a_model_compiles_whole(example):
    check_compiled(example, "aot_eager")


@pytest.mark.slow
@each(MODELS)
def test_a_model_compiles_whole_with_inductor(example):
    check_compiled(example, "inductor")


@each(MODELS, quick=["GraphCSPNet"])
def test_a_trained_model_exports(example):
    model, domains = example.trained().eval(), [*map(torch.tensor, example.extra)]
    model.zero_grad()
    inputs, trials = (example.data(0), *domains), {0: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(model, inputs, dynamic_shapes=[trials] * len(inputs)).module()
    x, domains = example.data(5)[:6], [ids[:6] for ids in domains]
    found = [value.clone() for value in training_outcome(exported, exported, [x], domains)]
    model.zero_grad()
    expected = training_outcome(model, model, [x], domains)
    count = 1 + sum(weight.grad is not None for weight in model.parameters())
    assert_outcomes_near(found[:count], expected[:count], 1e-3)
    with pytest.raises(ValueError, match="NaN"):
        exported(spoilt(x), *domains)
    with pytest.raises(ValueError, match="another unit"):
        exported(1e6 * x, *domains)


def test_a_graph_may_start_with_a_filter_bank():
    def spectra(x):
        return signal.covariance(signal.filter_bank(x, 50, [(3, 9), (9, 20)]))

    x = torch.randn(2, 3, 90)
    assert torch.equal(torch.compile(spectra, fullgraph=True, backend="eager")(x), spectra(x))
