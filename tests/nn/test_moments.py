import pytest
import torch
from torch.testing import assert_close

from riemspd.nn.norms.moments import FeatureBatchNorm, RunningCenter


def test_training_equals_torch_and_evaluation_starts_from_the_first_batch():
    x, norm = 3 * torch.randn(8, 4) + 5, FeatureBatchNorm(4)
    expected = torch.nn.BatchNorm1d(4)(x)
    assert_close(norm(x), expected)
    assert_close(norm.eval()(x), expected)


def test_tiny_and_non_finite_batches_leave_the_statistics():
    x, norm = torch.randn(8, 4), FeatureBatchNorm(4)
    expected = norm(x)
    assert norm(x[:0]).shape == (0, 4)
    with pytest.raises(ValueError, match="NaN"):
        norm(x / 0)
    assert_close(norm(x[:1]), expected[:1])


def test_the_running_mean_follows_training_batches_only():
    x, center = torch.randn(8, 2, 3), RunningCenter((2, 3), momentum=0.25)
    assert_close(center(x), x - x.mean(0))
    center(x + 4)
    assert_close(center.eval()(x), x - x.mean(0) - 1)
