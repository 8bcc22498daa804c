"""The log-Cholesky metric."""

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.linalg import cholesky, diagonal, gram, inverse_cholesky, matmul
from riemspd.manifolds.flat import NEAR, FlatMetric


def _lower(x: Tensor, values: Tensor) -> Tensor:
    """The lower triangle of x, with these real numbers on its diagonal."""
    below = x.new_ones(x.shape[-2:]).tril(-1)  # a product beats tril on many small matrices
    if linalg.differentiable(x, values):
        return torch.addcmul(torch.diag_embed(values), x, below)
    return _with_diagonal(x * below, values)


def _stretch(x: Tensor, factors: Tensor) -> Tensor:
    """The lower triangle of x, with its real diagonal times ``factors``."""
    return _lower(x, diagonal(x) * factors)


def _with_diagonal(x: Tensor, values: Tensor) -> Tensor:
    """x with these real numbers on its diagonal. Its memory is reused where that is safe."""
    if linalg.differentiable(x, values) or x.shape[:-1] != values.shape:
        return torch.where(linalg.identity_like(values).bool(), values[..., None].to(x.dtype), x)
    x.diagonal(0, -2, -1).copy_(values)
    return x


def _factor(y: Tensor) -> Tensor:
    """The Cholesky factor of the point whose chart is y."""
    return _lower(y, diagonal(y).contiguous().exp())


def _velocity(low: Tensor, w: Tensor) -> Tensor:
    """The tangent vector at LLᴴ whose image in the chart is w."""
    half = matmul(_stretch(w, diagonal(low)), low.mH)
    return half + half.mH


def _lower_entries(x: Tensor) -> Tensor:
    n = x.shape[-1]
    rows, columns = torch.tril_indices(n, n, device=x.device).unbind()
    return x.flatten(-2).gather(-1, (rows * n + columns).expand(*x.shape[:-2], -1))


def _from_lower_entries(v: Tensor) -> Tensor:
    n = linalg.triangle_size(v.shape[-1])
    steps = torch.arange(n, device=v.device)
    index = (steps.cumsum(0)[:, None] + steps).flatten().expand(*v.shape[:-1], -1)
    return v.gather(-1, index).unflatten(-1, (n, n)).tril()


class LCM(FlatMetric):
    """The log-Cholesky metric: φ(LLᵀ) is L with the logarithm taken of its diagonal.

    It needs no eigenvalues, but depends on the unit and on the order of the channels. Its
    coordinates are the lower triangle, row by row, and then any imaginary parts.

    >>> from riemspd import SPD
    >>> SPD(LCM()).dist([[1.0]], [[4.0]])
    tensor(0.6931, dtype=torch.float64)
    """

    def chart(self, x: Tensor) -> Tensor:
        low = cholesky(x)
        return _lower(low, diagonal(low).contiguous().log())

    def inverse(self, y: Tensor) -> Tensor:
        return gram(_factor(y))

    def differential(self, x: Tensor, u: Tensor) -> Tensor:
        low = cholesky(x)
        whitened = linalg.congruence(inverse_cholesky(x).mH, u, check=False)
        rates = diagonal(whitened) / 2
        return _with_diagonal(matmul(low, _lower(whitened, rates)), rates)

    def inverse_differential(self, x: Tensor, w: Tensor) -> Tensor:
        return _velocity(cholesky(x), w)

    def adjoint(self, x: Tensor, g: Tensor) -> Tensor:
        low = cholesky(x)
        return _stretch(2 * matmul(g, low), diagonal(low))

    def difference(self, x: Tensor, y: Tensor) -> Tensor:
        a, b = cholesky(x), cholesky(y)
        return _with_diagonal(b - a, (diagonal(b) / diagonal(a)).log())

    def is_close(self, x: Tensor, y: Tensor, difference: Tensor) -> Tensor:
        return diagonal(difference).abs().amax(-1) <= NEAR / 2

    def close_difference(self, x: Tensor, y: Tensor) -> Tensor:
        # For Δ = M - L, L⁻¹(Y - X)M⁻ᴴ is the lower triangular L⁻¹Δ plus the upper (M⁻¹Δ)ᴴ.
        low, other = cholesky(x), cholesky(y)
        mixed = matmul(matmul(inverse_cholesky(x), linalg.sym(y - x)), inverse_cholesky(y).mH)
        relative = _stretch(mixed, diagonal(other) / (diagonal(low) + diagonal(other)))
        return _with_diagonal(matmul(low, relative), diagonal(relative).log1p())

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        low = _factor(self.chart(x) + self.differential(x, u))
        return self.project(gram(low)), _velocity(low, self.differential(x, v))

    def to_vector(self, x: Tensor, base: Tensor | None) -> Tensor:
        return self.flatten(self.chart(x) if base is None else self.difference(base, x))

    def restrict(self, c: Tensor) -> Tensor:
        return _lower(c, diagonal(c))

    def flatten(self, c: Tensor) -> Tensor:
        if c.is_complex():
            return torch.cat([_lower_entries(c.real), _lower_entries(c.imag[..., 1:, :-1])], -1)
        return _lower_entries(c)

    def unflatten(self, v: Tensor) -> Tensor:
        if not v.is_complex():
            return _from_lower_entries(v)
        n = round(v.shape[-1] ** 0.5)
        real, imaginary = v.real.split([n * (n + 1) // 2, n * (n - 1) // 2], -1)
        below = torch.nn.functional.pad(_from_lower_entries(imaginary), (0, 1, 1, 0))
        return torch.complex(_from_lower_entries(real), below)
