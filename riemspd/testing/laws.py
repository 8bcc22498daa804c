"""The laws. Each takes a manifold M and a sample s, and raises ``LawViolation`` if it fails."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.testing.sample import LawViolation, Sample, largest

Check = Callable[[Any, Sample], None]


class Law(NamedTuple):
    """A check, and the cases it applies to."""

    check: Check
    translates: bool  # it holds only where ``can_translate``
    near_origin: bool  # it involves the origin, beside which a matrix of 1e-26 is lost


LAWS: dict[str, Law] = {}


def _law(translates: bool = False, near_origin: bool = False) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        LAWS[check.__name__] = Law(check, translates, near_origin)
        return check

    return register


@_law()
def distance_axioms(M: Any, s: Sample) -> None:
    """Zero only on the diagonal, symmetric, and no longer than a detour."""
    xy, yx, xx, xz, zy = M.dist(
        torch.stack([s.x, s.y, s.x, s.x, s.z]), torch.stack([s.y, s.x, s.x, s.z, s.y])
    )
    s.equal_lengths("dist(x, x) = 0", xx, torch.zeros_like(xx))
    s.equal_lengths("dist(x, y) = dist(y, x)", xy, yx)
    s.equal_lengths("dist(x, y) ≤ dist(x, z) + dist(z, y)", xy, xy.minimum(xz + zy))
    s.equal_lengths("dist2 = dist²", M.dist2(s.x, s.y, keepdim=True), xy[..., None, None] ** 2, 2)
    distinct = (s.unique(s.x) - s.unique(s.y)).abs().amax((-2, -1)) > s.tolerance * s.x.abs().max()
    if (xy < 0).any() or (xy[distinct] == 0).any():
        raise LawViolation(f"dist(x, y) > 0 for x ≠ y fails: got {xy.min():.2g}")


@_law()
def exp_and_log_are_inverse(M: Any, s: Sample) -> None:
    """Each undoes the other."""
    s.equal_points("expmap(x, logmap(x, y)) = y", M.expmap(s.x, M.logmap(s.x, s.y)), s.y)
    s.equal_matrices("logmap(x, expmap(x, u)) = u", M.logmap(s.x, M.expmap(s.x, s.u)), s.u)


@_law()
def norm_of_log_is_distance(M: Any, s: Sample) -> None:
    """The inner product and the distance belong to one metric."""
    u, distance = M.logmap(s.x, s.y), M.dist(s.x, s.y)
    s.equal_lengths("norm(x, logmap(x, y)) = dist(x, y)", M.norm(s.x, u), distance)
    s.equal_lengths("inner(x, logmap(x, y)) = dist(x, y)²", M.inner(s.x, u), distance**2, 2)


@_law()
def transport_is_isometry(M: Any, s: Sample) -> None:
    """Transport keeps lengths and angles, and gives tangent vectors."""
    before = torch.stack([s.u, s.v])
    after = M.transp(s.x, s.y, before)
    s.equal_matrices("transp(x, y, u) is tangent at y", M.proju(s.y, after), after)
    s.equal_lengths("‖transp(u)‖ = ‖u‖", M.norm(s.y, after), M.norm(s.x, before))
    s.equal_lengths(
        "⟨transp(u), transp(v)⟩ = ⟨u, v⟩", M.inner(s.y, *after), M.inner(s.x, *before), 2
    )


@_law()
def transport_carries_velocity(M: Any, s: Sample) -> None:
    """A geodesic's velocity is parallel along it."""
    carried = M.transp(s.x, s.y, M.logmap(s.x, s.y))
    s.equal_matrices("transp(x, y, logmap(x, y)) = −logmap(y, x)", carried, -M.logmap(s.y, s.x))


@_law()
def gradient_of_dist2(M: Any, s: Sample) -> None:
    """Autograd and ``egrad2rgrad`` agree with ``logmap``, also where the points coincide."""
    if not s.representable(s.length**2 / largest(s.x)):
        return
    x, y = torch.stack([s.x, s.x]).requires_grad_(), torch.stack([s.y, s.x])
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(M.dist2(x, y).sum(), x)
    x = x.detach()
    expected = -2 * M.logmap(x, y)
    slope = linalg.dot(gradient, s.u)[..., 0, 0]
    s.equal_lengths("d dist2(·, y)[u] = −2⟨logmap(x, y), u⟩", slope, M.inner(x, expected, s.u), 2)
    # A metric that weighs directions very unequally magnifies the gradient's own rounding.
    magnified = M.egrad2rgrad(x, gradient.abs().max() * torch.ones_like(x))
    unit = largest(x, y, expected, magnified)
    s.equal("grad dist2(·, y) = −2 logmap(x, y)", M.egrad2rgrad(x, gradient), expected, unit)


@_law()
def retraction(M: Any, s: Sample) -> None:
    """``retr`` and ``expmap`` start at x with velocity u, and ``retr`` never leaves."""
    h = torch.finfo(s.x.dtype).eps ** (1 / 3)  # the central difference then errs by h³ = eps
    for name in "retr", "expmap":
        back, still, forth = getattr(M, name)(s.x, torch.stack([-h * s.u, 0 * s.u, h * s.u]))
        s.equal_matrices(f"{name}(x, 0) = x", still, s.x)
        s.equal_matrices(f"{name}(x, hu) − {name}(x, −hu) = 2hu", forth - back, 2 * h * s.u)
    for name, u in ("u", s.u), ("proju(x, −2x)", M.proju(s.x, -2 * s.x)):
        s.on_manifold(f"retr(x, {name})", M.retr(s.x, u))
    y, v = M.retr_transp(s.x, s.u, s.v)
    s.equal_matrices("retr_transp ends at retr", y, M.retr(s.x, s.u))
    s.equal_matrices("retr_transp gives a tangent vector", M.proju(y, v), v)


