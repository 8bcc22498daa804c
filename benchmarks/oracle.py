"""Matrix functions, distances and their gradients in 80-digit arithmetic, and inputs to try.

Nothing here comes from riemspd. The formulas are the naive ones, which 80 digits can afford, and
they start from the stored, rounded entries of a tensor. Matrices are NumPy arrays of ``mpf``,
or of ``mpc`` if they are Hermitian.
"""

from functools import cached_property

import mpmath
import numpy as np
import torch

mp = mpmath.MPContext()
mp.dps = 80
TIE = mp.mpf(10) ** -40  # relative gap below which a divided difference is a derivative


def widened(x):
    """A tensor in double precision."""
    return x.detach().to(torch.promote_types(x.dtype, torch.float64))


def exact(x):
    """The entries of a tensor, without rounding."""
    return np.frompyfunc(mp.convert, 1, 1)(widened(x).numpy(force=True).astype(object))


def rounded(x):
    """A number or matrix as a tensor of double precision."""
    return torch.from_numpy(np.array(x, dtype=np.complex128 if _complex(x) else np.float64))


def _complex(x):
    return any(isinstance(entry, mp.mpc) for entry in np.ravel(x))


def _squared_norm(x):
    return (abs(x) ** 2).sum()


def _array(matrix):
    return np.array(matrix.tolist(), dtype=object)


def _sym(x):
    return (x + x.conj().T) / 2


class Matrix:
    """A symmetric or Hermitian matrix that remembers its decompositions."""

    def __init__(self, entries):
        self.entries = exact(entries) if isinstance(entries, torch.Tensor) else entries

    @cached_property
    def spectrum(self):
        solve = mp.eighe if _complex(self.entries) else mp.eigsy
        values, vectors = solve(mp.matrix(_sym(self.entries).tolist()))
        return _array(values)[:, 0], _array(vectors)

    @cached_property
    def low(self):
        return _array(mp.cholesky(mp.matrix(self.entries.tolist()), tol=0))

    @cached_property
    def whitener(self):
        return _array(mp.inverse(mp.matrix(self.low.tolist())))

    @property
    def condition(self):
        sizes = abs(self.spectrum[0])
        return float(sizes.max() / sizes.min()) if sizes.min() else float("inf")

    def map(self, f):
        values, vectors = self.spectrum
        return (vectors * [f(value) for value in values]) @ vectors.conj().T


class Spectral:
    """U f(λ) Uᵀ, for a function f of one number."""

    def __init__(self, f):
        self.f = f

    def __call__(self, x):
        return x.map(self.f)

    def gradient(self, x, weights):
        """The gradient of the sum of ``weights`` times the result."""
        values, vectors = x.spectrum
        gap = TIE * (abs(values).max() or 1)
        images = [self.f(value) for value in values]
        slopes = [
            [
                (fa - fb) / (a - b) if abs(a - b) > gap else (self.f(a + gap) - fa) / gap
                for b, fb in zip(values, images, strict=True)
            ]
            for a, fa in zip(values, images, strict=True)
        ]
        return vectors @ (slopes * (vectors.conj().T @ _sym(weights) @ vectors)) @ vectors.conj().T


class Eigenvalues:
    """In ascending order. The gradient needs equal weights for equal eigenvalues."""

    def __call__(self, x):
        return x.spectrum[0]

    def gradient(self, x, weights):
        return (x.spectrum[1] * weights) @ x.spectrum[1].conj().T


class Cholesky:
    def __call__(self, x):
        return x.low

    def gradient(self, x, weights):
        inner = x.low.conj().T @ weights
        inner = np.tril(inner) - np.diag(inner.diagonal()) / 2
        return _sym(x.whitener.conj().T @ inner @ x.whitener)


class LogCholesky(Cholesky):
    def __call__(self, x):
        return np.tril(x.low, -1) + np.diag([mp.log(entry) for entry in x.low.diagonal()])

    def gradient(self, x, weights):
        diagonal = np.diag(weights.diagonal() / x.low.diagonal())
        return super().gradient(x, np.tril(weights, -1) + diagonal)


def power(p, divisor=1):
    return Spectral(lambda value: value**p / divisor)


