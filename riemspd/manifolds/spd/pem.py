"""The power-Euclidean metric."""

import math

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.linalg import Exp, Log, Power, Spectrum, add_identity, congruence, decompose
from riemspd.linalg.calculus.scalar import Floored
from riemspd.manifolds.spd.cone import bend, outside
from riemspd.manifolds.spd.spectral import SpectralMetric, exact_difference

# Below this power Xᵖ is so near the identity that the chart is shifted, to (Xᵖ - I)/p.
SMALL = 1 / 64


class PEM(SpectralMetric):
    """The power-Euclidean metric, φ(X) = Xᵖ/p. It tends to LEM as p → 0, and is Euclidean at 1.

    Args:
        power: The exponent p, not 0.

    >>> from riemspd import SPD
    >>> SPD(PEM(power=1)).dist([[1.0]], [[4.0]])
    tensor(3., dtype=torch.float64)
    """

    complete = False

    def __init__(self, power: float = 0.5) -> None:
        if power == 0 or not math.isfinite(power):
            raise ValueError(
                f'power must be finite and not 0, got {power}. The limit at 0 is "LEM".'
            )
        self.power = float(power)

    def __repr__(self) -> str:
        return f"PEM, power={self.power}"

    @property
    def _shifted(self) -> bool:
        return abs(self.power) < SMALL

    def _powers(self, values: Tensor, power: float) -> Tensor:
        return (power * values.log()).expm1() if self._shifted else Power(power)(values)

    def _powered(self, x: Tensor, power: float) -> Tensor:
        """X to this power, less the identity if the chart is shifted."""
        spectrum = decompose(x, positive=True)
        images = self._powers(spectrum.values, power) if self._shifted else None
        return spectrum.apply(Power(power), images)

    def chart(self, x: Tensor) -> Tensor:
        return self._powered(x, self.power) / self.power

    def inverse(self, y: Tensor) -> Tensor:
        def leaving(error: Exception) -> Exception:
            if isinstance(error, linalg.MatrixError) and not linalg.first_fault(y, positive=False):
                return outside(error.index, "PEM")
            return error

        if not self._shifted:
            with checks.explaining(leaving):
                spectrum = decompose(self.power * y, positive=True)
            return spectrum.apply(Power(1 / self.power))
        excess, values, vectors = decompose(self.power * y, positive=False)
        with checks.explaining(leaving):
            linalg.refuse_matrices(excess, ~(values > -1).all(-1), positive=True)
        powered = Spectrum(add_identity(excess, 1.0), values + 1, vectors)
        logs = values.log1p()
        logarithm = powered.apply(Log(), logs) / self.power
        return Spectrum(logarithm, logs / self.power, vectors).apply(Exp())

    def differential(self, x: Tensor, u: Tensor) -> Tensor:
        return decompose(x, positive=True).differential(Power(self.power), u) / self.power

    def inverse_differential(self, x: Tensor, w: Tensor) -> Tensor:
        spectrum = decompose(x, positive=True)
        powered = spectrum.map(Power(self.power))
        if not self._shifted:
            return powered.differential(Power(1 / self.power), w) * self.power
        # The power 1/p would magnify the rounding of Xᵖ, but exp(log(Xᵖ)/p) need not read it.
        return spectrum.map(Log()).differential(Exp(), powered.differential(Log(), w))

    def adjoint(self, x: Tensor, g: Tensor) -> Tensor:
        return self.inverse_differential(x, g)

    def images(self, a: Spectrum, b: Spectrum) -> tuple[Tensor, Tensor]:
        first, second = (self._powers(point.values, self.power) / self.power for point in (a, b))
        return first, second

    def unit(self, a: Spectrum) -> Tensor:
        return Power(self.power)(a.values).amax(-1)

    def close_difference(self, x: Tensor, y: Tensor) -> Tensor:
        unit = Power(self.power)(decompose(x, positive=True).size())[..., None]
        return exact_difference(Power(self.power), x, y) / self.power * unit

    def _product(self, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        product, limits = super()._product(x, a, b), torch.finfo(x.dtype)
        if checks.maybe(~((product.abs() >= limits.tiny) & product.isfinite())):
            # Underflow is harmless if the vectors are short only beside their point.
            unit = 2 * self.power * linalg.mean_eigenvalue(x.detach()).log()
            size = linalg.magnitude(a).log() + linalg.magnitude(b).log()
            lost = (unit < math.log(limits.tiny / limits.eps)) & size.isfinite()
            lost = lost & (size < math.log(limits.tiny * 2**-10))
            checks.refuse(
                lost[..., 0, 0] | ~product.isfinite(),
                f"A squared length under PEM does not fit in {x.dtype}. Rescale the matrices, or "
                "use float64.",
            )
        return product

    def confine(self, x: Tensor, c: Tensor) -> Tensor:
        # Xᵖ + pC = H (I + pH⁻¹CH⁻¹) H, and bending the middle factor needs no unit.
        spectrum = decompose(x, positive=True)
        half, inverse = (spectrum.apply(Power(s * self.power / 2)) for s in (1, -1))
        middle = add_identity(congruence(inverse, self.power * c, check=False), 1.0)
        if self._shifted:
            bending = congruence(half, bend(middle) - middle, check=False) / self.power
            return self.displace(x, c + bending)
        powered = decompose(congruence(half, bend(middle), check=False), positive=False)
        return powered.map(Floored(0.0)).apply(Power(1 / self.power))

    def chart_of(self, point: Tensor | None, like: Tensor) -> Tensor:
        if point is None:
            return self.origin(like) * (0.0 if self._shifted else 1 / self.power)
        return self.chart(point)

    def translate(self, x: Tensor, source: Tensor | None, target: Tensor | None) -> Tensor:
        # A shift in the chart could leave the cone. A congruence there moves the mean as well.
        powered = self._powered(x, self.power)
        for point, power in ((source, -self.power), (target, self.power)):
            if point is not None:
                powered = congruence(linalg.powm(point, power / 2), powered, check=False)
                powered = powered + self._powered(point, power) if self._shifted else powered
        if self._shifted:
            return self.inverse(powered / self.power)
        return linalg.powm(powered, 1 / self.power)
