"""The laws accept a user's correct metric, and name what is wrong with a broken one."""

import pytest
import torch
from hypothesis import Phase, settings

from riemspd import linalg
from riemspd.manifolds import AIRM, LCM, LEM, FlatMetric, Stiefel
from riemspd.testing import LAWS, LawViolation, check_law, check_laws

UNSHRUNK = settings(phases=[Phase.generate])


class HalfLog(FlatMetric):
    def chart(self, x):
        return linalg.logm(x) / 2

    def inverse(self, y):
        return linalg.expm(2 * y)


class WrongInverse(HalfLog):
    def inverse(self, y):
        return linalg.expm(1.999999 * y)


class DroppedRootTwo(LEM):
    def to_vector(self, x, base):
        return self.flatten(self.chart(x) if base is None else self.difference(base, x))

    def flatten(self, c):
        return linalg.vech(c, preserve_norm=False)

    def unflatten(self, v):
        return linalg.unvech(v, preserve_norm=False)


class NoTransport(AIRM):
    def transp(self, x, y, v):
        return v


class IsometryButNotParallel(AIRM):
    def transp(self, x, y, v):
        return linalg.congruence(linalg.invsqrtm(x) @ linalg.sqrtm(y), v)


class AbsoluteClamp(HalfLog):
    def chart(self, x):
        return linalg.logm(x, 1e-10) / 2


class SelfAdjoint(LCM):
    def adjoint(self, x, g):
        return self.differential(x, g)


class SquaredDistance(AIRM):
    def dist(self, x, y):
        return self.dist2(x, y)


class NaNDistance(AIRM):
    def dist(self, x, y):
        return super().dist(x, y) * torch.nan


class ArithmeticMean(AIRM):
    def mean(self, x, weights, n_iter):
        return (weights[..., None, None] * x).sum(-3)


class HalfStep(AIRM):
    def retr(self, x, u):
        return self.expmap(x, u / 2)


class ProjectedTransport(Stiefel):
    def transp(self, x, y, v):
        return self.proju(y, v)


def test_a_users_metric_passes():
    check_laws(HalfLog())


@pytest.mark.parametrize(
    "broken, law",
    [
        (WrongInverse, "exp_and_log_are_inverse"),
        (DroppedRootTwo, "coordinates"),
        (DroppedRootTwo, "coordinates_at_identity"),
        (NoTransport, "transport_is_isometry"),
        (IsometryButNotParallel, "transport_carries_velocity"),
        (AbsoluteClamp, "mean_is_stationary"),
        (SelfAdjoint, "gradient_of_dist2"),
        (SquaredDistance, "distance_axioms"),
        (NaNDistance, "norm_of_log_is_distance"),
        (ArithmeticMean, "mean_is_stationary"),
        (HalfStep, "retraction"),
        (ProjectedTransport, "transport_is_isometry"),
    ],
)
def test_a_broken_metric_is_caught(broken, law):
    with pytest.raises(LawViolation, match=f"^{law}: .* is off by .* rounding explains"):
        check_law(law, broken(), settings=settings(UNSHRUNK, max_examples=100))  # the default


def test_one_call_lists_the_broken_laws_and_no_others():
    with pytest.raises(LawViolation, match=f"breaks 2 of {len(LAWS)} laws") as caught:
        check_laws(NoTransport(), settings=settings(UNSHRUNK, max_examples=2))
    named = [line.split(":")[0].strip() for line in str(caught.value).splitlines()[1:]]
    assert named == ["transport_is_isometry", "transport_carries_velocity"]


def test_an_error_in_the_metric_names_the_law():
    class Unfinished(HalfLog):
        def inverse(self, y):
            raise NotImplementedError("later")

    with pytest.raises(LawViolation, match="geodesic: raised NotImplementedError: later"):
        check_law("geodesic", Unfinished(), settings=UNSHRUNK)


def test_bad_arguments():
    with pytest.raises(ValueError, match="one of distance_axioms.*got 'translate'"):
        check_law("translate", Stiefel())
    with pytest.raises(TypeError, match="instance of Metric"):
        check_laws(HalfLog)
