"""Batch normalisation on any manifold whose points can be recentred."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.types import Device

from riemspd import checks, linalg
from riemspd.manifolds import MetricLike, as_manifold
from riemspd.nn.inputs import check_sizes, real_dtype
from riemspd.nn.norms.distributed import gather
from riemspd.nn.norms.running import RunningStatistics
from riemspd.nn.points import as_points, on_manifold, point_weight, reset_to_origin
from riemspd.stats import recentering


class Normalization(RunningStatistics):
    """The weights and the map of a batch norm. Subclasses decide which statistics it uses."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        num_features: int,
        metric: MetricLike = "AIRM",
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
        self.manifold, n = as_manifold(metric), num_features
        if not self.manifold.can_translate:
            raise ValueError(
                f"Batch norm moves a batch's mean to the origin, which the {self.manifold.name} "
                "manifold does not allow. Put FeatureBatchNorm after TangentSpace instead."
            )
        self.log_std: Tensor | None = None
        self.bias: Tensor | None = None
        if affine and variance:
            self.log_std = nn.Parameter(torch.empty((), device=device, dtype=real_dtype(dtype)))
        if affine and bias:
            self.bias = point_weight(self.manifold, n, n, device=device, dtype=dtype)
        self._register_statistics(torch.empty(n, n, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Forget the running statistics and what was learned."""
        self.reset_running_stats()
        if self.log_std is not None:
            nn.init.zeros_(self.log_std)
        if self.bias is not None:
            reset_to_origin(self.bias, self.manifold)

    @torch.inference_mode(False)
    def reset_running_stats(self) -> None:
        """Forget the running statistics."""
        self._register_statistics(self.running_mean)

    def _register_statistics(self, like: Tensor) -> None:
        """Make fresh buffers for points like these."""
        raise NotImplementedError

    @checks.checked
    @linalg.full_precision
    def _on_points(self, method: Callable[..., Any], x: Tensor, *arguments: Any) -> Any:
        """Call ``method`` on the input. If a matrix fails inside, name it as it is in ``x``."""
        x = as_points(x, (self.num_features, self.num_features), self.running_mean)
        with checks.explaining(lambda error: self._explain(x.detach(), error)):
            return method(x if self.manifold.has_unit else self.manifold.check(x), *arguments)

    def _explain(self, x: Tensor, error: Exception) -> Exception:
        if not (isinstance(error, linalg.MatrixError) and self.manifold.has_unit):
            return error
        sizes = linalg.mean_eigenvalue(x).real[..., 0, 0]
        return linalg.first_fault(x, positive=True) or ValueError(
            f"The matrices are too far apart to be centred under {self.manifold.metric.name} in "
            f"{x.dtype}. The largest, at index {linalg.first_index(sizes == sizes.max())}, is "
            f"{float(checks.unwrapped(sizes.max() / sizes.median()).max()):.2g} times the median "
            "size. Drop artefacts, or use float64 or another metric."
        )

    def _deviations(self, x: Tensor, mean: Tensor) -> Tensor | None:
        """Tangent vectors of the centred matrices, if their dispersion matters."""
        return recentering.deviations(self.manifold, x, mean) if self.variance else None

    def _output(
        self, x: Tensor, mean: Tensor, deviations: Tensor | None, variance: Tensor, tangent: bool
    ) -> Tensor:
        bias = None if self.bias is None else on_manifold(self.bias, self.manifold)
        if deviations is None:
            y = recentering.recenter(self.manifold, x, mean, target=bias)
        else:
            gain = None if self.log_std is None else self.log_std.real.exp()
            vectors = recentering.standardized(deviations, variance.real, gain)
            if tangent and bias is None and self.manifold.metric.complete:
                return vectors
            y = recentering.placed(self.manifold, vectors, bias, like=x)
        return self.manifold.to_vector(y) if tangent else y

    def _with_stored(self, x: Tensor, mean: Tensor, variance: Tensor, tangent: bool) -> Tensor:
        return self._output(x, mean, self._deviations(x, mean), variance, tangent)

    def _centred_alone(self, x: Tensor, lacking: Tensor) -> Tensor:
        """Where statistics are ``lacking``, at least remove each matrix's unit."""
        if not (self.manifold.has_unit and checks.maybe(lacking)):
            return x
        return x / torch.where(lacking, linalg.mean_eigenvalue(x).real.abs(), 1)

    def _moved(self, old: Tensor, new: Tensor, rate: Tensor) -> Tensor:
        """The running mean after a batch. One that starts afresh may be in any other unit."""
        least, most = linalg.extent(rate)
        if least == most:  # a number, which a few matrices take faster
            return new if least == 1 else self.manifold.geodesic(least, old, new)
        rate = rate[..., None, None]
        return self.manifold.geodesic(rate, torch.where(rate == 1, new, old), new)

    @staticmethod
    def _refuse_one_matrix(lacking: Tensor) -> None:
        checks.refuse(
            lacking,
            "Batch norm got one matrix in training and has no running statistics yet. Start with "
            "a larger batch, or call .eval() to predict.",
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
        metric: a metric of :class:`riemspd.SPD`, or a manifold that has ``translate``.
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
        self.register_buffer("running_mean", self.manifold.origin_like(like))
        self.register_buffer("running_var", like.real.new_ones(()))
        self.register_buffer("num_batches_tracked", like.new_zeros((), dtype=torch.int64))

    def forward(self, x: Tensor) -> Tensor:
        return self._on_points(self._normalize, x, False)

    def tangent(self, x: Tensor) -> Tensor:
        """``to_vector`` of the output, ``(..., n(n+1)/2)``; cheaper than that without a bias."""
        return self._on_points(self._normalize, x, True)

    def _normalize(self, x: Tensor, tangent: bool) -> Tensor:
        if self.training:
            x = linalg.factored(x)  # for the mean and the output alike
            batch = gather(linalg.with_factors_of(x, x.reshape(-1, *x.shape[-2:])))
            if batch.shape[0] > 1:
                return self._with_batch(x, batch, tangent)
            if batch.shape[0]:
                self._refuse_one_matrix(self.num_batches_tracked == 0)
        x = self._centred_alone(x, self.num_batches_tracked == 0)
        # A copy, since a later batch may update the buffer before this call's backward pass.
        return self._with_stored(x, self.running_mean.clone(), self.running_var, tangent)

    def _with_batch(self, x: Tensor, batch: Tensor, tangent: bool) -> Tensor:
        mean = self.manifold.mean(batch, n_iter=self.n_iter)
        deviations = self._deviations(x, mean)
        variance = self.running_var.real
        if deviations is not None:
            variance = gather(deviations.square().sum(-1).reshape(-1)).mean()
        output = self._output(x, mean, deviations, variance, tangent)
        if not linalg.transformed():
            rate = self._rate(batch.shape[0], self.num_batches_tracked, mean)
            checks.write(self.running_mean, self._moved(self.running_mean, mean.detach(), rate))
            if self.variance:
                checks.write(self.running_var, self.running_var.real.lerp(variance.detach(), rate))
            checks.write(self.num_batches_tracked, self.num_batches_tracked + 1)
        return output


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