def flat(chart):
    """The metric that is Euclidean in ``chart``."""

    def squared_distance(x, y):
        gap = chart(x) - chart(y)
        return _squared_norm(gap), 2 * chart.gradient(x, gap)

    return squared_distance


def affine_invariant(x, y):
    whitened = Matrix(x.whitener @ y.entries @ x.whitener.conj().T)
    log = whitened.map(mp.log)
    return _squared_norm(log), -2 * x.whitener.conj().T @ log @ x.whitener


def bures_wasserstein(x, y):
    root = Matrix(x.low.conj().T @ y.entries @ x.low).map(mp.sqrt)
    identity = np.eye(len(root), dtype=object)
    squared = (x.entries + y.entries - 2 * root).trace().real
    return squared, identity - x.whitener.conj().T @ root @ x.whitener


FUNCTIONS = {
    "logm": Spectral(mp.log),
    "expm": Spectral(mp.exp),
    "sqrtm": power(0.5),
    "invsqrtm": power(-0.5),
    "eigvalsh": Eigenvalues(),
    "cholesky": Cholesky(),
}

# Each gives the squared distance and its gradient in the first argument.
METRICS = {
    "AIRM": affine_invariant,
    "LEM": flat(FUNCTIONS["logm"]),
    "LCM": flat(LogCholesky()),
    "PEM": flat(power(0.5, 0.5)),
    "PEM-": flat(power(-0.5, -0.5)),
    "BW": bures_wasserstein,
}


def distance(metric, x, y):
    """The distance between two distinct ``Matrix``, and its gradient in x, as tensors."""
    squared, gradient = METRICS[metric](x, y)
    return rounded(mp.sqrt(squared)), rounded(gradient / (2 * mp.sqrt(squared)))


def rotated(values, generator=None, dtype=torch.float64):
    """Real or complex matrices with eigenvalues ``(..., n)`` and random eigenvectors."""
    values = torch.as_tensor(values, dtype=torch.float64)
    shape = (*values.shape, values.shape[-1])
    q = torch.linalg.qr(torch.randn(shape, dtype=dtype, generator=generator)).Q
    x = (q * values[..., None, :]) @ q.mH
    return (x + x.mH) / 2


def spread(n, condition):
    """Eigenvalues from 1 down to 1/condition, evenly spaced in the logarithm."""
    return float(condition) ** -torch.linspace(0, 1, n, dtype=torch.float64)


def clusters(n, condition):
    """Eigenvalues of which half are 1, and half 1/condition."""
    return float(condition) ** -(torch.arange(n) % 2).double()


def neighbour(x, gap, generator=None):
    """A matrix at an affine-invariant distance of about ``gap`` from x, in its dtype."""
    n, low = x.shape[-1], torch.linalg.cholesky(widened(x))
    step = low @ rotated(torch.linspace(-1, 2, n) * gap / n**0.5, generator, low.dtype) @ low.mH
    return (widened(x) + (step + step.mH) / 2).to(x.dtype)


SINGULAR = (
    "average reference",
    "average reference of white noise",
    "ICA",
    "one sample short",
    "flat channel",
)


def singular_covariances(kind, count, n, dtype, samples=250):
    """Covariances of mixed sources in volts, which lose rank and are computed in ``dtype``."""
    samples = {"few samples": n // 2, "one sample short": n - 1}.get(kind, samples)
    mixing = rotated(spread(n, 1 if "white" in kind else 10).expand(count, n))
    x = (1e-5 * mixing @ torch.randn(count, n, samples, dtype=torch.float64)).to(dtype)
    if kind.startswith("average reference"):
        x = x - x.mean(-2, keepdim=True)
    elif kind == "ICA":
        x = x - (mixing[..., :1] @ mixing.inverse()[..., :1, :]).to(dtype) @ x
    elif kind == "flat channel":
        x[:, n // 2] = 0
    return x @ x.mT / samples


def relative_error(found, expected, floor=0.0):
    """In the Frobenius norm, relative to at least ``floor``. It is infinite for NaN."""
    error = (widened(found) - expected).norm() / max(expected.norm().item(), floor)
    return error.nan_to_num(nan=torch.inf, posinf=torch.inf).item()
