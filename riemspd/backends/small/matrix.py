"""One real symmetric matrix, which checks and factors itself when first asked."""

import functools
import math
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from riemspd.backends.tolerances import (
    ASYMMETRY,
    resolution,
    safe_floor,
    solver_noise,
    suspect_pivot,
)

MAX_SIZE = 128
WIDTH = 8  # rows are padded to a multiple of this
SMALLEST, LARGEST = 1e-30, 1e30  # sizes that are safe in float32
DOUBLE = 2.0**-52
_WORTH_ALIGNING = 48  # from this width, vectors that straddle cache lines cost more than the call


_noise = functools.cache(solver_noise)


class Unsure(Exception):
    """The input may be bad, or needs more care than the short path takes."""


@functools.cache
def routines() -> ModuleType:
    from riemspd.backends.small import routines

    return routines


def require(condition: bool) -> None:
    if not condition:
        raise Unsure


def in_range(size: float) -> float:
    if not (SMALLEST < abs(size) < LARGEST or size == 0):
        raise Unsure
    return size


def symmetric(x: NDArray) -> NDArray:
    """A contiguous array that is finite and nearly symmetric, made exactly so."""
    out = np.empty_like(x)
    in_range(routines().symmetrize(x, out, ASYMMETRY))
    return out


def _spectrum(a: NDArray, n: int, size: float, vectors: bool) -> tuple[NDArray, NDArray]:
    compiled = routines()
    compiled.tridiagonalize(a, n, size, vectors)
    require(compiled.diagonalize(a, n, size, vectors))
    return a[n, :n], a[n + 3 : 2 * n + 3, :n]


def compose(values: NDArray, rows: NDArray) -> NDArray:
    """The matrix with these eigenvalues, and these rows as eigenvectors."""
    return (rows.T * values).dot(rows)


