"""Moving the mean of points on a manifold to the identity, and back."""

from typing import Any

from torch import Tensor

from riemspd import linalg

#: Added to a dispersion, which has no unit, before dividing by it. As in torch's batch norms.
EPSILON = 1e-5


def without_unit(manifold: Any, x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Both in the unit of the mean, which a shift in a chart such as LCM's would carry along."""
    if manifold.metric.unitless or not manifold.has_unit:
        return x, mean
    unit = linalg.mean_eigenvalue(mean).real.reciprocal()
    return x * unit, mean * unit


def deviations(manifold: Any, x: Tensor, mean: Tensor) -> Tensor:
    """The tangent vectors at the identity of x, once ``mean`` has been moved there."""
    x, mean = without_unit(manifold, x, mean)
    if not manifold.metric.complete:
        return manifold.to_vector(manifold.translate(x, mean))
    # The same vectors without the centred matrices, which may be too ill-conditioned to hold.
    return manifold.to_vector(x, mean)


def standardized(vectors: Tensor, variance: Tensor, gain: Tensor | None = None) -> Tensor:
    """Deviations ``(..., d)`` over the root of their dispersion ``(...)``, times any ``gain``."""
    factor = (variance + EPSILON).rsqrt()
    return vectors * (factor if gain is None else factor * gain)[..., None]


def placed(
    manifold: Any, vectors: Tensor, target: Tensor | None = None, like: Tensor | None = None
) -> Tensor:
    """The points that deviate by ``vectors`` from ``target``, by default the identity.

    ``like`` is any point, which tells whether they are complex.
    """
    if manifold.metric.complete or target is None:
        return manifold.from_vector(vectors, target, confine=True, like=like)
    return manifold.translate(manifold.from_vector(vectors, confine=True, like=like), target=target)


def recenter(
    manifold: Any,
    x: Tensor,
    mean: Tensor,
    variance: Tensor | None = None,
    target: Tensor | None = None,
) -> Tensor:
    """Move ``mean`` to ``target``, by default the identity, and a given ``variance`` to 1."""
    if variance is None:
        return manifold.translate(*without_unit(manifold, x, mean), target)
    return placed(manifold, standardized(deviations(manifold, x, mean), variance), target, x)


def uncenter(manifold: Any, x: Tensor, mean: Tensor, variance: Tensor | None = None) -> Tensor:
    """The inverse of :func:`recenter` without a target."""
    target = without_unit(manifold, mean, mean)[1]
    if variance is None:
        moved = manifold.translate(x, target=target)
    elif manifold.metric.complete:
        moved = placed(
            manifold, manifold.to_vector(x) * (variance + EPSILON).sqrt()[..., None], target
        )
    else:
        raise ValueError(
            f"Rescaling under {manifold.metric} bends at the cone's edge, so it has no inverse."
        )
    return moved * (linalg.mean_eigenvalue(mean) / linalg.mean_eigenvalue(target))
