"""Training steps in CUDA graphs, captured by hand or by torch.compile."""

import pytest
import torch

from riemspd import deferred_checks, linalg
from riemspd.optim import RiemannianAdam
from tests.device_support import needs_cuda
from tests.habits_support import MODELS, each
from tests.layers_support import assert_near, assert_unchanged, snapshot
from tests.models.test_compiled import spoilt
from tests.models.test_on_a_device import step

pytestmark = needs_cuda


@pytest.fixture(autouse=True)
def on_the_kernels():
    """torch's own eigh waits for the GPU, which a capture forbids."""
    with linalg.use_backend("triton"):
        yield


def set_up(example, dtype=torch.float64):
    model = example.build().to("cuda", dtype)
    optimizer = RiemannianAdam(model.parameters(), lr=torch.tensor(0.01, device="cuda"))
    domains = [torch.tensor(ids, device="cuda") for ids in example.extra]
    batches = [example.data(seed).to("cuda", dtype) for seed in range(5)]
    return model, optimizer, domains, batches


def eager_logits(example, dtype=torch.float64):
    model, optimizer, domains, batches = set_up(example, dtype)
    return torch.stack([step(model, optimizer, x, *domains) for x in batches])


@each(MODELS)
def test_replays_train_as_eager_steps_do_and_a_failed_one_changes_nothing(example):
    model, optimizer, domains, batches = set_up(example)
    x, graph = batches[0].clone(), torch.cuda.CUDAGraph()
    with deferred_checks():
        found = [step(model, optimizer, x, *domains)]
    with torch.cuda.graph(graph), deferred_checks() as checks:
        logits = step(model, optimizer, x, *domains)
    for batch in batches[1:]:
        before = snapshot(model)
        x.copy_(spoilt(batch))
        graph.replay()
        with pytest.raises(ValueError, match="trial 3"):
            checks.raise_first()
        assert_unchanged(model, before)

        x.copy_(batch)
        graph.replay()
        checks.raise_first()
        found.append(logits.clone())
    assert_near(torch.stack(found), eager_logits(example), 1e-7)


def test_a_graph_may_be_captured_inside_the_block_of_its_first_step():
    example = MODELS["TSMNet"]
    model, optimizer, domains, batches = set_up(example)
    x, graph = batches[0].clone(), torch.cuda.CUDAGraph()
    with deferred_checks():
        found = [step(model, optimizer, x, *domains)]
        with torch.cuda.graph(graph):
            logits = step(model, optimizer, x, *domains)
    # The graph must not read the first step's checks, whose memory is now free for other uses.
    clutter = [torch.ones(1, dtype=torch.bool, device="cuda") for _ in range(4096)]
    for batch in batches[1:]:
        x.copy_(batch)
        graph.replay()
        found.append(logits.clone())
    del clutter
    assert_near(torch.stack(found), eager_logits(example), 1e-7)


def test_a_graph_follows_its_learning_rate():
    model, optimizer, _, (x, *_) = set_up(MODELS["SPDNet"], torch.float32)
    graph = torch.cuda.CUDAGraph()
    step(model, optimizer, x)
    with torch.cuda.graph(graph), deferred_checks():
        logits = step(model, optimizer, x)
    changes = []
    for rate in (0.0, 0.1):
        optimizer.param_groups[0]["lr"].fill_(rate)
        graph.replay()
        changes.append((model(x) - logits).abs().max())
    assert changes[0] < 1e-5 and changes[1] > 1e-2


def test_capture_without_deferred_checks_names_the_remedy():
    x = torch.eye(3, device="cuda")
    linalg.logm(x)
    refused = pytest.raises(RuntimeError, match="deferred_checks")
    with refused, torch.cuda.graph(torch.cuda.CUDAGraph()):
        linalg.logm(x)


@each(MODELS, quick=["SPDNet", "TSMNet"])
def test_reduce_overhead_trains_alike_and_keeps_its_checks(example):
    torch.compiler.reset()
    model, optimizer, domains, batches = set_up(example)
    compiled, found = torch.compile(model, fullgraph=True, mode="reduce-overhead"), []
    for x in batches:  # the first step warms up, the second records, and the others replay
        found.append(step(compiled, optimizer, x, *domains).clone())
    assert_near(torch.stack(found), eager_logits(example), 1e-7)

    before = snapshot(model)
    with pytest.raises(ValueError, match="NaN"), deferred_checks():
        for x in (spoilt(batches[0]), batches[1]):
            step(compiled, optimizer, x, *domains)
    assert_unchanged(model, before)
    with pytest.raises(ValueError, match="NaN"):
        compiled(spoilt(batches[0]), *domains)
    assert_unchanged(model, before)
