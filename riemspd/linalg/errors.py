"""Errors that name the matrix at fault, what is wrong with it, and the remedy."""

import torch
from torch import Tensor

from riemspd import checks
from riemspd.backends import primitives
from riemspd.backends.entries import is_symmetric, sym
from riemspd.backends.table import widest
from riemspd.backends.tolerances import resolution
from riemspd.checks import unwrapped
from riemspd.linalg.calculus.graphs import opaque
from riemspd.linalg.memory import name_of
from riemspd.linalg.tensors import first_index


class MatrixError(ValueError):
    """A matrix that is not finite, not symmetric or not positive definite.

    Attributes:
        name: The argument that holds the matrix.
        index: Its position in that argument's batch.

    >>> from riemspd.linalg import logm
    >>> try:
    ...     logm([[[1.0]], [[-1.0]]])
    ... except MatrixError as error:
    ...     print(error.name, error.index)
    x (1,)
    """

    def __init__(self, problem: str, index: tuple[int, ...] = (), name: str = "x") -> None:
        super().__init__(problem)
        self.index, self.name = index, name

    def __str__(self) -> str:
        position = f"[{', '.join(map(str, self.index))}]" if self.index else ""
        return f"{self.name}{position} {self.args[0]}"


def check_square(x: Tensor, name: str = "x") -> None:
    """Raise unless ``x`` holds square matrices."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] == 0:
        raise ValueError(
            f"{name} must hold square matrices, (..., n, n), but has shape {tuple(x.shape)}. "
            "For signals, take riemspd.signal.covariance first."
        )


def check_symmetric(x: Tensor, name: str | None = None) -> None:
    """Refuse matrices that are not square, finite, and symmetric or Hermitian."""
    name = name or name_of(x)
    check_square(x, name)
    _refuse_faulty(x, name=name)


@opaque
def _refuse_faulty(x: Tensor, *, name: str) -> tuple[()]:
    refuse_matrices(x, primitives.faulty(x.detach()), name=name)
    return ()


def indefinite(x: Tensor) -> Tensor:
    """Which matrices ``cholesky`` would refuse, ``(...)``."""
    return _indefinite(x)[0]


@opaque
def _indefinite(x: Tensor) -> tuple[Tensor]:
    return (primitives.cholesky(x.detach(), False)[1],)


def refuse_matrices(
    x: Tensor, failed: Tensor, *, positive: bool = False, name: str | None = None
) -> None:
    """Refuse the matrices that ``failed``, which had to be ``positive`` definite or not."""
    wanted = "positive definite" if positive else "symmetric"
    checks.refuse(
        failed,
        f"A matrix is not finite and {wanted}. Run the same call eagerly to learn which, and why.",
        lambda: diagnose(x, failed, positive, name or name_of(x)),
    )


def first_fault(x: Tensor, positive: bool) -> MatrixError | None:
    """The error for the first bad matrix of x, if any: for use once something has failed."""
    failed = indefinite(x) if positive else primitives.faulty(x.detach())
    return diagnose(x, failed, positive, name_of(x)) if _any(failed) else None


def diagnose(x: Tensor, failed: Tensor, positive: bool, name: str) -> MatrixError:
    """The error for the first matrix that ``failed``."""
    index = first_index(failed)
    # Under vmap a sample's own axis may lie anywhere, but stacking brings it to the front.
    matrix = unwrapped(torch.stack([x.detach().expand(*failed.shape, -1, -1)]))
    matrix = matrix.reshape(*unwrapped(failed).shape, *x.shape[-2:])[index]
    return MatrixError(_problem(matrix.cpu(), positive), index, name)


def _problem(x: Tensor, positive: bool) -> str:
    if _any(~x.isfinite()):
        return "contains NaN or infinity. Drop or repair the trial that it came from."
    if _any(~is_symmetric(x)):
        gap, size = _number((x - x.mH).abs().amax()), _number(x.abs().amax())
        if x.is_complex():
            return (
                f"is not Hermitian: it differs from its conjugate transpose by {gap:.3g}, with "
                f"entries up to {size:.3g}. For complex signals, use signal.cross_spectrum or "
                "signal.real_covariance."
            )
        return (
            f"is not symmetric: it differs from its transpose by {gap:.3g}, with entries up to "
            f"{size:.3g}. If its symmetric part is meant, pass (x + x.mT) / 2."
        )
    if not positive:
        return f"could not be decomposed in {x.dtype}. Rescale it, or use float64."
    n, values = x.shape[-1], torch.linalg.eigvalsh(sym(widest(x)))
    noise = resolution(n, torch.finfo(x.dtype).eps) * values.abs().max()
    spread = f"its eigenvalues run from {_number(values[0]):.3g} to {_number(values[-1]):.3g}"
    if _any(values < -1e3 * noise):
        return (
            f"is not positive definite: {spread}. SPD().projx gives the nearest matrix that is, "
            "and riemspd.nn.Shrinkage mends a covariance that rounding has spoilt."
        )
    rank = min(int(_number((values > noise).sum())), n - 1)
    return (
        f"is not positive definite to the precision of {x.dtype}: it has rank {rank} of {n}, and "
        f"{spread}. An average reference, a flat channel or fewer samples than channels make a "
        "covariance singular: regularise it with riemspd.nn.Shrinkage or signal.shrink. If "
        "channels differ in unit, bring them to one scale."
    )


def _number(x: Tensor) -> float:
    return unwrapped(x).item()


def _any(mask: Tensor) -> bool:
    return bool(unwrapped(mask).any())
