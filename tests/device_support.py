"""What a GPU would see, measured without one."""

import ctypes
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from riemspd import checks, linalg

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

aten = torch.ops.aten
READS = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten._unique2}
DECOMPOSITIONS = {
    aten._linalg_eigh: "eigh",
    aten._linalg_svd: "svd",
    aten.linalg_cholesky_ex: "cholesky",
}


class Counts(TorchDispatchMode):
    """Counts reads of values, and the matrices that each kind of decomposition is given."""

    def __init__(self):
        super().__init__()
        self.reads, self.decomposed = 0, Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        operator = func.overloadpacket
        indexing = operator in (aten.index, aten.index_put, aten.index_put_)
        masked = indexing and any(i is not None and i.dtype == torch.bool for i in args[1])
        self.reads += operator in READS or masked
        if operator in DECOMPOSITIONS:
            self.decomposed[DECOMPOSITIONS[operator]] += args[0].shape[:-2].numel()
        return func(*args, **(kwargs or {}))


@contextmanager
def as_on_a_device():
    """Treat CPU tensors as if looking at them were not free, and count what is read."""

    def no_numpy(*args, **kwargs):
        raise AssertionError("A device's tensor has no NumPy view.")

    with (
        linalg.use_backend("torch"),
        mock.patch.object(checks, "on_host", lambda x: False),
        mock.patch.object(torch.Tensor, "numpy", no_numpy),
        Counts() as counts,
    ):
        yield counts


class _NoFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for x in torch.utils._pytree.tree_leaves(result):
            wide = torch.is_tensor(x) and x.dtype in (torch.float64, torch.complex128)
            assert not (wide and x.is_mps), f"{func} made {x.dtype} on mps"
        return result


@contextmanager
def fake_device(like_mps=False):
    """A device of fake tensors, on which a read or a mix of devices raises.

    It is called "meta", since a CPU build of torch runs no backward pass on a fake "cuda".
    """
    with ExitStack() as stack:
        stack.enter_context(FakeTensorMode())
        if like_mps:
            is_mps = property(lambda x: x.device.type == "meta")
            stack.enter_context(mock.patch.object(torch.Tensor, "is_mps", is_mps))
            stack.enter_context(_NoFloat64())
        yield torch.device("meta")


@contextmanager
def fake_cuda():
    """Fake CUDA tensors, for all but backward passes.

    To index them without a GPU, torch needs a device guard, so it borrows that of "meta".
    """
    if sys.platform != "linux":
        pytest.skip("needs libc10.so")
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    guards = (ctypes.c_void_p * 21).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    cuda, meta = 1, 14
    before = guards[cuda]
    guards[cuda] = before if torch.cuda.is_available() else guards[meta]
    try:
        with FakeTensorMode():
            yield torch.device("cuda", 0)
    finally:
        guards[cuda] = before
