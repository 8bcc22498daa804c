import pytest
import torch

from riemspd import checks
from riemspd.stats import scale


def variances(count, factor):
    x = 1e-10 * (0.5 + torch.rand(45, 6))
    x[45 - count :] *= factor**2
    return x


@pytest.mark.parametrize(("count", "factor"), [(15, 1e6), (15, 1e3), (15, 1e-3), (1, 1e6)])
def test_trials_in_another_unit_are_named(count, factor):
    x = variances(count, factor)
    with pytest.raises(ValueError, match=f"Trial {45 - count} .*another unit"):
        scale.check_unit(x, scale.amplitude(x))
    with pytest.raises(ValueError, match=f"Trial {45 - count} "), checks.deferred_checks():
        scale.check_unit(x, scale.amplitude(x))


@pytest.mark.parametrize(("count", "factor"), [(3, 1e4), (3, 1e-4), (20, 0), (20, 100)])
def test_artefacts_pass_and_do_not_move_the_amplitude(count, factor):
    x = variances(count, factor)
    scale.check_unit(x, 1e-5)
    assert 0.8e-5 < scale.amplitude(x) < 1.3e-5


def test_a_trigger_beside_teslas_leaves_the_amplitudes_alone():
    x = torch.full((9, 4), 1e-26)
    x[:, 3], x[0, 3] = 0, 0.25
    assert float(scale.amplitude(x)) == pytest.approx(1e-13, rel=1e-5, abs=0)
    expected = pytest.approx([1e-13] * 3 + [0.5], rel=1e-5, abs=0)
    assert scale.channel_amplitudes(x).tolist() == expected
