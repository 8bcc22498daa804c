"""The geometry of a step in NumPy, for one small real weight on the host.

There, torch's cost for each call is several times that of the arithmetic. Anything unusual raises
``Unsure``, which leaves the step, and any error, to the manifold itself.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd.backends import table
from riemspd.backends.small.matrix import DOUBLE, MAX_SIZE, Matrix, require
from riemspd.manifolds import AIRM, SPD, Stiefel


def _sym(x: NDArray) -> NDArray:
    return (x + x.T) * 0.5


class Frames:
    """As :class:`riemspd.Stiefel`."""

    def egrad2rgrad(self, x: NDArray, u: NDArray) -> NDArray:
        return u - x.dot(_sym(x.T.dot(u)))

    def mean_square(self, x: NDArray, u: NDArray) -> NDArray:
        return np.vdot(u, u).reshape(1, 1) / u.size

    def decay(self, x: NDArray) -> NDArray:
        return np.zeros_like(x)

    def retr(self, x: NDArray, u: NDArray) -> NDArray:
        require(np.vdot(u, u) < 16)  # so that QR by Cholesky loses at most a digit
        moved = x + u
        return moved.dot(Matrix(moved.T.dot(moved), DOUBLE).whitener().T)

    def retr_transp(self, x: NDArray, u: NDArray, v: NDArray) -> tuple[NDArray, NDArray]:
        y = self.retr(x, u)
        return y, self.egrad2rgrad(y, v)


class Cone:
    """As :class:`riemspd.SPD` under AIRM, at one point."""

    def __init__(self, x: NDArray, eps: float) -> None:
        self.point = Matrix(x, eps)

    def _frame(self, u: NDArray) -> NDArray:
        whitener = self.point.whitener()
        return whitener.dot(u).dot(whitener.T)

    def egrad2rgrad(self, x: NDArray, u: NDArray) -> NDArray:
        return _sym(x.dot(u).dot(x))

    def mean_square(self, x: NDArray, u: NDArray) -> NDArray:
        framed = self._frame(u)
        return np.vdot(framed, framed).reshape(1, 1) / u.size

    def decay(self, x: NDArray) -> NDArray:
        return _sym(x.dot(self.point.log()))

    def retr(self, x: NDArray, u: NDArray) -> NDArray:
        return self.retr_transp(x, u, u)[0]

    def retr_transp(self, x: NDArray, u: NDArray, v: NDArray) -> tuple[NDArray, NDArray]:
        factor = self.point.factor().dot(Matrix(_sym(self._frame(u)) * 0.5, DOUBLE).exp())
        y = factor.dot(factor.T)
        Matrix(y, self.point.eps).padded_factor()  # it must stay definite in the weight's dtype
        return y, _sym(factor.dot(self._frame(v)).dot(factor.T))


def suits(param: Any) -> bool:
    """Whether a parameter whose values may be read can be stepped here."""
    manifold = param.manifold
    known = type(manifold) is Stiefel or (type(manifold) is SPD and type(manifold.metric) is AIRM)
    small = param.ndim == 2 and param.shape[0] <= MAX_SIZE
    usual = param.dtype in (torch.float32, torch.float64) and "retr_transp" not in vars(manifold)
    return known and small and usual and table.forced is None


def geometry_at(param: Any, x: NDArray) -> Frames | Cone:
    """The geometry for a parameter that ``suits``, whose values are x."""
    return Frames() if type(param.manifold) is Stiefel else Cone(x, torch.finfo(param.dtype).eps)


def to_array(x: Tensor) -> NDArray:
    return x.numpy(force=True).astype(np.float64, order="C")


def to_tensor(x: NDArray, like: Tensor) -> Tensor:
    """A tensor that will be finite in the dtype of ``like``."""
    require(np.vdot(x, x) < 1e60)
    return torch.from_numpy(x if like.dtype == torch.float64 else x.astype(np.float32))
