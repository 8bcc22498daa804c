"""One suite of laws over every manifold, each metric's own invariances, and a second opinion."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyriemann.geometry import distance, mean

from riemspd import linalg
from riemspd.manifolds import SPD, Correlation, Grassmann, Stiefel
from riemspd.testing import check_law, check_laws, laws_for, stiefel_points
from riemspd.testing.sample import samples

MANIFOLDS = {
    "AIRM": SPD("AIRM"),
    "LEM": SPD("LEM"),
    "LCM": SPD("LCM"),
    "PEM": SPD("PEM", power=0.5),
    "PEM-": SPD("PEM", power=-0.5),
    "BW": SPD("BW"),
    "OLM": Correlation("OLM"),
    "LSM": Correlation("LSM"),
    "ECM": Correlation("ECM"),
    "Grassmann": Grassmann(),
    "Stiefel": Stiefel(),
}
SPD_NAMES = [name for name, M in MANIFOLDS.items() if isinstance(M, SPD)]
COMPLEX_NAMES = [*SPD_NAMES, "Grassmann", "Stiefel"]


def law_cases():
    """Stiefel's statistics search for a geodesic at every step, which takes long."""
    for name, M in MANIFOLDS.items():
        for law in laws_for(M):
            slow = name == "Stiefel" and law.startswith(("mean", "median", "variance"))
            yield pytest.param(name, law, marks=[pytest.mark.slow] * slow)


@pytest.mark.parametrize("name, law", list(law_cases()))
def test_law(name, law):
    check_law(law, MANIFOLDS[name])


@pytest.mark.parametrize("name", ["AIRM", "Grassmann", "Stiefel"])
def test_laws_on_one_complex_case(name):
    check_laws(MANIFOLDS[name], dtype=torch.complex128, settings=settings(max_examples=1))


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in SPD_NAMES)) for n in MANIFOLDS]
)
def test_laws_in_single_precision(name):
    check_laws(MANIFOLDS[name], dtype=torch.float32)


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPLEX_NAMES)
@pytest.mark.parametrize("dtype", [torch.complex128, torch.complex64], ids=str)
def test_laws_for_complex_points(name, dtype):
    check_laws(MANIFOLDS[name], dtype=dtype)


def draw(data, name, near_identity=False, real=False):
    dtypes = (
        [torch.float64] if real or name not in COMPLEX_NAMES else [torch.complex128, torch.float64]
    )
    dtype = data.draw(st.sampled_from(dtypes))
    return MANIFOLDS[name], data.draw(samples(MANIFOLDS[name], dtype, near_identity))


def rotation(data, s, n=None):
    n = n or s.x.shape[-2]
    return data.draw(stiefel_points(n, n, dtype=s.x.dtype))


def assert_invariant(M, s, function):
    moved = M.dist(function(s.x), function(s.y))
    s.equal_lengths("dist(f(x), f(y)) = dist(x, y)", moved, M.dist(s.x, s.y))


@pytest.mark.parametrize("name", ["AIRM", "LEM", "PEM", "PEM-", "BW"])
@given(st.data())
def test_invariant_to_rotation(name, data):
    M, s = draw(data, name)
    q = rotation(data, s)
    assert_invariant(M, s, lambda x: linalg.sym(q @ x @ q.mH))


@given(st.data())
def test_airm_is_invariant_to_any_mixing(data):
    M, s = draw(data, "AIRM")
    n = s.x.shape[-1]
    w = rotation(data, s) * torch.linspace(1, 2, n) @ rotation(data, s)
    assert_invariant(M, s, lambda x: linalg.sym(w @ x @ w.mH))


@pytest.mark.parametrize("name", ["AIRM", "LEM"])
@given(st.data())
def test_invariant_to_inversion(name, data):
    assert_invariant(*draw(data, name), lambda x: linalg.sym(x.inverse()))


@pytest.mark.parametrize(
    "name, degree", [("AIRM", 0), ("LEM", 0), ("PEM", 0.5), ("PEM-", -0.5), ("BW", 0.5)]
)
@given(st.data(), st.sampled_from([1e-12, 1e6]))
def test_a_change_of_unit_scales_all_distances_alike(name, degree, data, unit):
    M, s = draw(data, name)
    scaled = M.dist(unit * s.x, unit * s.y) / unit**degree
    s.equal_lengths("dist(cx, cy) = cᵈ dist(x, y)", scaled, M.dist(s.x, s.y))


