"""On a GPU, everything has the values, gradients and errors that it has on the CPU."""

import copy
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import pytest
import torch
from geoopt import ManifoldParameter

from riemspd import SPD, Correlation, deferred_checks, linalg, signal
from riemspd.optim import RiemannianAdam, RiemannianSGD
from tests.device_support import needs_cuda
from tests.geometry_support import METRICS, eps
from tests.habits_support import EXAMPLES, each
from tests.linalg.cases import FUNCTIONS, definite
from tests.manifolds import test_devices, test_every_manifold
from tests.test_habits import assert_outcomes_near, outcome

pytestmark = needs_cuda


class Setting(NamedTuple):
    backend: str
    dtype: torch.dtype
    tf32: bool = False

    def __str__(self):
        return f"{self.backend}-{str(self.dtype).removeprefix('torch.')}{'-tf32' * self.tf32}"

    @contextmanager
    def applied(self):
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if self.tf32 else "highest")
        try:
            with linalg.use_backend(self.backend):
                yield
        finally:
            torch.set_float32_matmul_precision(before)


REAL = [
    Setting(backend, dtype, tf32)
    for backend in ("triton", "torch")
    for dtype, tf32 in [(torch.float32, False), (torch.float32, True), (torch.float64, False)]
]
COMPLEX = [Setting("triton", torch.complex64, True), Setting("torch", torch.complex128)]
each_setting = pytest.mark.parametrize("setting", REAL + COMPLEX, ids=str)
each_real_setting = pytest.mark.parametrize("setting", REAL, ids=str)

MANIFOLDS = [*map(SPD, METRICS), *test_every_manifold.MANIFOLDS]
METHODS = test_devices.METHODS | test_devices.ITERATIVE | {"projx": lambda M, x, y, u: M.projx(y)}
SIGNALS = {
    "correlation": signal.correlation,
    "covariance": signal.covariance,
    "cross_covariance": lambda x: signal.cross_covariance(x.unflatten(-2, (2, -1))),
    "cross_spectrum": lambda x: signal.cross_spectrum(x, 100, [(8, 30)]),
    "filter_bank": lambda x: signal.filter_bank(x, 100, [(8, 30)]),
    "CausalFilter": lambda x: signal.CausalFilter(100, (8, 30))(x),
    "ledoit_wolf": signal.ledoit_wolf,
    "oas": signal.oas,
    "real_covariance": lambda x: signal.real_covariance(torch.complex(x, x.flip(-1))),
    "sample_covariance": signal.sample_covariance,
    "shrink": lambda x: signal.shrink(signal.covariance(x), 0.1),
    "windows": lambda x: torch.stack(signal.windows(x, 2)),
}


def value_and_gradients(function, inputs, differentiate):
    inputs = [x.detach().requires_grad_(differentiate) for x in inputs]
    y = function(*inputs)
    if not y.requires_grad:
        return [y]
    weights = torch.arange(y.numel(), device=y.device).double().square().cos().view(y.shape)
    return [y, *torch.autograd.grad(y, inputs, weights.to(y.dtype), materialize_grads=True)]


def assert_agrees(function, inputs, setting, tolerance=None, differentiate=(False, True)):
    """The reference is LAPACK in double precision. One product in TF32 is off by 4,000 eps."""
    tolerance = tolerance or 500 * eps(setting.dtype)
    inputs = [x.to(setting.dtype) for x in inputs]
    for wanted in differentiate:  # a call without gradients may take another path
        with linalg.use_backend("torch"):
            expected = value_and_gradients(function, map(linalg.widest, inputs), wanted)
        with setting.applied():
            found = value_and_gradients(function, [x.cuda() for x in inputs], wanted)
        assert all(x.is_cuda and eps(x.dtype) == eps(setting.dtype) for x in found)
        assert_outcomes_near([linalg.widest(x.cpu()) for x in found], expected, tolerance)


def cloud(M, count, dtype):
    if isinstance(M, Correlation) and dtype.is_complex:
        pytest.skip("correlation matrices are real")
    wide = torch.promote_types(dtype, torch.float64)
    origin = M.origin_like(torch.empty(18, 18 if M.metric.symmetric else 4, dtype=wide))
    size = M.dimension(origin.shape, wide)
    with linalg.use_backend("torch"):
        return M.from_vector(0.4 * torch.randn(count, size).double() / size**0.5, origin)


@each_setting
@pytest.mark.parametrize("n", [4, 24, 40, 70])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_linalg(name, n, setting):
    x = torch.linalg.qr(torch.randn(3, n, n, dtype=setting.dtype)).Q
    x = linalg.sym(x * torch.linspace(0.55, 2, n) @ x.mH)
    # An eigenvector's error is that of the matrix over the gap, which is about 1/n.
    gaps = n if name in ("eigh", "eigvalsh", "generalized_eigh") else 1
    assert_agrees(FUNCTIONS[name], [x], setting, 500 * gaps * eps(setting.dtype))


@each_setting
@pytest.mark.parametrize("shape", [(24, 24), (40, 7), (70, 33)], ids=str)
@pytest.mark.parametrize("function", [linalg.polar, linalg.orthonormalize, linalg.gram])
def test_rectangular_matrices(function, shape, setting):
    x = torch.eye(*shape) + torch.randn(3, *shape, dtype=setting.dtype) / 30
    assert_agrees(function, [x], setting)


