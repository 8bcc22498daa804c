"""Errors that name the matrix at fault, what is wrong with it, and the remedy."""

from typing import NoReturn

import torch
from torch import Tensor

from riemspd.backends.tolerances import ASYMMETRY, resolution
from riemspd.linalg.entries import sym
from riemspd.linalg.tensors import anywhere, first_index, peek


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
    """Raise unless ``x`` holds real square matrices."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] == 0:
        raise ValueError(
            f"{name} must hold square matrices, (..., n, n), but has shape {tuple(x.shape)}. "
            "For signals, take riemspd.signal.covariance first."
        )
    if x.is_complex():
        raise TypeError(
            f"{name} must be real, but is {x.dtype}. For complex signals, use "
            "riemspd.signal.real_covariance."
        )


def is_symmetric(x: Tensor, rtol: float = ASYMMETRY) -> Tensor:
    """Which matrices are finite and symmetric up to rounding, ``(...)``."""
    x = x.detach()
    size = x.abs().amax((-2, -1)).nan_to_num_(posinf=0)
    return (x - x.mT).amax((-2, -1)) <= size.mul_(rtol)


def explain(x: Tensor, failed: Tensor, name: str = "x", positive: bool = False) -> NoReturn:
    """Raise for the first matrix that ``failed``, which had to be ``positive`` definite or not."""
    index = first_index(failed)
    # Under vmap a sample's own axis may lie anywhere, but stacking brings it to the front.
    matrix = peek(torch.stack([x.detach().expand(*failed.shape, -1, -1)]))
    matrix = matrix.reshape(*peek(failed).shape, *x.shape[-2:])[index]
    raise MatrixError(_problem(matrix, positive), index, name)


def _problem(x: Tensor, positive: bool) -> str:
    if anywhere(~x.isfinite()):
        return "contains NaN or infinity. Drop or repair the trial that it came from."
    if anywhere(~is_symmetric(x)):
        gap, size = _number((x - x.mT).amax()), _number(x.abs().amax())
        return (
            f"is not symmetric: it differs from its transpose by {gap:.3g}, with entries up to "
            f"{size:.3g}. If its symmetric part is meant, pass (x + x.mT) / 2."
        )
    if not positive:
        return f"could not be decomposed in {x.dtype}. Rescale it, or use float64."
    n, values = x.shape[-1], torch.linalg.eigvalsh(sym(x.cpu().double()))
    noise = resolution(n, torch.finfo(x.dtype).eps) * values.abs().max()
    spread = f"its eigenvalues run from {_number(values[0]):.3g} to {_number(values[-1]):.3g}"
    if anywhere(values < -1e3 * noise):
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
    return peek(x).item()
