"""Workers, threads, several processes and a read-only install: no hang, crash or wrong result."""

import multiprocessing
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

from riemspd import SPD, linalg
from tests.geometry_support import ROOT, finish_python, gradient, points, run_python, start_python

# The cheapest kernel to compile, in the precisions given as arguments.
MULTIPLY = """
import sys, torch
from riemspd import linalg
for name in sys.argv[1:]:
    a, b = torch.randn(2, 100, 3, 3, dtype=getattr(torch, name))
    torch.testing.assert_close(linalg.matmul(a, b), a @ b)
assert "numba" in sys.modules
"""


def test_only_a_large_batch_loads_the_lane_kernels():
    run_python("""
        import sys, torch, riemspd
        from riemspd.backends.cpu.backend import MIN_BATCH
        assert not {"numba", "llvmlite"} & set(sys.modules)
        x = torch.eye(4).repeat(MIN_BATCH, 1, 1)
        for metric in ("AIRM", "LEM", "LCM", "PEM", "BW"):
            riemspd.SPD(metric).dist(x[0].clone().requires_grad_(), 2 * x[1]).backward()
            riemspd.SPD(metric).dist(x[0], 1.001 * x[1:])
        assert not {"riemspd.backends.cpu.programs", "torch._dynamo"} & set(sys.modules)
        riemspd.linalg.cholesky(x)
        assert "riemspd.backends.cpu.programs" in sys.modules
    """)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes).*")
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_data_loader_workers(method, two_threads):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this platform cannot {method}")
    x = points(4, 200, n=5)
    expected = linalg.logm(x)  # so that the parent's threads are running before the workers start
    options = {"num_workers": 2, "multiprocessing_context": method, "timeout": 300}
    loader = DataLoader(x, batch_size=None, collate_fn=linalg.logm, **options)
    torch.testing.assert_close(torch.stack(list(loader)), expected)
    assert torch.equal(linalg.logm(x), expected)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes).*")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_a_forked_worker_that_asks_for_threads(two_threads):
    def eigenvalues(x):
        torch.set_num_threads(2)
        return linalg.eigvalsh(x).tolist()

    x = points(2, 200, n=5)
    expected = linalg.eigvalsh(x).tolist()
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    assert list(DataLoader(x, batch_size=None, collate_fn=eigenvalues, **options)) == expected


def test_several_python_threads(two_threads):
    def work(x):
        return linalg.logm(x), *gradient(SPD().dist, x, x[0])

    batches = [points(40 + 13 * i, n=2 + i) for i in range(6)]
    expected = [work(x) for x in batches]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(work, 4 * batches)), 4 * expected)


@pytest.mark.slow
def test_several_threads_compiling_at_once(tmp_path):
    code = """
        import torch
        from concurrent.futures import ThreadPoolExecutor
        from riemspd import linalg
        batches = [torch.randn(100, 3, 3, dtype=d) for d in 3 * [torch.float32, torch.float64]]
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(linalg.matmul, batches, batches))
        torch.testing.assert_close(found, [x @ x for x in batches])
    """
    run_python(code, NUMBA_CACHE_DIR=tmp_path, OMP_NUM_THREADS=2)


@pytest.mark.slow
def test_two_processes_compiling_into_one_cache(tmp_path):
    orders = [("float32", "float64"), ("float32", "float64"), ("float64", "float32")]
    for process in [start_python(MULTIPLY, *order, NUMBA_CACHE_DIR=tmp_path) for order in orders]:
        finish_python(process)
    log = run_python(MULTIPLY, *orders[0], NUMBA_CACHE_DIR=tmp_path, NUMBA_DEBUG_CACHE=1)
    assert log.count("data loaded") >= 2 and "data saved" not in log


@pytest.mark.slow
def test_a_damaged_cache_is_rebuilt(tmp_path):
    run_python(MULTIPLY, "float32", NUMBA_CACHE_DIR=tmp_path)
    files = list(tmp_path.rglob("*.nb[ci]"))
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:40])
    run_python(MULTIPLY, "float32", NUMBA_CACHE_DIR=tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux permissions")
@pytest.mark.parametrize("home", ["writable", "read-only"])
def test_a_read_only_install(home):
    # Permissions do not bind root, so the child gives up all its capabilities.
    prelude = """
import ctypes, os, riemspd
assert riemspd.__file__.startswith(os.getcwd())
version, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
assert ctypes.CDLL(None).capset(version, nothing) == 0
assert not os.access(os.path.dirname(riemspd.__file__), os.W_OK)
"""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "riemspd", folder / "riemspd", ignore=ignore)
        (folder / "home").mkdir()
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o555)
        (folder / "home").chmod(0o777 if home == "writable" else 0o555)
        places = {"HOME": folder / "home", "XDG_CACHE_HOME": folder / "home", "NUMBA_CACHE_DIR": ""}
        run_python(prelude + MULTIPLY, "float32", cwd=folder, PYTHONDONTWRITEBYTECODE=1, **places)
        assert not list((folder / "riemspd").rglob("*.nbc"))
        assert bool(list((folder / "home").rglob("*.nbc"))) == (home == "writable")
