"""Layers that change a matrix's size by a congruence with orthonormal weights."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import checks, linalg
from riemspd.manifolds import SPD
from riemspd.nn import points, weights
from riemspd.nn.inputs import as_matrices, as_sizes, check_range, check_sizes
from riemspd.nn.matrix.spectral import ReEig
from riemspd.nn.module import ManifoldModule

_ROUNDING = 16  # eigenvalues below this many eps of the trace are not reliably resolved

_CONE = SPD()


class BiMap(ManifoldModule):
    """WᵀXW with WᵀW = I: ``(..., in_features, in_features)`` to ``out_features``.

    To grow, X is first padded with an identity block and W is a rotation. Train it with
    :class:`riemspd.optim.RiemannianAdam`: a weight that is no longer orthonormal is an error.
    X may be complex Hermitian. With a complex ``dtype`` W is complex too, and the layer is WᴴXW.

    Args:
        in_features: the input's size.
        out_features: the output's size.
        depthwise: if above 1, there is one W for each of k matrices, ``(..., k, n, n)``.
        relative: scale the padding by each matrix's mean eigenvalue. If false it is I, as
            published.

    >>> BiMap(8, 3, depthwise=2)(torch.eye(8).expand(5, 2, 8, 8)).shape
    torch.Size([5, 2, 3, 3])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        depthwise: int = 1,
        relative: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_sizes(in_features=in_features, out_features=out_features, depthwise=depthwise)
        self.in_features, self.out_features = in_features, out_features
        self.depthwise, self.relative = depthwise, relative
        stack = (depthwise,) if depthwise > 1 else ()
        size = (*stack, max(in_features, out_features), out_features)
        self.weight = weights.stiefel_weight(*size, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        weights.reset_orthonormal(self.weight)

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        x = self.checked(x)
        weight, padding = self.split()
        y = linalg.congruence(weight, x)
        if padding is None:
            return y
        return (
            torch.addcmul(y, padding, linalg.mean_eigenvalue(x)) if self.relative else y + padding
        )

    def checked(self, x: Tensor) -> Tensor:
        """The input in the weight's precision, if it has the right shape."""
        stack = self.depthwise if self.depthwise > 1 else None
        return as_matrices(x, self.in_features, stack=stack, like=self.weight)

    def projection(self) -> Tensor:
        """W, after checking that an optimiser has not moved it off its manifold."""
        return weights.orthonormal(self.weight)

    def split(self) -> tuple[Tensor, Tensor | None]:
        """A and B such that the layer is AᵀXA + B with unit padding; B is None without padding."""
        weight = self.projection()
        extra = self.out_features - self.in_features
        if extra <= 0:
            return weight, None
        top, bottom = weight.split([self.in_features, extra], dim=-2)
        return top, linalg.gram(bottom.mH)


class BiMapStack(ManifoldModule):
    """:class:`BiMap` then :class:`ReEig` for each step through ``dims``, at the cost of about one.

    A BiMap never lowers the smallest eigenvalue, and unit padding never takes it below 1. So with
    one absolute floor of at most 1, only the first ReEig does anything, and the BiMaps after it
    fold into one congruence plus a constant. If the first BiMap does not shrink, that ReEig acts
    on the input instead, where no gradient is needed.

    Args:
        dims: the input's size, then the size after each BiMap.
        depthwise: as for :class:`BiMap`.
        threshold: the floor of every ReEig.
        relative: as for both layers. Relative floors and padding are applied layer by layer. None
            is as false, but input that the floor would erase, such as volts, is an error.
        rectify_last: whether the last BiMap is followed by a ReEig too.

    >>> BiMapStack((4, 6, 2))(torch.ones(5, 4, 4)).shape
    torch.Size([5, 2, 2])
    """

    def __init__(
        self,
        dims: Sequence[int],
        depthwise: int = 1,
        threshold: float = 1e-4,
        relative: bool | None = None,
        rectify_last: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.dims = as_sizes(dims, "dims")
        if len(self.dims) < 2:
            raise ValueError(f"dims must hold the input's size and at least one more, got {dims}.")
        self.rectify_last, self.checks_unit = rectify_last, relative is None
        self.bimaps = nn.ModuleList(
            BiMap(n, m, depthwise, bool(relative), device, dtype)
            for n, m in itertools.pairwise(self.dims)
        )
        self.reeig = ReEig(threshold, bool(relative))

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor) -> Tensor:
        bimaps: list[BiMap] = list(self.bimaps)  # type: ignore[arg-type]
        first, *rest = bimaps
        if self.checks_unit and (x := first.checked(x)).numel():
            checks.refuse(
                linalg.mean_eigenvalue(x.detach()).amax() * first.in_features
                < self.reeig.threshold,
                "Every eigenvalue of x is below the absolute floor, as for signals in volts. Pass "
                "relative=True, or put nn.Scale before the covariance.",
            )
        if self.reeig.relative or self.reeig.threshold > 1 or not (rest or self.rectify_last):
            for bimap in bimaps[:-1]:
                x = self.reeig(bimap(x))
            x = bimaps[-1](x)
            return self.reeig(x) if self.rectify_last else x
        if first.out_features >= first.in_features:
            return _folded(bimaps, self.reeig(first.checked(x)))
        x = self.reeig(first(x))
        return _folded(rest, x) if rest else x


def _folded(bimaps: list[BiMap], x: Tensor) -> Tensor:
    """Apply BiMaps with unit padding as one congruence plus a constant."""
    total, constant = bimaps[0].split()
    for bimap in bimaps[1:]:
        weight, padding = bimap.split()
        total = linalg.matmul(total, weight)
        if constant is not None:
            constant = linalg.congruence(weight, constant, check=False)
        if padding is not None:
            constant = padding if constant is None else constant + padding
    y = linalg.congruence(total, x)
    return y if constant is None else _above_rounding(y + constant)


def _above_rounding(x: Tensor) -> Tensor:
    """Lift the unit padding of a matrix so large, as with an artefact, that rounding drowns it."""
    trace = linalg.extent(linalg.diagonal(x))[1] * x.shape[-1]
    return linalg.rectify(x, 0.0) if trace * _ROUNDING * torch.finfo(x.dtype).eps > 1 else x


class TransposedBiMap(ManifoldModule):
    """WZWᵀ + εI + B, the decoder's counterpart of ``BiMap(out_features, in_features)``.

    Args:
        in_features: the input's size.
        out_features: the output's size.
        eps: the ridge ε, which is absolute.
        offset: whether to learn the positive definite B, from 0.1·I. Without it, the eigenvalues
            that Z lacks stay at ε.

    >>> TransposedBiMap(2, 5)(torch.eye(2)).shape
    torch.Size([5, 5])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 1e-4,
        offset: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_sizes(in_features=in_features, out_features=out_features)
        check_range("eps", eps)
        self.in_features, self.out_features, self.eps = in_features, out_features, eps
        tall = sorted((in_features, out_features), reverse=True)
        self.weight = weights.stiefel_weight(*tall, device=device, dtype=dtype)
        self.offset: Tensor | None = None
        if offset:
            n = out_features
            self.offset = points.point_weight(SPD(), n, n, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        weights.reset_orthonormal(self.weight)
        if self.offset is not None:
            points.reset_to_origin(self.offset, _CONE, 0.1)

    @checks.checked
    @linalg.full_precision
    def forward(self, z: Tensor) -> Tensor:
        z = as_matrices(z, self.in_features, like=self.weight, name="Z")
        weight = weights.orthonormal(self.weight)
        y = linalg.congruence(weight.mH if self.out_features >= self.in_features else weight, z)
        if self.offset is None:
            return linalg.add_identity(y, self.eps)
        return y + linalg.add_identity(points.on_manifold(self.offset, _CONE), self.eps)
