"""The log-Euclidean metric."""

from torch import Tensor

from riemspd import linalg
from riemspd.manifolds.spd.spectral import SpectralMetric, exact_difference


class LEM(SpectralMetric):
    """The log-Euclidean metric, φ(X) = log X. Rotation, scaling and inversion are isometries.

    >>> from riemspd import SPD
    >>> SPD(LEM()).dist([[1.0]], [[4.0]])
    tensor(1.3863, dtype=torch.float64)
    """

    unitless = True

    def chart(self, x: Tensor) -> Tensor:
        return linalg.logm(x)

    def inverse(self, y: Tensor) -> Tensor:
        return linalg.expm(y)

    def differential(self, x: Tensor, u: Tensor) -> Tensor:
        return linalg.decompose(x, positive=True).differential(linalg.Log(), u)

    def inverse_differential(self, x: Tensor, w: Tensor) -> Tensor:
        # Logarithms of a matrix near unit size carry no large constant to round.
        spectrum = linalg.decompose(x, positive=True)
        size = spectrum.size()
        logarithm = spectrum.scaled(1 / size).map(linalg.Log())
        return size[..., None] * logarithm.differential(linalg.Exp(), w)

    def inner(self, x: Tensor, u: Tensor, v: Tensor | None) -> Tensor:
        if linalg.differentiable(x):
            return super().inner(x, u, v)
        # A constant eigenbasis keeps inner products, so the frames need not be turned back.
        _, values, vectors = linalg.decompose(x, positive=True)
        slopes = linalg.Log().slopes(values[..., :, None], values[..., None, :])
        a = slopes * linalg.congruence(vectors, u, check=False)
        b = a if v is None else slopes * linalg.congruence(vectors, v, check=False)
        return self._product(x, a, b)

    def adjoint(self, x: Tensor, g: Tensor) -> Tensor:
        return self.inverse_differential(x, g)

    def difference(self, x: Tensor, y: Tensor) -> Tensor:
        # Taking each logarithm in its own unit keeps a large constant from costing digits.
        a, b = (linalg.decompose(point, positive=True) for point in (x, y))
        size_a, size_b = a.size(), b.size()
        log_a = a.apply(linalg.Log(), (a.values / size_a).log())
        log_b = b.apply(linalg.Log(), (b.values / size_b).log())
        gap = log_b - log_a
        linalg.diagonal(gap).add_((size_b.sqrt() / size_a.sqrt()).log(), alpha=2)
        return gap

    def images(self, a: linalg.Spectrum, b: linalg.Spectrum) -> tuple[Tensor, Tensor]:
        size_a, size_b = a.size(), b.size()
        shift = 2 * (size_b.sqrt() / size_a.sqrt()).log()
        return (a.values / size_a).log(), (b.values / size_b).log() + shift

    def unit(self, a: linalg.Spectrum) -> float:
        return 1.0

    def close_difference(self, x: Tensor, y: Tensor) -> Tensor:
        return exact_difference(linalg.Log(), x, y)

    def to_vector(self, x: Tensor, base: Tensor | None) -> Tensor:
        return self.flatten(self.chart(x) if base is None else self.difference(base, x))

    def to_floored_vector(self, x: Tensor, floor: float) -> Tensor:
        return self.flatten(linalg.logm(x, floor))

    def from_vector(self, v: Tensor, base: Tensor | None, confine: bool) -> Tensor:
        c = self.unflatten(v)
        return self.inverse(c) if base is None else self.displace(base, c)