@each_setting
@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("M", MANIFOLDS, ids=str)
def test_manifolds(M, name, setting):
    if name == "translate" and not M.can_translate:
        pytest.skip("there is no such method")

    def method(x, y, u):
        if name == "from_vector":
            return M.from_vector(M.to_vector(y, x) / 2, x)
        if name == "mean":
            return M.mean(y, [1, 2, 3, 4, 5])
        return METHODS[name](M, x, y, u)

    points = cloud(M, 6, setting.dtype)
    x, y = points[0], points[1:]
    # An iteration stops once it is within eps^⅞, and its derivative is a second iteration.
    iterative = name in test_devices.ITERATIVE or not isinstance(M, SPD)
    tolerance = 100 * eps(setting.dtype) ** (7 / 8) if iterative else None
    assert_agrees(method, [x, y, M.proju(x, torch.randn_like(y) / 50)], setting, tolerance)


def test_no_signal_function_is_missing():
    assert set(SIGNALS) == set(signal.__all__) - {"window_bounds"}


@each_real_setting
@pytest.mark.parametrize("name", SIGNALS)
def test_signals(name, setting):
    x = torch.linspace(1, 3, 16)[:, None] * torch.randn(3, 16, 256)
    filters = name in ("filter_bank", "CausalFilter")  # which have no gradient
    assert_agrees(SIGNALS[name], [x], setting, differentiate=[False] if filters else [False, True])


@each_setting
@pytest.mark.parametrize("M", MANIFOLDS, ids=str)
@pytest.mark.parametrize(
    "make",
    [partial(RiemannianAdam, amsgrad=True, stabilize=2), partial(RiemannianSGD, momentum=0.5)],
    ids=["adam", "sgd"],
)
def test_optimisers(make, M, setting):
    def steps(start, grads):
        weights = [ManifoldParameter(x.clone(), M) for x in start]
        weights.append(torch.nn.Parameter(start[0].clone()))
        optimizer = make(weights, lr=0.01, weight_decay=0.1)
        for step in grads:
            for weight, grad in zip(weights, step, strict=True):
                weight.grad = grad.clone()
            optimizer.step()
        return torch.stack(weights).detach()

    start = cloud(M, 2, setting.dtype)
    grads = torch.randn(3, 3, *start.shape[1:], dtype=start.dtype)
    assert_agrees(steps, [start, grads], setting, differentiate=[False])


@each_real_setting
@each({name: example for name, example in EXAMPLES.items() if name != "SPDDropout"})
def test_layers_and_models(example, setting):
    with linalg.use_backend("torch"):
        module = example.build().to(setting.dtype)
        moved, sample = copy.deepcopy(module).cuda(), example.sample
        example = example._replace(sample=lambda: sample().to(setting.dtype))
        expected = outcome(example, module)
    with setting.applied():
        found = outcome(example, moved, device="cuda")
    # Linear layers follow the setting, so a model is only as precise as TF32's ten bits.
    precision = 2**-10 if setting.tf32 else eps(setting.dtype)
    assert_outcomes_near(found, expected, min(1e4 * precision, 0.02))


def error_of(function, x):
    try:
        function(x)
    except ValueError as error:
        return type(error), str(error), getattr(error, "index", None)


FAULTS = {
    "NaN": lambda x: x[0, 3].fill_(torch.nan),
    "infinite": lambda x: x[2, 2].fill_(torch.inf),
    "asymmetric": lambda x: x[0, 3].fill_(7),
    "indefinite": lambda x: x[0, 0].fill_(-1),
    "zero": lambda x: x.zero_(),
}


@each_setting
@pytest.mark.parametrize("fault", FAULTS)
def test_errors(fault, setting):
    x = definite(3, 4, dtype=setting.dtype)
    FAULTS[fault](x[1])
    functions = FUNCTIONS | {f"{M} mean": M.mean for M in map(SPD, METRICS)}
    functions |= {f"{M} dist": lambda x, M=M: M.dist(x[0], x) for M in map(SPD, METRICS)}
    with linalg.use_backend("torch"):
        expected = {name: error_of(function, x) for name, function in functions.items()}
    assert expected["logm"][-1] == (1,)
    for block in (lambda function: function, lambda function: deferred_checks()(function)):
        with setting.applied():
            found = {name: error_of(block(f), x.cuda()) for name, f in functions.items()}
        assert found == expected


@each_setting
@pytest.mark.parametrize(
    "function",
    [linalg.logm, linalg.eigvalsh, linalg.cholesky, linalg.polar, lambda x: SPD().dist(x[0, 0], x)],
    ids=["logm", "eigvalsh", "cholesky", "polar", "dist"],
)
def test_more_matrices_than_cusolver_takes_at_once(function, setting):
    few = (definite(7, 3, dtype=setting.dtype) + torch.eye(3)).cuda()
    with setting.applied():
        found, expected = function(few.repeat(10_000, 1, 1, 1)), function(few[None])
    assert_outcomes_near([found], [expected.expand_as(found)], 500 * eps(setting.dtype))
