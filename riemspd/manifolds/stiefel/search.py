"""The geodesic between two points of the Stiefel manifold.

A polynomial path between them is pulled taut: its energy, by Lobatto's rule, is minimised as a
mean's cost is, so it has the same implicit derivatives. Memory stays O(np) for each pair.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from riemspd import _torch, checks, linalg
from riemspd.backends.plain import product
from riemspd.manifolds.orthonormal import generic_like
from riemspd.manifolds.stiefel.geodesics import endpoint, tangent_part
from riemspd.stats.descent import Slope
from riemspd.stats.mean import centre_of

_DEGREE = 14  # which resolves a shortest geodesic to double precision
_ENTRIES = 2**17  # of the points that are searched between at a time
_NO_GEODESIC = (
    "the points are almost as far apart as they can be. Compare closer points, or use the "
    "chordal distance ‖x − y‖."
)
_APART = (
    "their determinants have opposite signs. Negate one column of y to bring it into the same "
    "component."
)


class _Rule(NamedTuple):
    """Matrices that act on a path's values at the nodes. Its start, which is 0, is left out."""

    times: Tensor  # of the inner nodes, as a column
    momentum: Tensor  # the velocity at every node, times that node's weight
    tension: Tensor  # the gradient of the energy
    relax: Tensor  # the inverse of ``tension`` on the inner nodes


def _lobatto() -> list[list]:
    legendre = np.polynomial.Legendre.basis(_DEGREE)
    inner = np.sort(legendre.deriv().roots().real)
    inner -= legendre.deriv()(inner) / legendre.deriv(2)(inner)
    nodes = np.r_[-1, inner, 1]
    heights = legendre(nodes)
    velocity = 2 * heights[:, None] / heights / (nodes[:, None] - nodes + np.eye(len(nodes)))
    velocity = (velocity - np.diag(velocity.sum(1)))[:, 1:]
    momentum = velocity / (_DEGREE * (_DEGREE + 1) * heights[:, None] ** 2)
    tension = velocity.T @ momentum
    parts = (inner[:, None] + 1) / 2, momentum, tension, np.linalg.inv(tension[:-1, :-1])
    return [part.tolist() for part in parts]


_NUMBERS = _lobatto()


def _new_rule(dtype: torch.dtype, device: torch.device) -> _Rule:
    return _Rule(*[torch.tensor(part, dtype=dtype, device="cpu").to(device) for part in _NUMBERS])


_cached_rule = functools.cache(torch.inference_mode(False)(_new_rule))


def _rule(like: Tensor) -> _Rule:
    fleeting = _torch.traced(like) or _torch.in_func_transform()  # tensors made there die with it
    return (_new_rule if fleeting else _cached_rule)(like.dtype, like.device)


def _with_end(path: Tensor, gap: Tensor) -> Tensor:
    return torch.cat([path, gap.flatten(-2)[..., None, :]], -2)


class _Tightening(linalg.Describable):
    """The descent of a path from X to X + gap. It has a row Y(t) − X for each inner node.

    Working with differences from X keeps the relative accuracy of close pairs.
    """

    def start(self, x: Tensor, gap: Tensor) -> Tensor:
        straight = _rule(x).times * gap.flatten(-2)[..., None, :]
        return linalg.replace_where(straight, linalg.frobenius(gap) > 1 / 4, _arched, x, gap)

    def downhill(self, path: Tensor, x: Tensor, gap: Tensor) -> Slope:
        rule, shape, whole = _rule(x), x.shape[-2:], _with_end(path, gap)
        offsets, forces = path.unflatten(-1, shape), product(rule.tension, whole)
        x = x[..., None, :, :]
        points = x + offsets
        along_manifold = tangent_part(points, forces[..., :-1, :].unflatten(-1, shape))
        excess = product(rule.relax, along_manifold.flatten(-2)).unflatten(-1, shape)
        # Drop the normal part of the step, and put in its place the way back to the manifold.
        normal = product(points.mH, excess) - product((x + points).mH, offsets) / 2
        direction = product(points, linalg.sym(normal)) - excess
        size = linalg.magnitude(gap).clamp(min=torch.finfo(x.dtype).tiny ** 0.5) / 4
        energy = linalg.dot(forces.detach(), whole.detach())
        return Slope(direction.flatten(-2), size, safe=1.0, longest=2.0**10, cost=energy)

    def advance(self, path: Tensor, step: Tensor) -> Tensor:
        return path + step