class Matrix:
    """Contiguous float64 entries, which came in a dtype whose machine epsilon is ``eps``."""

    __slots__ = ("raw", "eps", "n", "_upper", "_whitener", "_spectrum", "_rotation")

    def __init__(self, raw: NDArray, eps: float) -> None:
        self.raw, self.eps, self.n = raw, eps, len(raw)
        self._upper: NDArray | None = None
        self._whitener: NDArray | None = None
        self._rotation: NDArray | None = None
        self._spectrum: tuple[NDArray, NDArray] | None = None

    def _rows(self, count: int) -> NDArray:
        width = -(-self.n // WIDTH) * WIDTH
        if width < _WORTH_ALIGNING:
            return np.zeros((count, width))
        memory = np.zeros(count * width + WIDTH)
        start = -memory.ctypes.data % (8 * WIDTH) // 8
        return memory[start : start + count * width].reshape(count, width)

    def entries(self) -> NDArray:
        return symmetric(self.raw)

    def trace(self) -> float:
        return sum(self.raw.diagonal().tolist())

    def padded_factor(self) -> NDArray:
        """The rows of the R of X = RᵀR."""
        if self._upper is None:
            a, compiled = self._rows(self.n + 1), routines()
            in_range(compiled.symmetrize(self.raw, a, ASYMMETRY))
            least = compiled.eliminate(a, self.n, 0)
            if not least > suspect_pivot(self.eps):
                require(least > 0)
                growth = np.square(self._inverted(a)).dot(self.raw.diagonal()).max()
                require(growth * 2 * resolution(self.n, self.eps) < 1)
            self._upper = a
        return self._upper

    def factor(self) -> NDArray:
        """The L of X = LLᵀ."""
        return self.padded_factor()[: self.n, : self.n].T

    def _inverted(self, upper: NDArray) -> NDArray:
        n, a = self.n, self._rows(2 * self.n)
        a[:n] = upper[:n]
        a[n:].ravel()[:: a.shape[1] + 1] = 1
        routines().eliminate(a, n, n)
        return a[n:, :n]

    def whitener(self) -> NDArray:
        """L⁻¹."""
        if self._whitener is None:
            self._whitener = self._inverted(self.padded_factor())
        return self._whitener

    def spectrum(self, vectors: bool = True) -> tuple[NDArray, NDArray]:
        """Ascending eigenvalues and, if asked, eigenvectors as rows."""
        if self._spectrum is not None:
            return self._spectrum
        a = self._rows(2 * self.n + 3)
        size = in_range(routines().symmetrize(self.raw, a, ASYMMETRY))
        found = _spectrum(a, self.n, size or 1.0, vectors)
        self._spectrum = found if vectors else None
        return found

    def definite_spectrum(self) -> tuple[NDArray, NDArray]:
        values, rows = self.spectrum()
        require(values[0] > _noise(self.n, self.eps) * values[-1])
        return values, rows

    def floored(self, floor: float) -> "Matrix":
        """X with its eigenvalues raised to ``floor``, or to the least that rounding resolves."""
        values, rows = self.spectrum()
        lowest = max(floor, safe_floor(self.n, self.eps) * max(values[-1], -values[0]))
        if values[0] > lowest:
            return self
        values = np.maximum(values, in_range(lowest))
        raised = Matrix(compose(values, rows), self.eps)
        raised._spectrum = values, rows
        return raised

    def margin(self, floor: float) -> float:
        """A positive number, if a Cholesky factor shows that ``floored`` would change nothing."""
        a, n = self._rows(self.n + 1), self.n
        in_range(routines().symmetrize(self.raw, a, ASYMMETRY))
        a.ravel()[: n * a.shape[1] : a.shape[1] + 1] -= max(
            floor, safe_floor(n, self.eps) * abs(self.trace())
        )
        least = routines().eliminate(a, n, 0)
        require(least > 0)
        return least

    def powered(self, p: float) -> NDArray:
        """The eigenvalues of Xᵖ."""
        values = self.definite_spectrum()[0]
        if not -1 <= p <= 1 or values[0] < SMALLEST:
            require(abs(p) * max(math.log(values[-1]), -math.log(values[0])) < math.log(LARGEST))
        return values**p

    def power(self, p: float) -> NDArray:
        return compose(self.powered(p), self.spectrum()[1])

    def rotation(self) -> NDArray:
        """LᵀX^-½, which turns the Cholesky factor into the symmetric root."""
        if self._rotation is None:
            rough = self.factor().T.dot(self.power(-0.5))
            self._rotation = 1.5 * rough - 0.5 * rough.dot(rough.T).dot(rough)  # a Newton step
        return self._rotation

    def log(self, unit: float = 1.0) -> NDArray:
        """log(X/unit)."""
        values, rows = self.definite_spectrum()
        return compose(np.log(values if unit == 1 else values / unit), rows)

    def exp(self) -> NDArray:
        values, rows = self.spectrum()
        require(max(values[-1], -values[0]) < math.log(LARGEST))
        return compose(np.exp(values), rows)

    def slopes(self, power: float) -> NDArray:
        """The divided differences of λᵖ/p, or for p = 0 of log λ, between the eigenvalues."""
        if abs(power) > 1:
            self.powered(power)  # which must be in range
        out = np.empty((self.n, self.n))
        routines().slopes(self.definite_spectrum()[0], power, out)
        return out

    def relative_logs(self, other: "Matrix", vectors: bool) -> tuple[NDArray, NDArray]:
        """The spectrum of log(L⁻¹YL⁻ᵀ), unless X and Y are too close for that."""
        n, a = self.n, self._rows(4 * self.n + 3)
        gain = routines().sinh_pencil(self.padded_factor(), other.padded_factor(), a, n)
        values, rows = _spectrum(a, n, 1.0, vectors)
        require(max(values[-1], -values[0]) * self.eps < 0.1)
        logs = np.arcsinh(values) + math.log(gain)
        self.require_apart(max(logs[-1], -logs[0]), 4.0)
        return logs, rows

    def require_apart(self, gap: float, size: float) -> None:
        """A difference of two results of this size must not have cancelled."""
        require(gap > size * (1 / 16 if self.eps == DOUBLE else 1e-6))
