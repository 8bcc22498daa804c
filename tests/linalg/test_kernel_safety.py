"""Kernels built with faults or checks, each in a process with a cache of its own."""

import textwrap

import pytest

from tests.geometry_support import run_python

pytestmark = pytest.mark.slow


def test_what_has_not_converged_is_never_returned(tmp_path):
    code = """
        import pytest, torch
        from riemspd import SPD, linalg
        from riemspd.backends.cpu import eigen, orthogonal

        assert eigen.SWEEPS_PER_EIGENVALUE and orthogonal.JACOBI_SWEEPS
        eigen.SWEEPS_PER_EIGENVALUE = orthogonal.JACOBI_SWEEPS = 1
        x = torch.diag(torch.arange(1.0, 7.0)).double().repeat(40, 1, 1)
        assert torch.equal(linalg.eigvalsh(x), x.diagonal(0, -2, -1))

        torch.manual_seed(0)
        y = x.clone()
        y[37] = SPD().random(6, 6, dtype=torch.float64)
        for function in (linalg.eigh, linalg.eigvalsh, linalg.logm, lambda y: SPD().dist(x, y)):
            with pytest.raises(linalg.MatrixError) as caught:
                function(y)
            assert caught.value.index == (37,)
        # The polar factor falls back on LAPACK instead.
        torch.testing.assert_close(linalg.polar(y)[37], torch.eye(6).double())
    """
    run_python(code, NUMBA_CACHE_DIR=tmp_path)


def test_the_kernel_tests_pass_under_bounds_checks(tmp_path):
    code = """
        import numba, pytest
        assert numba.config.BOUNDSCHECK
        raise SystemExit(pytest.main(["tests/linalg/test_kernels.py", "-p", "no:cacheprovider"]))
    """
    run_python(code, NUMBA_CACHE_DIR=tmp_path, NUMBA_BOUNDSCHECK=1)


def test_the_bounds_checks_cover_blocks_and_tiles(tmp_path):
    # Each stray access stays within memory that the test owns, should a check be missing.
    code = """
        import sys, pytest, torch
        from riemspd.backends.cpu import jobs, launch, programs
        from riemspd.backends.cpu.jobs import block_for, claim, finish, load, store
        from riemspd.backends.cpu.elementary import full

        matrix = jobs._matrix

        @jobs.jit
        def shifted(job, operand, item):
            # Two rows, or three, make the input, or the output, start one entry late.
            late = jobs._record(job, operand, jobs.layout.ROWS) == 2 + operand
            return matrix(job, operand, item) + 8 * late

        def copy(job):
            a = block_for(job, 0)
            first = claim(job)
            while first >= 0:
                load(job, 0, first, a)
                if a.rows == 4:
                    a[0, 0] = a[0, a.columns]
                if a.rows == 5:
                    a[a.rows, 0] = 0
                store(job, 1, first, a)
                first = finish(job, first, full(a, 1) > 0)

        jobs._matrix, programs.copy = shifted, copy
        errors = []
        sys.unraisablehook = lambda event: errors.append(f"{event.exc_value!r}")

        def run(rows, columns):
            x = torch.randn(17, rows, columns, dtype=torch.float64)[:16]
            assert torch.equal(x, launch.launch("copy", (x,), ((rows, columns),))[0])

        for columns in (2, 9):
            run(1, columns)
            for rows, message in [(2, "tensor"), (3, "tensor"), (4, "bounds"), (5, "bounds")]:
                with pytest.raises(RuntimeError, match="stopped early"):
                    run(rows, columns)
                error = errors.pop()
                assert "IndexError" in error and message in error, error
    """
    script = tmp_path / "stray.py"
    script.write_text(textwrap.dedent(code))
    runner = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    run_python(runner, script, NUMBA_CACHE_DIR=tmp_path, NUMBA_BOUNDSCHECK=1)
