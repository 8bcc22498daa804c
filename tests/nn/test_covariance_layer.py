import pytest
import torch

from riemspd.nn.frontends.covariance import CovLayer
from riemspd.nn.frontends.delay import PhaseDelay
from riemspd.signal import covariance, oas


def test_any_callable_is_applied_and_the_result_cast():
    x = torch.randn(2, 3, 20, dtype=torch.float64) + 1e9
    assert torch.equal(CovLayer()(x), covariance(x))
    assert torch.equal(CovLayer(oas, dtype=torch.float32)(x), oas(x).float())
    with pytest.raises(TypeError, match="method"):
        CovLayer("oas")


def test_a_given_dtype_follows_the_module():
    x = torch.randn(2, 3, 20)
    assert CovLayer(dtype=torch.float32).double()(x).dtype == torch.float64
    assert CovLayer().double()(x).dtype == torch.float32
    assert CovLayer(device="meta").to_empty(device="cpu")(x).is_cpu


def test_a_custom_method_runs_outside_autocast():
    x, layer = torch.randn(2, 3, 20), CovLayer(lambda x: x @ x.mT)
    with torch.autocast("cpu", torch.bfloat16):
        result = layer(x)
    assert torch.equal(result, layer(x))


def test_delayed_copies_are_stacked_as_channels():
    x = torch.randn(2, 3, 20)
    assert torch.equal(PhaseDelay()(x), x)
    assert torch.equal(PhaseDelay(3, 4)(x), torch.cat([x[..., :12], x[..., 4:16], x[..., 8:]], 1))
    with pytest.raises(ValueError, match="at least 21 sample"):
        PhaseDelay(3, 10)(x)
    with pytest.raises(ValueError, match="lag"):
        PhaseDelay(2, 0)
