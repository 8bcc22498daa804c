"""The affine-invariant metric."""

import functools

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.backends import primitives
from riemspd.linalg import Spectrum, cholesky, congruence, gram, inverse_cholesky, matmul
from riemspd.manifolds.metric import Metric
from riemspd.stats.descent import Curvature, Slope


def _root(x: Tensor, power: float) -> Tensor:
    return linalg.decompose_definite(x).apply(linalg.Power(power))


def _log_size(x: Tensor) -> Tensor:
    """The mean logarithm of the eigenvalues, ``(...)``."""
    return linalg.diagonal(cholesky(x)).log().mean(-1) * 2


def _factor_once(*points: Tensor | None) -> None:
    """Let points keep their Cholesky factors, which a pencil would find and then forget."""
    for x in points:
        if x is not None:
            cholesky(linalg.detached(x))


def _factor(x: Tensor, half: Spectrum) -> Tensor:
    """A factor of the end of a geodesic, given half its displacement. It is better conditioned."""
    return matmul(cholesky(x), half.apply(linalg.Exp()))


def _halved(c: Tensor) -> Spectrum:
    return linalg.decompose(c / 2, positive=False)


def _towards(x: Tensor, y: Tensor, t: Tensor | float) -> Tensor:
    """A factor of the point at fraction t from x to y."""
    logarithm, logs, vectors = linalg.relative_log_spectrum(x, y)
    constant = t.detach()[..., 0] if isinstance(t, Tensor) else t
    return _factor(x, Spectrum(logarithm * (t / 2), logs * (constant / 2), vectors))


def _curvature(logs: Tensor, vectors: Tensor, weights: Tensor, exact: bool) -> Curvature:
    """Each point's Hessian multiplies entry ij in its eigenbasis by δ coth δ, δ = (lᵢ - lⱼ)/2.

    Single precision is enough for their excess over the identity, unless it must be ``exact``.
    """
    dtype, narrow = vectors.dtype, torch.complex64 if vectors.is_complex() else torch.float32
    vectors = vectors if exact else vectors.to(narrow)
    halves, weights = (logs / 2).to(vectors.real.dtype), weights.detach().to(vectors.real.dtype)
    gaps = halves[..., :, None] - halves[..., None, :]
    excess = gaps.div_(gaps.tanh()).sub_(1).nan_to_num_(0.0)
    n = logs.shape[-1]
    typical = 1 + linalg.weighted_sum(excess, weights).sum((-2, -1), keepdim=True) / (n * n)

    def hessian(c: Tensor) -> Tensor:
        terms = primitives.weigh(vectors, c.to(vectors.dtype)[..., None, :, :], excess)
        return c + linalg.weighted_sum(terms, weights).to(dtype)

    def rough_inverse(c: Tensor) -> Tensor:
        # Along the identity the manifold is flat.
        return linalg.add_identity(c / typical, linalg.mean_eigenvalue(c) * (1 - 1 / typical))

    return Curvature(hessian, rough_inverse)


class AIRM(Metric):
    """The affine-invariant metric, ‖log(X^-½ Y X^-½)‖. Every congruence is an isometry.

    Its frame whitens by the Cholesky factor; ``to_vector`` and ``translate``, whose results
    depend on the choice, use the symmetric root.

    >>> from riemspd import SPD
    >>> SPD(AIRM()).dist([[1.0]], [[4.0]])
    tensor(1.3863, dtype=torch.float64)
    """

    unitless = True

    def frame(self, x: Tensor, u: Tensor) -> Tensor:
        return congruence(inverse_cholesky(x).mH, u, check=False)

    def unframe(self, x: Tensor, c: Tensor) -> Tensor:
        return congruence(cholesky(x).mH, c, check=False)

    def displacement(self, x: Tensor, y: Tensor) -> Tensor:
        _factor_once(x)
        return linalg.relative_logm(x, y)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return linalg.relative_logm(x, y, cholesky(x))

    def displace(self, x: Tensor, c: Tensor) -> Tensor:
        half = _halved(c)
        if linalg.differentiable(x, c):
            return gram(_factor(x, half))
        return gram(matmul(cholesky(x), half.vectors * half.values.exp()[..., None, :]))

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        return linalg.squared_log_norm(x, y)

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        squared = self.dist2(x, y)
        if not linalg.differentiable(squared):
            return squared.sqrt()
        apart = squared > 0
        return torch.where(apart, squared, 1).sqrt() * apart

    def cdist(self, x: Tensor, y: Tensor | None) -> Tensor:
        _factor_once(x, y)
        return super().cdist(x, y)

    def egrad2rgrad(self, x: Tensor, g: Tensor) -> Tensor:
        return congruence(x, g, check=False)

    def geodesic(self, t: Tensor, x: Tensor, y: Tensor) -> Tensor:
        _factor_once(x)
        return gram(_towards(x, y, t))

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        whiten = inverse_cholesky(x)
        return congruence(matmul(_towards(x, y, 1.0), whiten).mH, v, check=False)

    def retr_transp(self, x: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        whiten = inverse_cholesky(x).mH
        factor = _factor(x, _halved(congruence(whiten, u, check=False)))
        return self.project(gram(factor)), congruence(matmul(whiten, factor.mH), v, check=False)

    def to_vector(self, x: Tensor, base: Tensor | None) -> Tensor:
        if base is None:
            return self.flatten(linalg.logm(x))
        turn = matmul(_root(base, -0.5), cholesky(base))  # from that factor to the root
        return self.flatten(linalg.relative_logm(base, x, turn))

    def to_floored_vector(self, x: Tensor, floor: float) -> Tensor:
        return self.flatten(linalg.logm(x, floor))

    def from_vector(self, v: Tensor, base: Tensor | None, confine: bool) -> Tensor:
        if base is None:
            return linalg.expm(self.unflatten(v))
        return gram(matmul(_root(base, 0.5), linalg.expm(self.unflatten(v / 2))))

    def translate(self, x: Tensor, source: Tensor | None, target: Tensor | None) -> Tensor:
        cholesky(linalg.detached(x))  # a congruence would take any symmetric matrix
        roots = [_root(p, power) for p, power in ((source, -0.5), (target, 0.5)) if p is not None]
        return congruence(functools.reduce(matmul, roots or [self.origin(x)]), x, check=False)

    def start(self, x: Tensor, weights: Tensor) -> Tensor:
        # The mean has the mean log-determinant, and its shape ignores the size of each matrix.
        sizes = _log_size(x)
        shape = linalg.weighted_sum(x, weights * (-sizes).exp())
        size = (weights * sizes).sum(-1) - _log_size(shape)
        return shape * size.exp()[..., None, None]

    def downhill(self, centre: Tensor, x: Tensor, weights: Tensor) -> Slope:
        _factor_once(centre, x)
        direction, logs, vectors = linalg.mean_relative_logm(centre, x, weights)
        # The Hessian's eigenvalues lie between 1 and the mean of (δ/2) coth(δ/2) ≤ (1 + δ²/4)^½,
        # where δ is the width of each logarithm's spectrum.
        widths = logs.amax(-1) - logs.amin(-1)
        steepest = ((1 + widths.square() / 4).sqrt() * weights.detach()).sum(-1)
        curvature = functools.partial(_curvature, logs, vectors, weights)
        return Slope(direction, 1.0, 2 / (1 + steepest[..., None, None]), curvature=curvature)
