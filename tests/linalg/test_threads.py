"""Sharing a few large matrices among threads."""

import threading

import pytest
import torch

from riemspd import SPD, linalg
from riemspd.backends.threads import spread
from tests.geometry_support import gradient, points

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "function",
    [linalg.eigvalsh, linalg.logm, linalg.polar, lambda x: SPD().logmap(x, x.flip(0))],
)
def test_each_matrix_gets_its_own_result(function, mode):
    with mode():
        x = points(2, 3, n=40)
        expected = torch.stack([function(pair) for pair in x.unbind(1)], 1)
        torch.testing.assert_close(function(x), expected, rtol=0, atol=1e-12)


def test_gradients_are_those_of_each_matrix():
    x, y = points(2, 5, n=48)
    expected = torch.stack([gradient(SPD().dist, a, b)[0] for a, b in zip(x, y, strict=True)])
    torch.testing.assert_close(gradient(SPD().dist, x, y)[0], expected, rtol=0, atol=1e-12)


def test_the_shares_run_at_the_same_time():
    meeting, x = threading.Barrier(2), points(5, n=48)

    def double(share):
        meeting.wait(timeout=30)
        return 2 * share

    assert torch.equal(spread(double, x), 2 * x)


def test_an_error_on_any_thread_is_raised():
    x = points(5, n=48)
    x[4, 0, 0] = -1
    with pytest.raises(torch.linalg.LinAlgError):
        spread(torch.linalg.cholesky, x)
    x[4, 0, 0] = torch.inf
    with pytest.raises(linalg.MatrixError, match=r"x\[4\] contains NaN or infinity"):
        linalg.logm(x)
