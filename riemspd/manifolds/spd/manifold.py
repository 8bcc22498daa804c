"""The manifold of symmetric or Hermitian positive definite matrices."""

from __future__ import annotations  # torch 2.9 cannot trace those of inner functions

import functools
import math
from typing import Any

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.backends import primitives
from riemspd.linalg import TensorLike
from riemspd.manifolds.base import Manifold
from riemspd.manifolds.definite import Definite
from riemspd.manifolds.metric import Metric
from riemspd.manifolds.spd import few
from riemspd.manifolds.spd.airm import AIRM
from riemspd.manifolds.spd.bw import BW
from riemspd.manifolds.spd.lcm import LCM
from riemspd.manifolds.spd.lem import LEM
from riemspd.manifolds.spd.pem import PEM

# pyRiemann's names of metrics, distances and means, with our equivalent where there is one.
_PYRIEMANN = {
    "riemann": '"AIRM"',
    "logeuclid": '"LEM"',
    "logchol": '"LCM"',
    "wasserstein": '"BW"',
    "euclid": 'riemspd.SPD("PEM", power=1), or metric=None in CSP and SPoC',
    "harmonic": 'riemspd.SPD("PEM", power=-1)',
    "poweuclid": 'riemspd.SPD("PEM", power=p)',
    **dict.fromkeys(["ale", "alm", "bmp", "cheap", "chol", "logdet", "power", "thompson"], ""),
    **dict.fromkeys(["kullback", "kullback_right", "kullback_sym"], ""),
}


class SPD(Definite):
    """Positive definite matrices ``(..., n, n)``, real symmetric or complex Hermitian.

    Tangent vectors are symmetric or Hermitian matrices. The methods are those of
    :class:`~riemspd.Manifold`.

    Args:
        metric: ``"AIRM"``, ``"LEM"``, ``"LCM"``, ``"PEM"`` or ``"BW"``, in any case, or a
            :class:`~riemspd.Metric`, or another ``SPD`` whose metric to share.
        power: The exponent of ``"PEM"``. Other metrics have none.

    >>> M = SPD("LEM")
    >>> M.dist(torch.eye(2), torch.diag(torch.tensor([4.0, 1.0])))
    tensor(1.3863)
    """

    name = "SPD"
    has_unit = True
    remedy = "is not symmetric and positive definite. Apply projx or riemspd.nn.Shrinkage to it."

    def __init__(self, metric: str | Metric | Manifold = "AIRM", power: float = 0.5) -> None:
        found = metric.metric if isinstance(metric, SPD) else metric
        found = _named(found, power) if isinstance(found, str) else found
        if isinstance(found, Manifold) or not _fills_the_cone(found):
            raise TypeError(
                f"metric must be a name or an instance of Metric for SPD matrices, got {metric!r}."
            )
        super().__init__(found)

    def extra_repr(self) -> str:
        return repr(self.metric)

    def to_vector(
        self, x: TensorLike, base: TensorLike | None = None, *, floor: float | None = None
    ) -> Tensor:
        """``logmap(base, x)`` in orthonormal coordinates: n(n+1)/2, or n² for complex matrices.

        Args:
            x: The matrices.
            base: Where the tangent space touches; the identity by default.
            floor: If given, raise the eigenvalues of x to it first.

        >>> SPD("PEM", power=1).to_vector([[3.0, 0.0], [0.0, 1.0]])
        tensor([2., 0., 0.], dtype=torch.float64)
        """
        return linalg.note_if_hermitian(self._to_vector(x, base, floor), x, base)

    def _to_vector(self, x: TensorLike, base: TensorLike | None, floor: float | None) -> Tensor:
        if floor is None:
            return self._operate("to_vector", x=x, base=base)
        if base is None and -math.inf < floor < math.inf:
            found = self._shortcut("to_floored_vector", x, number=floor)
            if found is not None:
                return found

        def floored(x: Tensor, base: Tensor | None) -> Tensor:
            if base is None:
                return self.metric.to_floored_vector(x, floor)
            return self.metric.to_vector(linalg.factored(linalg.rectify(x, floor)), base)

        return self._call(floored, strict=False, x=x, base=base)

    def projx(self, x: TensorLike) -> Tensor:
        """The nearest matrix that is definite to working precision; for 0, the identity."""

        def project(x: Tensor) -> Tensor:
            x = linalg.sym(x)
            return self.metric.project(linalg.add_identity(x, (linalg.magnitude(x) == 0).to(x)))

        return self._call(project, strict=False, x=x)

    def _shortcut(self, name: str, *inputs: Any, number: float | None = None) -> Tensor | None:
        formula = None if torch.compiler.is_compiling() else few.formula(self.metric, name)
        if formula is None:
            return None
        formula = formula if number is None else functools.partial(formula, number)
        return linalg.on_few(formula, *inputs[:-1] if inputs[-1] is None else inputs)

    def _check_tangent(self, x: Tensor, u: Tensor, name: str) -> None:
        _refuse_asymmetric(x, u, name=name)

    def _off_tangent(self, x: Tensor, u: Tensor, tolerance: float) -> Tensor:
        return ~linalg.is_symmetric(u, tolerance)


@linalg.opaque
def _refuse_asymmetric(x: Tensor, u: Tensor, *, name: str) -> tuple[()]:
    x, u = x.detach(), u.detach()
    failed = primitives.faulty(u)
    if checks.maybe(failed):
        # What is left of vectors that cancel is rounding at the size of their point.
        failed = failed & primitives.faulty(u + 2**14 * torch.finfo(x.dtype).eps * linalg.sym(x))
        linalg.refuse_matrices(u, failed, name=name)
    return ()


def _fills_the_cone(metric: Metric) -> bool:
    """One for correlation matrices has fewer dimensions, and one for all matrices more."""
    return isinstance(metric, Metric) and metric.dimension(2, 2, False) == 3


def _named(name: str, power: float) -> Metric:
    makers = {"AIRM": AIRM, "LEM": LEM, "LCM": LCM, "PEM": lambda: PEM(power), "BW": BW}
    if (ours := _PYRIEMANN.get(name.lower())) is not None:
        advice = f"Use {ours}" if ours else f"It has no equivalent: use one of {', '.join(makers)}"
        raise ValueError(f"Unknown metric {name!r}, which is pyRiemann's name. {advice}.")
    if name.upper() not in makers:
        raise ValueError(
            f"Unknown metric {name!r}. Use one of {', '.join(makers)}, or a Metric. Those of "
            'correlation matrices need their manifold, such as riemspd.Correlation("OLM").'
        )
    return makers[name.upper()]()