def _arched(x: Tensor, gap: Tensor) -> Tensor:
    """A path on the manifold, through the point nearest to the middle of the chord."""
    # Opposite columns have no one midpoint. A nudge in a generic direction chooses.
    nudge = torch.finfo(x.dtype).eps ** 0.375 * tangent_part(x, generic_like(x))
    middle = (linalg.polar(2 * x + gap + nudge) - x)[..., None, :, :]
    x, gap, times = x[..., None, :, :], gap[..., None, :, :], _rule(x.real).times[..., None]
    corner = middle * (1 - (2 * times - 1).abs()) + gap * (2 * times - 1).clamp(min=0)
    return (linalg.polar(x + corner) - x).flatten(-2)


def _velocity(x: Tensor, gap: Tensor) -> Tensor:
    """U = ΩX − XA. Ω and A are the same all along a geodesic, so their averages are used."""
    whole = _with_end(centre_of(_Tightening(), x, gap), gap)
    momenta = product(_rule(x).momentum, whole).unflatten(-1, x.shape[-2:])
    start = x[..., None, :, :]
    points = start + torch.nn.functional.pad(whole, (0, 0, 1, 0)).unflatten(-1, x.shape[-2:])
    spin = product(momenta, product(points.mH, start)) - product(points, product(momenta.mH, start))
    return tangent_part(x, spin.sum(-3) - product(x, product(points.mH, momenta).sum(-3)))


def _polish(x: Tensor) -> Tensor:
    """What makes nearly orthonormal columns orthonormal to working precision (Newton-Schulz)."""
    change = torch.zeros_like(x)
    for _ in range(3):
        point = x + change
        change = change - product(point, linalg.add_identity(linalg.gram(point.mH), -1.0)) / 2
    return change


def initial_velocity(x: Tensor, y: Tensor) -> Tensor:
    """The U with ``endpoint(x, u) = y``, computed in the highest precision."""
    dtype, (n, p) = x.dtype, x.shape[-2:]
    x, y = linalg.widest(x), linalg.widest(y)
    to_x, to_y = _polish(x), _polish(y)
    x, gap = torch.broadcast_tensors(x + to_x, (y - x) + (to_y - to_x))
    if has_two_components(x):
        apart = in_different_components(x, y)
        _refuse(apart, "No geodesic joins x and y", _APART)
        gap = gap * ~apart[..., None, None]
    chunks = (t.reshape(-1, n, p).split(max(1, _ENTRIES // (n * p))) for t in (x, gap))
    with checks.explaining(lambda _: ValueError(f"Found no geodesic from x to y: {_NO_GEODESIC}")):
        u = torch.cat([_velocity(*pair) for pair in zip(*chunks, strict=True)]).reshape(x.shape)
    miss = linalg.magnitude(endpoint(x.detach(), u.detach()) - x - gap)[..., 0, 0]
    _refuse(
        ~(miss <= torch.finfo(x.dtype).eps ** 0.5), "Found no geodesic from x to y", _NO_GEODESIC
    )
    return u.to(dtype)


def has_two_components(x: Tensor) -> bool:
    """Whether the manifold of such points falls into rotations and reflections."""
    return x.shape[-2] == x.shape[-1] and not x.is_complex()


@linalg.on_capable_device
def in_different_components(x: Tensor, y: Tensor) -> Tensor:
    """For which pairs of those, ``(...)``, one is a rotation and the other a reflection."""
    return torch.linalg.det(product(x.mT, y).detach()) < 0


def _refuse(failed: Tensor, problem: str, reason: str) -> None:
    def explain() -> ValueError:
        where = f" at index {linalg.first_index(failed)}" if failed.ndim else ""
        return ValueError(f"{problem}{where}: {reason}")

    checks.refuse(failed, f"{problem}: {reason}", explain)
