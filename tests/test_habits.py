"""What users expect of any torch module, checked on every public layer and model."""

import copy
import io
import pickle

import pytest
import torch
from torch.testing import assert_close

from riemspd import models, nn
from tests.device_support import needs_cuda
from tests.habits_support import (
    EXAMPLES,
    LAYERS,
    MODELS,
    WITH_STATE,
    WITH_WEIGHTS,
    assert_same,
    each,
    manifolds,
)
from tests.layers_support import F64, assert_near, assert_unchanged, snapshot


def test_no_module_is_missing():
    assert set(LAYERS) == set(nn.__all__) - {"ManifoldModule", "statistics_over"}
    assert set(MODELS) == set(models.__all__)
    assert all(type(example.new()).__name__ == name for name, example in EXAMPLES.items())


def saved(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()))


@each(WITH_STATE)
def test_a_loaded_state_predicts_and_trains_alike(example):
    original = example.trained()
    copies = [example.new(), example.new(), example.new(device="meta")]
    copies.append(example.new().to("meta").to_empty(device="cpu"))
    for module, assign in zip(copies, [False, True, True, False], strict=True):
        module.load_state_dict(saved(original.state_dict()), assign=assign)
        assert_same(example, module, original)
    example.train(original, [2])
    for module in copies:
        assert_same(example, example.train(module, [2]), original)


@each(WITH_WEIGHTS)
def test_loading_inside_a_plain_container(example):
    original, module = example.trained(), example.new(device="meta")
    state = saved(torch.nn.Sequential(original).state_dict())
    torch.nn.Sequential(module).load_state_dict(state, assign=True)
    assert_same(example, module, original)


@each(WITH_STATE)
@pytest.mark.parametrize("assign", [False, True])
def test_a_failed_load_changes_nothing(example, assign):
    module = example.build()
    before, objects = snapshot(module), module.state_dict(keep_vars=True)
    other = {name: value + 1 for name, value in before.items()}
    for wrong in ({list(other)[-1]: torch.ones(7, 7)}, {"unknown": torch.ones(1)}):
        with pytest.raises(RuntimeError, match="size mismatch|Unexpected key"):
            module.load_state_dict(other | wrong, assign=assign)
        assert_unchanged(module, before)
        assert all(now is objects[k] for k, now in module.state_dict(keep_vars=True).items())


@each(WITH_STATE)
@pytest.mark.parametrize("trained", [False, True])
def test_a_failed_call_changes_nothing(example, trained):
    module, x = example.train(example.build(), range(trained)), example.data()
    before, spoilt = snapshot(module), x.clone()
    spoilt[3] = torch.nan
    for wrong in (spoilt, x[0].flatten()[:5]):
        with pytest.raises(ValueError):
            module(wrong, *example.extra)
        assert_unchanged(module, before)


@each(EXAMPLES)
def test_pickled_and_copied_modules_train_alike_and_apart(example):
    original = example.trained()
    copies = [pickle.loads(pickle.dumps(original)), copy.deepcopy(original)]
    example.train(original, [2])
    for module in copies:
        assert_same(example, example.train(module, [2]), original)


@each(EXAMPLES)
def test_double_precision(example):
    single = example.trained().eval()
    double, built = copy.deepcopy(single).double(), example.new(**F64)
    built.load_state_dict(single.state_dict())
    for module in (double, built):
        assert_near(example.call(module.eval(), **F64), example.call(single).double(), 1e-4)
        assert all(value.dtype != torch.float32 for value in module.state_dict().values())
    assert_same(example, copy.deepcopy(double).to("cpu", torch.float32), single)
    assert (
        example.train(double, [2], **F64).eval()(example.data().double(), *example.extra).dtype
        == torch.float64
    )


@each(MODELS)
def test_half_precision_weights_are_an_error(example):
    with pytest.raises(TypeError, match="bfloat16.*autocast"):
        example.call(example.build().bfloat16())


