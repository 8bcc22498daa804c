"""The built-in metrics on one pair of matrices, for ``linalg.on_few``.

These are the textbook formulas. Close pairs and other hard cases go to the metrics themselves.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riemspd.backends.small.matrix import DOUBLE, Matrix, compose, in_range, require, symmetric
from riemspd.manifolds.metric import Metric
from riemspd.manifolds.spd.airm import AIRM
from riemspd.manifolds.spd.bw import BW
from riemspd.manifolds.spd.lcm import LCM
from riemspd.manifolds.spd.lem import LEM
from riemspd.manifolds.spd.pem import PEM


def _norm(x: NDArray) -> float:
    return math.sqrt(np.vdot(x, x))


def _congruence(w: NDArray, x: NDArray) -> NDArray:
    return w.dot(x).dot(w.T)


def _point(x: NDArray, like: Matrix) -> NDArray:
    """x, if it will still be definite in the dtype of ``like``."""
    x = symmetric(x)
    Matrix(x, like.eps).padded_factor()
    return x


@functools.cache
def _triangle(n: int, upper: bool) -> tuple[NDArray, NDArray]:
    rows, columns = np.triu_indices(n) if upper else np.tril_indices(n)
    return rows * n + columns, np.where(rows == columns, 1, math.sqrt(2))


@functools.cache
def _lower_half(n: int) -> NDArray:
    return np.tri(n) - np.eye(n) / 2


@functools.cache
def _identity(n: int, eps: float) -> Matrix:
    return Matrix(np.eye(n), eps)


class _Framed:
    """The operations that follow from the four methods of a ``Metric``."""

    frame: Callable[..., NDArray]
    unframe: Callable[..., NDArray]
    displacement: Callable[..., NDArray]
    displace: Callable[..., NDArray]

    def dist(self, x: Matrix, y: Matrix) -> float:
        return in_range(_norm(self.displacement(x, y)))

    def dist2(self, x: Matrix, y: Matrix) -> float:
        return in_range(self.dist(x, y) ** 2)

    def inner(self, x: Matrix, u: Matrix, v: Matrix | None = None) -> float:
        a = self.frame(x, u.entries())
        return in_range(np.vdot(a, a if v is None else self.frame(x, v.entries())))

    def logmap(self, x: Matrix, y: Matrix) -> NDArray:
        return symmetric(self.unframe(x, self.displacement(x, y)))

    def expmap(self, x: Matrix, u: Matrix) -> NDArray:
        return _point(self.displace(x, self.frame(x, u.entries())), x)

    def transp(self, x: Matrix, y: Matrix, v: Matrix) -> NDArray:
        return symmetric(self.unframe(y, self.frame(x, v.entries())))

    def geodesic(self, t: float, x: Matrix, y: Matrix) -> NDArray:
        return _point(self.displace(x, t * self.displacement(x, y)), x)

    def to_vector(self, x: Matrix, base: Matrix | None = None) -> NDArray:
        return self.flatten(self.displacement(base or _identity(x.n, x.eps), x))

    def to_floored_vector(self, floor: float, x: Matrix) -> NDArray:
        return self.to_vector(x.floored(floor))

    def flatten(self, c: NDArray) -> NDArray:
        index, weights = _triangle(len(c), True)
        return symmetric(c).take(index) * weights


class _AIRM(_Framed):
    def frame(self, x: Matrix, u: NDArray) -> NDArray:
        return _congruence(x.whitener(), u)

    def unframe(self, x: Matrix, c: NDArray) -> NDArray:
        return _congruence(x.factor(), c)

    def displacement(self, x: Matrix, y: Matrix) -> NDArray:
        return compose(*x.relative_logs(y, True))

    def displace(self, x: Matrix, c: NDArray) -> NDArray:
        factor = x.factor().dot(Matrix(c / 2, x.eps).exp())
        return factor.dot(factor.T)

    def dist(self, x: Matrix, y: Matrix) -> float:
        logs = x.relative_logs(y, False)[0]
        return math.sqrt(logs.dot(logs))

    def _towards(self, t: float, x: Matrix, y: Matrix) -> NDArray:
        """A factor of the point at t."""
        logs, rows = x.relative_logs(y, True)
        return x.factor().dot(compose(np.exp(logs * (t / 2)), rows))

    def geodesic(self, t: float, x: Matrix, y: Matrix) -> NDArray:
        factor = self._towards(t, x, y)
        return _point(factor.dot(factor.T), x)

    def transp(self, x: Matrix, y: Matrix, v: Matrix) -> NDArray:
        return symmetric(_congruence(self._towards(1, x, y).dot(x.whitener()), v.entries()))

    def translate(self, x: Matrix, source: Matrix) -> NDArray:
        factor = source.rotation().T.dot(source.whitener().dot(x.factor()))
        return symmetric(factor.dot(factor.T))

    def to_vector(self, x: Matrix, base: Matrix | None = None) -> NDArray:
        if base is None:
            return self.flatten(x.log())
        logs, rows = base.relative_logs(x, True)
        return self.flatten(compose(logs, rows.dot(base.rotation())))


class _Spectral(_Framed):
    """The chart Xᵖ/p, or for p = 0 log X."""

    def __init__(self, power: float) -> None:
        self.power = power

    def frame(self, x: Matrix, u: NDArray) -> NDArray:
        rows = x.spectrum()[1]
        return _congruence(rows.T, _congruence(rows, u) * x.slopes(self.power))

    def unframe(self, x: Matrix, c: NDArray) -> NDArray:
        rows = x.spectrum()[1]
        return _congruence(rows.T, _congruence(rows, c) / x.slopes(self.power))

    def displacement(self, x: Matrix, y: Matrix) -> NDArray:
        if self.power:
            gap = (y.power(self.power) - x.power(self.power)) / self.power
            size = x.spectrum()[0][-1 if self.power > 0 else 0] ** self.power * 2 / abs(self.power)
        else:
            unit = x.definite_spectrum()[0][-1]
            gap, size = y.log(unit) - x.log(unit), 4.0
        x.require_apart(_norm(gap), size)
        return gap

    def dist(self, x: Matrix, y: Matrix) -> float:
        # In the two eigenbases, the difference is (f(μj) - f(λi)) times their overlap.
        (first, rows), (second, others) = x.definite_spectrum(), y.definite_spectrum()
        if self.power:
            first, second = x.powered(self.power), y.powered(self.power)
            gaps, size = second - first[:, None], 2 * max(first[0], first[-1])
        else:
            gaps, size = np.log(second / first[:, None]), 4.0
        gap = _norm(gaps * rows.dot(others.T))
        x.require_apart(gap, size)
        return in_range(gap / abs(self.power or 1))

    def displace(self, x: Matrix, c: NDArray) -> NDArray:
        if self.power:
            require(abs(self.power) > 0.1)  # or the root would amplify rounding
            return Matrix(x.power(self.power) + self.power * c, x.eps).power(1 / self.power)
        unit = x.definite_spectrum()[0][-1]
        return unit * Matrix(x.log(unit) + c, x.eps).exp()

    def to_floored_vector(self, floor: float, x: Matrix) -> NDArray:
        x = x.floored(floor)
        return self.to_vector(x) if self.power else self.flatten(x.log())


def _diagonal(x: NDArray) -> NDArray:
    """A view to write to, of a contiguous matrix."""
    return x.ravel("K")[:: len(x) + 1]


class _LCM(_Framed):
    def frame(self, x: Matrix, u: NDArray) -> NDArray:
        whitened = _congruence(x.whitener(), u) * _lower_half(x.n)
        c = x.factor().dot(whitened)
        _diagonal(c)[:] = _diagonal(whitened)
        return c

    def unframe(self, x: Matrix, c: NDArray) -> NDArray:
        low = x.factor()
        _diagonal(c)[:] *= low.diagonal()
        half = c.dot(low.T)
        return np.ascontiguousarray(half + half.T)

    def displacement(self, x: Matrix, y: Matrix) -> NDArray:
        a, b = x.factor(), y.factor()
        gap = b - a
        _diagonal(gap)[:] = np.log(b.diagonal() / a.diagonal())
        x.require_apart(_norm(gap), math.sqrt(x.trace()) + 1)
        return gap

    def displace(self, x: Matrix, c: NDArray) -> NDArray:
        require(abs(c.diagonal()).max() < 30)
        low = x.factor() + c
        _diagonal(low)[:] = x.factor().diagonal() * np.exp(c.diagonal())
        return low.dot(low.T)

    def flatten(self, c: NDArray) -> NDArray:
        in_range(_norm(c))
        return c.take(_triangle(len(c), False)[0])


class _BW(_Framed):
    def _residual(self, x: Matrix, y: Matrix) -> NDArray:
        """The least difference between factors of X and of Y."""
        low, other = x.factor(), y.factor()
        left, _, right = np.linalg.svd(other.T.dot(low))
        residual = other.dot(left.dot(right)) - low
        x.require_apart(_norm(residual), math.sqrt(x.trace()))
        return residual

    def dist(self, x: Matrix, y: Matrix) -> float:
        if x.n <= 12:  # where the singular vectors cost next to nothing
            return in_range(_norm(self._residual(x, y)))
        other, upper = y.padded_factor()[:-1], x.padded_factor()[:-1]
        traces = float(np.vdot(other, other) + np.vdot(upper, upper))
        cross = other.dot(upper.T) / traces
        squares = Matrix(cross.T.dot(cross), DOUBLE).spectrum(vectors=False)[0].tolist()
        if squares[0] > 1e-12 * squares[-1]:
            share = 1 - 2 * sum(map(math.sqrt, squares))
            # Its rounding error, in units of eps times the condition number σmax/σmin.
            error = math.sqrt(squares[0] / squares[-1]) + math.sqrt(squares[-1])
            if error < share * (8 if x.eps == DOUBLE else 1e6):
                return in_range(math.sqrt(share * traces))
        return in_range(_norm(self._residual(x, y)))

    def _lyapunov(self, x: Matrix, u: NDArray, root: bool) -> NDArray:
        values, rows = x.definite_spectrum()
        sums = values + values[:, None]
        return _congruence(rows.T, _congruence(rows, u) / (np.sqrt(2 * sums) if root else sums))

    def frame(self, x: Matrix, u: NDArray) -> NDArray:
        return self._lyapunov(x, u, root=True)

    def logmap(self, x: Matrix, y: Matrix) -> NDArray:
        half = self._residual(x, y).dot(x.factor().T)
        return symmetric(np.ascontiguousarray(half + half.T))

    def displacement(self, x: Matrix, y: Matrix) -> NDArray:
        return self.frame(x, self.logmap(x, y))

    def expmap(self, x: Matrix, u: Matrix) -> NDArray:
        stretch = self._lyapunov(x, u.entries(), root=False) + _identity(x.n, x.eps).raw
        Matrix(stretch, x.eps).padded_factor()
        return _point(_congruence(stretch, x.raw), x)

    def geodesic(self, t: float, x: Matrix, y: Matrix) -> NDArray:
        factor = x.factor() + t * self._residual(x, y)
        return _point(factor.dot(factor.T), x)

    transp: Any = None


_FIXED = {AIRM: _AIRM(), LEM: _Spectral(0.0), LCM: _LCM(), BW: _BW()}


def formula(metric: Metric, operation: str) -> Callable | None:
    """The short form of an operation, if there is one. A user's subclass has none."""
    formulas = _Spectral(metric.power) if type(metric) is PEM else _FIXED.get(type(metric))
    return getattr(formulas, operation, None)
