"""What the optimisers need of a manifold beyond geoopt's interface."""

import functools
import math

import geoopt
import torch
from torch import Tensor

from riemspd import linalg
from riemspd.manifolds import Manifold

_CONSTANT_NORM = (Manifold, geoopt.Stiefel, geoopt.Sphere)


class Geometry:
    """A manifold, with the two further operations that a step needs."""

    def __init__(self, manifold: geoopt.Manifold) -> None:
        self.egrad2rgrad, self.retr = manifold.egrad2rgrad, manifold.retr
        self.retr_transp = manifold.retr_transp
        self.mean_square = functools.partial(mean_square, manifold)
        self.decay = functools.partial(decay, manifold)


def curved_manifold(param: Tensor) -> geoopt.Manifold | None:
    """The parameter's manifold, or None if it is an ordinary parameter."""
    manifold = getattr(param, "manifold", None)
    return None if manifold is None or type(manifold) is geoopt.Euclidean else manifold


def mean_square(manifold: geoopt.Manifold, x: Tensor, u: Tensor) -> Tensor:
    """Adam's second moment of U: its squared norm, for a matrix divided among the entries."""
    manifold = _unscaled(manifold)
    if isinstance(manifold, geoopt.ProductManifold):
        parts = zip(manifold.manifolds, *map(manifold.unpack_tensor, (x, u)), strict=True)
        return manifold.pack_point(*(mean_square(m, p, v).expand_as(v) for m, p, v in parts))
    square = manifold.component_inner(x, u)
    if manifold.ndim < 2 or isinstance(manifold, geoopt.Euclidean):
        return square
    return square / (math.prod(x.shape[-manifold.ndim :]) * (2 if x.is_complex() else 1))


def decay(manifold: geoopt.Manifold, x: Tensor) -> Tensor:
    """The Riemannian gradient of the weight-decay penalty.

    The penalty is dist(X, I)²/2 for a positive definite or correlation matrix. There is none on
    riemspd's other manifolds, where no point is special, and it is ‖X‖²/2 elsewhere.
    """
    manifold = _unscaled(manifold)
    if isinstance(manifold, geoopt.ProductManifold):
        return manifold.pack_point(*map(decay, manifold.manifolds, manifold.unpack_tensor(x)))
    symmetric = isinstance(manifold, Manifold) and manifold.metric.symmetric
    if symmetric or isinstance(manifold, geoopt.SymmetricPositiveDefinite):
        return -manifold.logmap(x, linalg.identity_like(x))
    if isinstance(manifold, _CONSTANT_NORM):
        # Projecting X would leave rounding errors, which Adam scales up to full steps.
        return torch.zeros_like(x)
    return manifold.egrad2rgrad(x, x)


def _unscaled(manifold: geoopt.Manifold) -> geoopt.Manifold:
    while isinstance(manifold, geoopt.Scaled):
        manifold = manifold.base
    return manifold