@each(EXAMPLES)
def test_construction_on_meta(example):
    with torch.device("meta"):
        inside = example.new()
    expected = example.train(example.build(), [0])
    for module in (inside, example.new(device="meta"), example.new().to("meta")):
        assert all(value.is_meta for value in module.state_dict().values())
        module.to_empty(device="cpu")
        for value in module.state_dict().values():
            value.fill_(77)
        for part in module.modules():
            getattr(part, "reset_parameters", lambda: None)()
        assert not any((value == 77).any() for value in module.state_dict().values())
        if hasattr(module, "fit_graph"):
            module.fit_graph(example.data())
        assert manifolds(example.train(module, [0])) == manifolds(expected)


@each(EXAMPLES)
def test_shapes_can_be_traced_on_meta(example):
    y = example.call(example.new(device="meta"), device="meta")
    assert y.is_meta and y.shape == example.call(example.build()).shape


def outcome(example, module, wrap=lambda module: module, device="cpu"):
    """The outputs of training and evaluation, the gradients and the statistics."""
    x = example.data().to(device).requires_grad_()
    y = wrap(module)(x, *example.extra)
    (y * torch.randn(y.shape).to(y)).sum().backward()
    gradients = [value.grad for value in (x, *module.parameters()) if value.grad is not None]
    statistics = [value for value in module.buffers() if value.is_floating_point()]
    predicted = wrap(module.eval())(x.detach(), *example.extra)
    return [value.detach().cpu() for value in (y, predicted, *gradients, *statistics)]


def assert_outcomes_near(found, expected, tolerance):
    for value, reference in zip(found, expected, strict=True):
        # Some gradients, such as that of a gain before TraceNorm, are rounding noise around 0.
        atol = tolerance * max(reference.abs().max().item(), 0.1)
        assert_close(value, reference, rtol=0, atol=atol)


def autocast(device):
    return lambda module: torch.autocast(device, torch.bfloat16)(module.forward)


@each(EXAMPLES)
def test_autocast_changes_nothing(example):
    found = outcome(example, example.build(), autocast("cpu"))
    assert_close(found, outcome(example, example.build()), rtol=0, atol=0)


@each(EXAMPLES)
def test_bfloat16_input_counts_as_float32(example):
    x = example.data().bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        found = example.build()(x, *example.extra)
    assert_close(found, example.build()(x.float(), *example.extra), rtol=0, atol=0)


@each(EXAMPLES)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_calls_without_gradients_leave_a_trainable_module(example, mode):
    module, expected = example.build(), example.build()
    for training in (False, True, False):
        with mode():
            y = example.call(module.train(training))
        assert not y.requires_grad
        assert_near(y, example.call(expected.train(training)), 1e-4)
    assert_outcomes_near(outcome(example, module.train()), outcome(example, expected.train()), 1e-3)


def check_compiled(example, backend):
    torch.compiler.reset()
    found = outcome(example, example.build(), lambda m: torch.compile(m, backend=backend))
    assert_outcomes_near(found, outcome(example, example.build()), 1e-3)


@each(EXAMPLES, quick=["BiMap", "LogEig", "SPDBatchNorm", "SPDNet"])
def test_compile(example):
    check_compiled(example, "eager")


@pytest.mark.slow
@each({name: EXAMPLES[name] for name in ("BiMap", "RHOP", "GraphCSPNet", "TSMNet")})
def test_compile_with_the_default_backend(example):
    check_compiled(example, "inductor")


@needs_cuda
@each({name: example for name, example in EXAMPLES.items() if name != "SPDDropout"})
def test_cuda(example):
    expected = outcome(example, example.build())
    assert_outcomes_near(outcome(example, example.build().cuda(), device="cuda"), expected, 1e-3)
    found = outcome(example, example.build().cuda(), autocast("cuda"), device="cuda")
    assert_outcomes_near(found, expected, 1e-3)

    on_cpu, module = example.trained(), example.build(device="cuda")
    module.load_state_dict(saved(on_cpu.state_dict()))
    assert_near(example.call(module.eval(), device="cuda").cpu(), example.call(on_cpu.eval()), 1e-3)
    example.train(module, device="cuda")
    assert all(value.is_cuda for value in module.state_dict().values())
    assert manifolds(module) == manifolds(on_cpu)
