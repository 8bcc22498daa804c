"""Batch normalisation of positive definite matrices, under any metric."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import linalg
from riemspd.manifolds import SPD, Metric
from riemspd.nn.inputs import as_matrices, check_sizes
from riemspd.nn.norms.distributed import gather
from riemspd.nn.norms.running import RunningStatistics
from riemspd.nn.weights import positive_definite, reset_to_identity, spd_weight

# Added to the dispersion of the centred batch, which has no unit.
_EPSILON = 1e-5


class Normalization(RunningStatistics):
    """The weights and the map of a batch norm. Subclasses decide which statistics it uses."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        num_features: int,
        metric: str | Metric | SPD = "AIRM",
        momentum: float = 0.1,
        variance: bool = True,
        affine: bool = True,
        n_iter: int | None = None,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(momentum)
        check_sizes(num_features=num_features, n_iter=1 if n_iter is None else n_iter)
        self.num_features, self.n_iter = num_features, n_iter
        self.variance, self.affine = variance, affine
        self.manifold = SPD(metric)
        self.log_std: Tensor | None = None
        self.bias: Tensor | None = None
        if affine and variance:
            self.log_std = nn.Parameter(torch.empty((), device=device, dtype=dtype))
        if affine and bias:
            n = num_features
            self.bias = spd_weight(self.manifold, n, n, device=device, dtype=dtype)
        self._register_statistics(torch.empty((), device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Forget the running statistics and what was learned."""
        self._register_statistics(self.running_mean)
        if self.log_std is not None:
            nn.init.zeros_(self.log_std)
        if self.bias is not None:
            reset_to_identity(self.bias)

    def _register_statistics(self, like: Tensor) -> None:
        """Make fresh buffers with the dtype and device of ``like``."""
        raise NotImplementedError

    @contextmanager
    def _checked(self, x: Tensor) -> Iterator[Tensor]:
        """Yield the input; if a matrix fails later, name it by its index and values in ``x``."""
        x = as_matrices(x, self.num_features, like=self.running_mean)
        try:
            yield x
        except linalg.MatrixError as error:
            linalg.cholesky(x.detach())
            sizes = linalg.mean_eigenvalue(x.detach())[..., 0, 0]
            raise ValueError(
                f"The matrices are too far apart to be centred under {self.manifold.metric.name} "
                f"in {x.dtype}. The largest, at index {linalg.first_index(sizes == sizes.max())}, "
                f"is {linalg.smallest(sizes.max() / sizes.median()):.2g} times the median size. "
                "Drop artefacts, or use float64 or another metric."
            ) from error

    def _without_unit(self, x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
        """A shift in a chart such as LCM's would carry the unit of x into the output."""
        if self.manifold.metric.unitless:
            return x, mean
        unit = linalg.mean_eigenvalue(mean).reciprocal()
        return x * unit, mean * unit

    def _deviations(self, x: Tensor, mean: Tensor) -> Tensor | None:
        """Tangent vectors of the centred matrices, if their dispersion matters."""
        if not self.variance:
            return None
        x, mean = self._without_unit(x, mean)
        if not self.manifold.metric.complete:
            return self.manifold.to_vector(self.manifold.translate(x, mean))
        # The same vectors without the centred matrices, which may be too ill-conditioned to hold.
        return self.manifold.to_vector(x, mean)

    def _output(
        self, x: Tensor, mean: Tensor, deviations: Tensor | None, variance: Tensor, tangent: bool
    ) -> Tensor:
        bias = None if self.bias is None else positive_definite(self.bias)
        if deviations is None:
            y = self.manifold.translate(*self._without_unit(x, mean), bias)
        else:
            factor = (variance + _EPSILON).rsqrt()
            if self.log_std is not None:
                factor = factor * self.log_std.exp()
            vectors = deviations * factor[..., None]
            if not self.manifold.metric.complete:
                y = self.manifold.from_vector(vectors, confine=True)
                y = y if bias is None else self.manifold.translate(y, target=bias)
            elif tangent and bias is None:
                return vectors
            else:
                y = self.manifold.from_vector(vectors, bias, confine=True)
        return self.manifold.to_vector(y) if tangent else y

    def _without_statistics(self, x: Tensor, tangent: bool) -> Tensor:
        """Centre each matrix on its own mean eigenvalue, which at least removes the unit."""
        mean = linalg.mean_eigenvalue(x) * linalg.identity_like(x)
        return self._output(x, mean, self._deviations(x, mean), x.new_ones(()), tangent)

    def _refuse_one_matrix(self) -> None:
        raise ValueError(
            "Batch norm got one matrix in training and has no running statistics yet. Start with "
            "a larger batch, or call .eval() to predict."
        )

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, variance={self.variance}, affine={self.affine}, "
            f"n_iter={self.n_iter}"
        )


class SPDBatchNorm(Normalization):
    """Move a batch's Fréchet mean to the identity, rescale it there, and move it to a bias.

    Input and output are ``(..., n, n)``, and the statistics span all leading dimensions and all
    distributed ranks. The dispersion, the mean squared distance to the identity after centring,
    becomes exp(2·``log_std``). Running statistics start from the first batch and follow
    geodesics. Evaluation uses them, as does a training batch of one matrix. Until they exist,
    evaluation centres each matrix on its mean eigenvalue. The output has no unit:
    matrices are divided by the mean's mean eigenvalue before they are moved.

    Under PEM and BW, which are incomplete, moving a batch keeps it inside the cone but does not
    keep distances, and rescaling bends near the cone's boundary.

    Args:
        num_features: the size n.
        metric: the geometry, as for :class:`riemspd.SPD`.
        momentum: how far the running statistics move towards each batch's.
        variance: whether to rescale the dispersion.
        affine: whether to learn the dispersion and the bias. Otherwise they are 1 and I.
        n_iter: steps of the mean's iteration; by default it converges.
        bias: if false, only the dispersion is learned.

    >>> norm = SPDBatchNorm(1, variance=False, affine=False)
    >>> norm(torch.tensor([[[1e-12]], [[4e-12]]])).flatten()
    tensor([0.5000, 2.0000])
    """

    num_batches_tracked: Tensor

    def _register_statistics(self, like: Tensor) -> None:
        identity = torch.eye(self.num_features, device=like.device, dtype=like.dtype)
        self.register_buffer("running_mean", identity)
        self.register_buffer("running_var", like.new_ones(()))
        self.register_buffer("num_batches_tracked", like.new_zeros((), dtype=torch.int64))

    @linalg.uncompiled
    def forward(self, x: Tensor) -> Tensor:
        with self._checked(x) as x:
            return self._normalize(x, tangent=False)

    @linalg.uncompiled
    def tangent(self, x: Tensor) -> Tensor:
        """``to_vector`` of the output, ``(..., n(n+1)/2)``; cheaper than that without a bias."""
        with self._checked(x) as x:
            return self._normalize(x, tangent=True)

    @linalg.full_precision
    def _normalize(self, x: Tensor, tangent: bool) -> Tensor:
        started = linalg.anywhere(self.num_batches_tracked > 0)
        if self.training:
            batch = gather(x.reshape(-1, *x.shape[-2:]))
            if len(batch) > 1:
                return self._with_batch(x, batch, started, tangent)
            if len(batch) and not started:
                self._refuse_one_matrix()
        if not started:
            return self._without_statistics(x, tangent)
        # A copy, since a later batch may update the buffer before this call's backward pass.
        mean = self.running_mean.clone()
        return self._output(x, mean, self._deviations(x, mean), self.running_var, tangent)

    def _with_batch(self, x: Tensor, batch: Tensor, started: bool, tangent: bool) -> Tensor:
        mean = self.manifold.mean(batch, n_iter=self.n_iter)
        deviations = self._deviations(x, mean)
        variance = self.running_var
        if deviations is not None:
            variance = gather(deviations.square().sum(-1).reshape(-1)).mean()
        output = self._output(x, mean, deviations, variance, tangent)
        if not linalg.transformed():
            self._update(mean.detach(), variance.detach(), self._rate(len(batch), started))
        return output

    def _update(self, mean: Tensor, variance: Tensor, rate: float) -> None:
        if rate < 1:
            mean = self.manifold.geodesic(rate, self.running_mean, mean)
            variance = self.running_var.lerp(variance, rate)
        self.running_mean.copy_(mean)
        self.running_var.copy_(variance)
        self.num_batches_tracked.add_(1)


class SPDBatchNormMean(SPDBatchNorm):
    """:class:`SPDBatchNorm` under AIRM that only moves the mean (Brooks et al. 2019).

    Args:
        num_features, momentum, n_iter: as for :class:`SPDBatchNorm`.
        rebias: whether to learn a bias.

    >>> SPDBatchNormMean(1, rebias=False)(torch.tensor([[[1.0]], [[4.0]]])).flatten()
    tensor([0.5000, 2.0000])
    """

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.1,
        rebias: bool = True,
        n_iter: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(num_features, "AIRM", momentum, False, rebias, n_iter, True, device, dtype)


class SPDBatchNormMeanVar(SPDBatchNorm):
    """:class:`SPDBatchNorm` under AIRM that also rescales the dispersion (Kobler et al. 2022).

    Args:
        num_features, momentum, affine, n_iter: as for :class:`SPDBatchNorm`.

    >>> SPDBatchNormMeanVar(1, affine=False)(torch.tensor([[[1.0]], [[4.0]]])).log().flatten()
    tensor([-1.0000,  1.0000])
    """

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.1,
        affine: bool = True,
        n_iter: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(num_features, "AIRM", momentum, True, affine, n_iter, True, device, dtype)