@pytest.mark.parametrize("name", ["OLM", "LSM"])
@given(st.data())
def test_invariant_to_the_order_of_channels(name, data):
    M, s = draw(data, name)
    order = data.draw(st.permutations(range(s.x.shape[-1])).map(lambda order: order[::-1]))
    assert_invariant(M, s, lambda x: x[..., order, :][..., order])


@given(st.data())
def test_lsm_is_invariant_to_inversion(data):
    M, s = draw(data, "LSM")
    assert_invariant(M, s, lambda x: M.projx(x.inverse()))


@pytest.mark.parametrize("name", ["LCM", "OLM", "ECM"])
@given(st.data())
def test_invariant_to_the_signs_of_channels(name, data):
    M, s = draw(data, name)
    signs = (-1) ** torch.arange(s.x.shape[-1])
    assert_invariant(M, s, lambda x: signs[:, None] * x * signs)


@pytest.mark.parametrize("name", ["AIRM", "LEM", "LCM", "OLM", "LSM", "ECM"])
@given(st.data())
def test_translation_is_an_isometry(name, data):
    M, s = draw(data, name, near_identity=True)
    assert_invariant(M, s, lambda x: M.translate(x, s.z, s.y))


@pytest.mark.parametrize("name", ["AIRM", "LEM", "LCM"])
@given(st.data())
def test_the_mean_does_not_swell(name, data):
    M, s = draw(data, name)
    s.equal("logdet(mean) = mean(logdet)", M.mean(s.points).logdet(), s.points.logdet().mean(0), 1)


@pytest.mark.parametrize("name", ["Grassmann", "Stiefel"])
@given(st.data())
def test_invariant_to_rotations_on_both_sides(name, data):
    M, s = draw(data, name)
    left, right = (rotation(data, s, size) for size in s.x.shape[-2:])
    assert_invariant(M, s, lambda x: left @ x @ right)


@given(st.data())
def test_grassmann_ignores_each_points_basis(data):
    M, s = draw(data, "Grassmann")
    p = s.x.shape[-1]
    turned = s.points @ data.draw(stiefel_points(p, p, s.points.shape[:-2], dtype=s.x.dtype))
    s.equal_lengths("dist(xq, yr) = dist(x, y)", M.dist(*turned[:2]), M.dist(s.x, s.y))
    s.equal_lengths("to_vector(yq)", M.to_vector(turned, s.x), M.to_vector(s.points, s.x))
    s.equal_points("mean(xq) = mean(x)", M.mean(turned), M.mean(s.points))


def power_euclidean(p):
    return partial(distance.distance_poweuclid, p=p), partial(mean.mean_poweuclid, p=p)


def converged(function):
    return partial(function, tol=1e-14, maxiter=500)


PYRIEMANN = {
    "AIRM": (distance.distance_riemann, converged(mean.mean_riemann)),
    "LEM": (distance.distance_logeuclid, mean.mean_logeuclid),
    "LCM": (distance.distance_logchol, mean.mean_logchol),
    "PEM": power_euclidean(0.5),
    "PEM-": power_euclidean(-0.5),
    "BW": (distance.distance_wasserstein, converged(mean.mean_wasserstein)),
}


@pytest.mark.parametrize("name", SPD_NAMES)
@given(st.data())
def test_agrees_with_pyriemann(name, data):
    # Near the identity, since pyRiemann's tolerances are absolute.
    M, s = draw(data, name, near_identity=True, real=name == "LCM")
    their_distance, their_mean = PYRIEMANN[name]
    x = s.points.reshape(3, -1, *s.x.shape[-2:])[:, 0]
    # Squared, since its Bures-Wasserstein distance is the root of a difference of traces.
    expected = x.real.new_tensor(their_distance(x[0].numpy(), x[1].numpy())) ** 2
    s.equal_lengths("dist² = pyRiemann's", M.dist2(x[0], x[1]), expected, 2)
    expected = x.new_tensor(their_mean(x.numpy(), sample_weight=s.weights.numpy()))
    s.equal_matrices("mean = pyRiemann's", M.mean(x, s.weights), expected)
