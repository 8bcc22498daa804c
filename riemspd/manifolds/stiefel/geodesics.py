"""Geodesics of the Stiefel manifold from a point and a velocity.

With Ω = UXᴴ − XUᴴ and A = XᴴU, the geodesic is exp(tΩ) X exp(−tA).
"""

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.backends import plain
from riemspd.linalg import matmul
from riemspd.manifolds.orthonormal import flow, rotated

_STRIDE, _TERMS = 2, 24  # 2²⁴/24! is below double precision
_STRIDES = 10  # where nothing may be read back: enough for any shortest geodesic


def tangent_part(x: Tensor, u: Tensor) -> Tensor:
    """U − X sym(XᴴU)."""
    a = plain.product(x.mH, u)
    return torch.sub(u, plain.product(x, a + a.mH), alpha=0.5)


def _carried(x: Tensor, u: Tensor, w: Tensor) -> Tensor:
    """exp(Ω) W exp(−A)."""
    a = matmul(x.mH, u)
    return rotated(x, u, w - matmul(w, matmul(a, flow(-a))))


def endpoint(x: Tensor, u: Tensor) -> Tensor:
    """The geodesic at t = 1."""
    return _carried(x, u, x)


def parallel_transport(x: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """V carried to t = 1 by the Levi-Civita connection.

    Write V(t) = exp(tΩ) W(t) exp(−tA). It is parallel when its derivative has no tangent part,
    which is an equation with constant coefficients: W' = tangent_part(WA − ΩW).
    """
    a, strides = matmul(x.mH, u), _strides(u.detach())
    for _ in range(strides):
        term = v
        for order in range(1, _TERMS):
            spin = matmul(u, matmul(x.mH, term)) - matmul(x, matmul(u.mH, term))
            term = tangent_part(x, matmul(term, a) - spin) / (order * strides)
            v = v + term
    return _carried(x, u, v)


def _strides(u: Tensor) -> int:
    """Into how many pieces the way must be cut, for a Taylor series to cover each."""
    square = linalg.gram(u.mH)
    speed = linalg.frobenius(matmul(square, square)) ** 0.25  # a little over the spectral norm
    needed = 3 * speed / _STRIDE
    if checks.can_wait(u) and needed.numel():
        return int(checks.unwrapped(needed).nan_to_num(0.0, 0.0).max()) + 1
    checks.refuse(
        needed > _STRIDES, "A geodesic is too long to follow here. Call this eagerly, or use retr."
    )
    return _STRIDES
