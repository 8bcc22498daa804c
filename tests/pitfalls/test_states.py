"""What a module's state dict and ``repr`` say about its arguments, and what it refuses."""

import inspect
import io
from functools import partial

import pytest
import torch

from riemspd import SPD, models, nn, signal
from tests.habits_support import EXAMPLES, MODELS, each
from tests.layers_support import assert_unchanged, random_spd, snapshot

SPDNET = partial(models.SPDNet, 3, 2)


def layers(method=signal.covariance, threshold=1e-4):
    return torch.nn.Sequential(nn.CovLayer(method), nn.BiMap(3, 2), nn.ReEig(threshold))


@pytest.mark.parametrize(
    ("make", "name", "saved", "other"),
    [
        (SPDNET, "metric", "LEM", "LCM"),
        (SPDNET, "metric", SPD("PEM", 0.5), SPD("PEM", 0.25)),
        (SPDNET, "cov_method", signal.oas, signal.covariance),
        (partial(nn.RHOP, 4, 2, "PEM"), "power", 0.5, 0.25),
        (partial(models.PhaseSPDNet, 3, 2, 2), "lag", 1, 2),
        (partial(models.GraphCSPNet, 3, 2, 2, 2), "shrinkage", 0.01, 0.1),
        (partial(nn.SPDBatchNorm, 3), "metric", "AIRM", "BW"),
        (layers, "method", signal.oas, signal.covariance),
        (layers, "threshold", 0.1, 1e-4),
    ],
)
def test_a_state_refuses_a_module_that_computes_something_else(make, name, saved, other):
    state, module = make(**{name: saved}).state_dict(), make(**{name: other})
    with pytest.raises(RuntimeError, match=f"saved with {name}="):
        module.load_state_dict(state)
    make(**{name: saved}).load_state_dict(state)


def written(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "treat",
    [
        written,
        lambda state: {key: torch.tensor(value.numpy()) for key, value in state.items()},
        lambda state: {key: value.bfloat16() for key, value in state.items()},
        lambda state: {key: sum([value / 7] * 7) for key, value in state.items()},
    ],
    ids=["file", "bare arrays, as in safetensors", "half precision", "average"],
)
def test_the_arguments_survive_what_is_done_to_state_dicts(treat):
    state, model = treat(SPDNET(metric="BW").state_dict()), SPDNET()
    before = snapshot(model)
    with pytest.raises(RuntimeError, match=r"metric=SPD\(BW\)"):
        model.load_state_dict(state)
    assert_unchanged(model, before)
    SPDNET(metric="bw").load_state_dict(state)


def test_arguments_that_leave_the_function_alone_may_differ():
    state = models.SPDNetAE(4, 2, (3,), drop_prob=0.5, metric="lem", scale=2.0).state_dict()
    body = {key: value for key, value in state.items() if not key.startswith("classifier")}
    result = models.SPDNetAE(4, 5, [3], metric=SPD("LEM")).load_state_dict(body, strict=False)
    assert result.missing_keys == ["classifier.weight", "classifier.bias"]


def test_models_that_differ_in_one_argument_print_differently():
    assert repr(models.TSMNet(3, 2, shrinkage=0.1)) != repr(models.TSMNet(3, 2, shrinkage=0.9))
    methods = [lambda x: signal.shrink(x @ x.mT, 0.1), lambda x: signal.shrink(x @ x.mT, 0.9)]
    assert len({repr(SPDNET(cov_method=method)) for method in methods}) == 2


@each(MODELS)
def test_trials_in_another_unit_are_named_beside_the_rest(example):
    model, x = example.trained().eval(), example.data()
    x[5:] *= 1e6
    with pytest.raises(ValueError, match="Trial 5 and 2 more seem to be in another unit"):
        model(x, *example.extra)


def other_values(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, value * 1.001, 0.123]
    return ["BW", "cov", "forward", 2.0, 2, (5, 2), [1.0, 3.0], signal.oas]


@each(EXAMPLES)
def test_the_repr_tells_every_argument(example):
    module = example.new()
    kind, texts = type(module), {repr(module)}
    given = module.arguments
    assert set(given) == set(inspect.signature(kind).parameters) - {"device", "dtype"}
    for name, value in given.items():
        for other in other_values(value):
            try:
                text = repr(kind(**given | {name: other}))
            except (ValueError, TypeError, AttributeError, IndexError):
                continue
            assert other == value or text not in texts, name
            texts.add(text)
            break
    assert not any(" at 0x" in text for text in texts)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.SGD])
@pytest.mark.parametrize(
    "make", [partial(nn.SPDBatchNorm, 3), partial(nn.PrototypeClassifier, 3, 2)]
)
def test_a_plain_optimizer_on_an_spd_weight_is_an_error_at_once(kind, make):
    layer, x = make(), random_spd(8, dtype=torch.float32)
    optimizer = kind(layer.parameters(), lr=1e-3)
    layer(x).sin().sum().backward()
    optimizer.step()
    with pytest.raises(ValueError, match="RiemannianAdam"):
        layer(x)
