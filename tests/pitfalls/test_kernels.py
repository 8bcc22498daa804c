"""Forks, interrupts and odd installations, in which the kernels could hang or crash."""

import os
import signal
import threading

import pytest
import torch

from riemspd import linalg
from riemspd.backends import threads
from tests.geometry_support import points, run_python

posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs forks and POSIX signals")

MULTIPLY = """
import torch
from riemspd import linalg
a, b = torch.randn(2, 100, 3, 3)
torch.testing.assert_close(linalg.matmul(a, b), a @ b)
"""


@posix
def test_torch_works_in_a_pool_forked_after_a_kernel():
    code = """
        import multiprocessing, torch
        from riemspd import linalg, signal

        def total(seed):
            return signal.covariance(torch.ones(64, 8, 2000).cumsum(-1)).sum().item()

        torch.set_num_threads(2)
        for count in (64, 640):
            linalg.eigh(torch.eye(4).expand(count, 4, 4).clone())
            with multiprocessing.get_context("fork").Pool(1) as pool:
                found = pool.map_async(total, [0]).get(timeout=60)
        assert found == [total(0)] and torch.get_num_threads() == 2
    """
    run_python(code)


@posix
@pytest.mark.filterwarnings("error")
def test_no_interrupt_is_swallowed(two_threads):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread is interrupted")
    x = points(4, n=64)
    expected = linalg.logm(x)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for attempt in range(40):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-3 + 5e-5 * attempt)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    linalg.logm(x)
                linalg.logm(x)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    torch.testing.assert_close(linalg.logm(x), expected)


@posix
@pytest.mark.slow
def test_a_full_disk_only_costs_a_compilation(tmp_path):
    # Files can be made, but not written to.
    full = """
import resource, signal, torch
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
"""
    run_python(full + MULTIPLY, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1)
    run_python(MULTIPLY, NUMBA_CACHE_DIR=tmp_path)


@pytest.mark.slow
def test_the_kernels_compile_where_numba_is_told_not_to(tmp_path):
    unchanged = "import numba; assert numba.config.DISABLE_JIT"
    run_python(MULTIPLY + unchanged, NUMBA_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=1)


def test_without_openmp_launches_share_their_threads(two_threads, monkeypatch):
    monkeypatch.setattr(threads, "_openmp", None)
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda self: (started.append(self), start(self)))
    for x in (points(67, n=4), points(1201, n=9), points(6, n=160)):
        expected = torch.linalg.eigvalsh(x)
        for _ in range(10):
            torch.testing.assert_close(linalg.eigvalsh(x), expected)
    assert len(started) <= os.cpu_count()
