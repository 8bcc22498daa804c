"""The path that a GPU takes: the same results, with one read, or none when deferred."""

from unittest import mock

import pytest
import torch

from riemspd import deferred_checks, linalg
from riemspd.backends.triton import launch
from tests.device_support import Counts, as_on_a_device, fake_cuda, fake_device
from tests.linalg.cases import FUNCTIONS, definite

each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
SOLVERS = ("eigh", "eigvalsh", "svd")


def value_and_gradient(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    return y, torch.autograd.grad(y.sin().sum(), x)[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@each_function
def test_deferred_calls_read_nothing_and_agree(function, dtype):
    x = definite(3, 4, dtype=dtype) / 2
    with as_on_a_device() as counts, deferred_checks():
        found = value_and_gradient(function, x)
        assert counts.reads == 0
    assert counts.reads == 1
    tolerance = 1000 * torch.finfo(dtype).eps
    torch.testing.assert_close(
        found, value_and_gradient(function, x), rtol=tolerance, atol=tolerance
    )


@each_function
def test_an_eager_call_reads_once(function):
    x = definite(3, 4)
    with as_on_a_device() as counts:
        function(x)
    assert counts.reads == 1


@pytest.mark.parametrize("spoil", [torch.nan, torch.inf, 7.0])
@each_function
def test_errors_are_those_of_the_host(function, spoil):
    x = definite(3, 4)
    x[1, 0, 3] = spoil
    with pytest.raises(linalg.MatrixError) as eager:
        function(x)
    with pytest.raises(linalg.MatrixError) as later, deferred_checks():
        function(x)
    assert str(later.value) == str(eager.value) and later.value.index == (1,)


@pytest.mark.parametrize("like_mps", [False, True])
@each_function
def test_fake_devices(function, like_mps):
    with fake_device(like_mps) as device, deferred_checks():
        results = value_and_gradient(function, torch.empty(3, 4, 4, device=device))
    assert all(x.device == device for x in results)


@each_function
def test_fake_cuda(function):
    with fake_cuda() as device, deferred_checks():
        assert function(torch.empty(3, 4, 4, device=device)).is_cuda


def test_channels_in_different_units_keep_their_accuracy_when_deferred():
    units = torch.tensor([1e-4, 1.0, 1e-2, 1.0])
    x = definite(3, 4, dtype=torch.float32) * units * units[:, None]
    with deferred_checks():
        found = linalg.logm(x)
    torch.testing.assert_close(found, linalg.logm(x.double()).float(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("function", [linalg.logm, linalg.eigvalsh, linalg.polar])
def test_a_large_batch_goes_to_the_solver_in_pieces(function):
    x = definite(3, 12_000, 2)
    with (
        as_on_a_device(),
        mock.patch.multiple(
            torch.linalg, **{name: mock.Mock(wraps=getattr(torch.linalg, name)) for name in SOLVERS}
        ),
    ):
        found = function(x)
        calls = [call for name in SOLVERS for call in getattr(torch.linalg, name).call_args_list]
    assert [len(call.args[0]) for call in calls] == [16_384, 16_384, 3_232]
    torch.testing.assert_close(found, function(x))


def test_a_factored_matrix_is_decomposed_once():
    x = linalg.factored(definite(3, 4).requires_grad_())
    with linalg.use_backend("torch"), Counts() as counts:
        for _ in range(2):
            uses = linalg.logm(x), linalg.sqrtm(x), linalg.cholesky(x), linalg.inverse_cholesky(x)
            sum(uses).sum().backward()
    assert counts.decomposed == {"eigh": 3, "cholesky": 3}


def test_factors_are_forgotten_when_the_matrix_changes():
    x = linalg.factored(torch.eye(2))
    with linalg.use_backend("torch"):
        linalg.sqrtm(x)
        x.mul_(4)
        torch.testing.assert_close(linalg.sqrtm(x), 2 * torch.eye(2))


def test_the_factors_of_a_failure_are_not_kept():
    x = linalg.factored(-torch.eye(2), "base")
    with pytest.raises(linalg.MatrixError), deferred_checks():
        linalg.cholesky(x)
    with pytest.raises(linalg.MatrixError, match="^base is not positive definite"):
        linalg.cholesky(x)


def test_an_unknown_back_end_is_named():
    with pytest.raises(ValueError, match="torch, cpu, triton"), linalg.use_backend("lapack"):
        pass


@pytest.fixture
def ampere(monkeypatch):
    """Whether the kernels would run on a GPU that, until a test says otherwise, suits them."""
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    monkeypatch.setattr(launch, "importlib", mock.Mock())
    return lambda: launch.runs_on.__wrapped__(torch.device("cuda", 0))


@pytest.mark.parametrize(
    "name, value",
    [
        ("torch.version.hip", "7.0"),
        ("torch.cuda.get_device_capability", lambda device: (7, 5)),
        ("riemspd.backends.triton.launch.importlib.util.find_spec", lambda name: None),
    ],
    ids=["ROCm", "sm_75", "no Triton"],
)
def test_the_kernels_are_left_out_where_triton_cannot_run(name, value, ampere, monkeypatch):
    assert ampere()
    monkeypatch.setattr(name, value)
    assert not ampere()


def test_a_triton_that_cannot_compile_is_left_out_with_a_warning(ampere):
    launch.importlib.import_module.side_effect = RuntimeError("Failed to find C compiler")
    with pytest.warns(RuntimeWarning, match="slower torch.linalg.*C compiler"):
        assert not ampere()