@_law()
def geodesic(M: Any, s: Sample) -> None:
    """The geodesic follows ``expmap`` and divides the distance as t : 1 − t."""
    point, distance = M.geodesic(s.t, s.x, s.y), M.dist(s.x, s.y)
    expected = M.expmap(s.x, s.t * M.logmap(s.x, s.y))
    s.equal_points("geodesic(t, x, y) = expmap(x, t logmap(x, y))", point, expected)
    s.equal_lengths(
        "geodesic(t, x, y) is t of the distance from x, and 1 − t from y",
        M.dist(point, torch.stack([s.x, s.y])),
        torch.stack([s.t * distance, (1 - s.t) * distance]),
    )


def _average(values: Tensor, weights: Tensor) -> Tensor:
    return torch.tensordot((weights / weights.sum()).to(values), values, dims=1)


@_law()
def mean_is_stationary(M: Any, s: Sample) -> None:
    """The logarithms of the points, seen from their mean, average to zero."""
    slope = _average(M.logmap(M.mean(s.points, s.weights), s.points), s.weights)
    s.equal_matrices("Σ wᵢ logmap(mean, xᵢ) = 0", slope, torch.zeros_like(s.x))
    s.equal_points(
        "mean(x, y) = geodesic(1/2, x, y)", M.mean(s.points[:2]), M.geodesic(0.5, s.x, s.y)
    )


@_law()
def median_is_least(M: Any, s: Sample) -> None:
    """No point of the data, nor their mean, has a smaller sum of distances than the median."""
    rivals = torch.stack([M.median(s.points, s.weights), M.mean(s.points, s.weights), *s.points])
    costs = _average(M.dist(rivals, s.points[:, None]), s.weights)
    s.equal_lengths("Σ wᵢ dist(median, xᵢ) is least", costs[0], costs.amin(0))


@_law()
def variance(M: Any, s: Sample) -> None:
    """The variance is the mean squared distance to the mean."""
    expected = _average(M.dist2(M.mean(s.points, s.weights), s.points), s.weights)
    s.equal_lengths("variance = Σ wᵢ dist2(mean, xᵢ)", M.variance(s.points, s.weights), expected, 2)


@_law()
def cdist_is_dist(M: Any, s: Sample) -> None:
    """``cdist`` holds the distance of every pair."""
    x = s.points.movedim(0, -3)
    expected = M.dist(x.unsqueeze(-3), x.unsqueeze(-4))
    s.equal_lengths("cdist(x) = dist(xᵢ, xⱼ)", M.cdist(x), expected)
    s.equal_lengths("cdist(x, y) = dist(xᵢ, yⱼ)", M.cdist(x, x[..., 1:, :, :]), expected[..., 1:])


def _coordinates(M: Any, s: Sample, base: Tensor | None) -> None:
    vectors = M.to_vector(s.points, base)
    found = M.from_vector(vectors, base, like=s.x)
    s.equal_points("from_vector(to_vector(x)) = x", found, s.points)
    if vectors.shape[-1] != M.dimension(s.x.shape, s.x.dtype):
        raise LawViolation(f"dimension is not the length of to_vector, {vectors.shape[-1]}")
    base = M.origin_like(s.x) if base is None else base
    logs = M.logmap(base, s.points)
    s.equal_lengths(
        "to_vector(x)·to_vector(y) = ⟨logmap(base, x), logmap(base, y)⟩",
        (vectors[:, None] * vectors).sum(-1),
        M.inner(base, logs[:, None], logs),
        2,
    )


@_law()
def coordinates(M: Any, s: Sample) -> None:
    """``to_vector`` is ``logmap`` in an orthonormal basis, and ``from_vector`` undoes it."""
    _coordinates(M, s, s.x)


@_law(near_origin=True)
def coordinates_at_identity(M: Any, s: Sample) -> None:
    """The same with no base point, which means the identity or its first columns."""
    _coordinates(M, s, None)
    explicit = M.to_vector(s.x, M.origin_like(s.x))
    s.equal_lengths("to_vector(x) = to_vector(x, I)", M.to_vector(s.x), explicit)


@_law(translates=True, near_origin=True)
def translate(M: Any, s: Sample) -> None:
    """Translation moves a batch's mean from the source to the target."""
    source, identity = M.mean(s.points, s.weights), M.origin_like(s.x).expand_as(s.x)
    for target, expected in (s.y, s.y), (None, identity):
        moved = M.translate(s.points, source, target)
        s.on_manifold("translate(x)", moved)
        s.equal_matrices("mean(translate(x, mean(x), m)) = m", M.mean(moved, s.weights), expected)
    s.equal_matrices("translate(I, target=m) = m", M.translate(identity, None, s.y), s.y)


@_law(translates=True, near_origin=True)
def dilate(M: Any, s: Sample) -> None:
    """Dilation follows the geodesic from the identity, and stays in the manifold beyond x."""
    expected = M.geodesic(s.t, M.origin_like(s.x), s.x)
    s.equal_points("dilate(x, t) = geodesic(t, I, x)", M.dilate(s.x, s.t), expected)
    s.on_manifold("dilate(x, 4)", M.dilate(s.x, 4.0))
