"""Layers that apply a function to each eigenvalue."""

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks, linalg
from riemspd.nn.inputs import as_matrices, check_range, is_square
from riemspd.nn.module import ManifoldModule


class ReEig(ManifoldModule):
    """U max(Λ, floor) Uᵀ for X = UΛUᵀ: ``(..., n, n)`` to the same. X may be singular.

    Args:
        threshold: the floor, as a fraction of each matrix's mean eigenvalue.
        relative: if false, ``threshold`` is the floor itself, as published. That erases
            covariances of signals in volts.

    >>> ReEig(0.1)(torch.tensor([[2e-12, 0], [0, 0]])).diagonal()
    tensor([2.0000e-12, 1.0000e-13])
    """

    def __init__(
        self,
        threshold: float = 1e-4,
        relative: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_range("threshold", threshold)
        self.threshold, self.relative = threshold, relative

    def forward(self, x: Tensor) -> Tensor:
        x = as_matrices(x)
        floor = self.threshold * linalg.mean_eigenvalue(x) if self.relative else self.threshold
        return linalg.rectify(x, floor)


class LogEig(ManifoldModule):
    """The matrix logarithm of ``(..., n, n)``, as a vector or a matrix.

    The vector of a complex Hermitian matrix is always its n² real coordinates.

    Args:
        upper: give the norm-preserving upper triangle, ``(..., n(n+1)/2)``.
        flatten: without ``upper``, give all entries as ``(..., n²)`` rather than a matrix.
        floor: first apply ``ReEig(floor, relative=False)``, in the same decomposition.

    >>> LogEig()(torch.tensor([[1.0, 0], [0, 2]]))
    tensor([0.0000, 0.0000, 0.6931])
    """

    def __init__(
        self,
        upper: bool = True,
        flatten: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        floor: float | None = None,
    ) -> None:
        super().__init__()
        check_range("floor", floor or 0)
        self.upper, self.flatten, self.floor = upper, flatten, floor

    def forward(self, x: Tensor) -> Tensor:
        log = linalg.logm(x, floor=self.floor)
        if self.upper or (self.flatten and log.is_complex()):
            return linalg.coordinates(log)
        return log.flatten(-2) if self.flatten else log


class ExpEig(ManifoldModule):
    """The matrix exponential, ``(..., n, n)``: the inverse of the same :class:`LogEig`.

    Args:
        upper: the input is norm-preserving upper triangles. By default its shape decides: it is
            matrices if it is square, unless it can be a table of triangles, ``(trials, n(n+1)/2)``.
        flatten: with ``upper=False``, the input is all entries, ``(..., n²)``, not matrices.
        hermitian: vectors are the n² real coordinates of complex Hermitian matrices.

    >>> ExpEig()(torch.tensor([0.0, 0, 1]))
    tensor([[1.0000, 0.0000],
            [0.0000, 2.7183]])
    """

    def __init__(
        self,
        upper: bool | None = None,
        flatten: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        hermitian: bool = False,
    ) -> None:
        super().__init__()
        self.upper, self.flatten, self.hermitian = upper, flatten, hermitian

    @checks.checked
    def forward(self, x: Tensor) -> Tensor:
        x = linalg.as_tensor(x)
        if self.hermitian or x.is_complex():
            x = x if x.is_complex() else linalg.from_coordinates(x, hermitian=True)
        elif self.upper or (self.upper is None and self.flatten and _holds_triangles(x)):
            x = linalg.unvech(x)
        elif self.upper is not None and self.flatten:
            n = round(x.shape[-1] ** 0.5)
            if n * n != x.shape[-1]:
                raise ValueError(
                    f"Expected x shaped (..., n²), got {tuple(x.shape)}. For matrices, pass "
                    "flatten=False."
                )
            x = x.unflatten(-1, (n, n))
        return linalg.expm(x)


def _holds_triangles(x: Tensor) -> bool:
    """Whether the shape of x is that of triangles. Where it could be either, values must agree."""
    if not is_square(x):
        return True
    if round((8 * x.shape[-1] + 1) ** 0.5) ** 2 != 8 * x.shape[-1] + 1:
        return False
    symmetric = linalg.is_symmetric(x)
    if x.ndim == 2:
        checks.refuse(
            symmetric & x.any() & (x.shape[-1] > 1),
            "x is symmetric, but shaped as a table of triangles. For one matrix use "
            "ExpEig(flatten=False), and for triangles ExpEig(upper=True).",
        )
    else:
        checks.refuse(
            ~symmetric & x.isfinite().all(),
            "x is shaped as matrices, but is not symmetric. For triangles use ExpEig(upper=True).",
        )
    return x.ndim == 2
