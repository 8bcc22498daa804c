"""Learned convolutions followed by a covariance.

Every step before the covariance is linear, so each layer composes its weights into one kernel,
and the many intermediate signals are never formed. None has a bias, which the covariance would
remove. Each starts with a filter that changes nothing, so that the plain spatial covariance, which
few trials suffice to decode, is there from the first step.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.types import Device

from riemspd import checks, linalg
from riemspd.nn.inputs import cast_like, check_sizes
from riemspd.nn.module import ManifoldModule
from riemspd.nn.norms.moments import FeatureBatchNorm
from riemspd.signal import windows
from riemspd.signal.convolution import convolve_and_reduce
from riemspd.signal.covariances import average, scatter
from riemspd.signal.series import as_trials, center

_SIDE_GAIN = 0.3  # the norm of the random part of a new filter, against its impulse


def _weight(device: Device, dtype: torch.dtype | None, **sizes: int) -> nn.Parameter:
    check_sizes(**sizes)
    return nn.Parameter(torch.empty(*sizes.values(), device=device, dtype=dtype))


def _random_rotation(like: Tensor) -> Tensor:
    """A matrix shaped as ``like``, with orthonormal rows or columns."""
    rows, columns = like.shape
    if rows < columns:
        return _random_rotation(like.mT).mT
    return linalg.orthonormalize(torch.randn_like(like))


def _impulse_then_random(like: Tensor, norm: float) -> Tensor:
    """Filters ``(count, taps)``: an impulse, then random ones of this norm."""
    filters = F.normalize(torch.randn_like(like), dim=-1) * norm
    filters[0] = 0
    filters[0, (like.shape[-1] - 1) // 2] = 1
    return filters


def _filtered_covariance(x: Tensor, kernel: Tensor) -> Tensor:
    # An offset changes no covariance, but would swamp the rounding of the convolution.
    x = cast_like(x - x[..., :1].detach(), kernel)
    return average(convolve_and_reduce(x, kernel, scatter), x.shape[-1] - kernel.shape[-1] + 1)


class SpatioTemporalCov(ManifoldModule):
    """TSMNet's front end: ``(trials, C, T)`` to ``(trials, out_channels, out_channels)``.

    Temporal filters shared by all channels (same length, ends reflected), then a convolution
    across all channels and filters, then the covariance.

    Args:
        n_chans: the number of channels, C.
        n_filters: the number of temporal filters.
        kernel_length: their length in samples.
        out_channels: the number of mixed signals.

    >>> SpatioTemporalCov(3, out_channels=6)(torch.randn(2, 3, 100)).shape
    torch.Size([2, 6, 6])
    """

    def __init__(
        self,
        n_chans: int,
        n_filters: int = 4,
        kernel_length: int = 25,
        out_channels: int = 40,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.n_chans, self.min_samples = n_chans, max(kernel_length // 2 + 1, 2)
        self.temporal = _weight(device, dtype, n_filters=n_filters, kernel_length=kernel_length)
        self.spatial = _weight(
            device, dtype, out_channels=out_channels, n_chans=n_chans, n_filters=n_filters
        )
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.temporal.copy_(_impulse_then_random(self.temporal, _SIDE_GAIN))
        for mixing in self.spatial.unbind(-1):
            mixing.copy_(_random_rotation(mixing))

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor, projection: Tensor | None = None) -> Tensor:
        """The covariances S, or WᵀSW for a ``projection`` W, which is cheaper than S."""
        x = as_trials(x, self.n_chans, self.min_samples)
        spatial = self.spatial
        if projection is not None:
            spatial = torch.tensordot(projection.mT, spatial, 1)
        taps = self.temporal.shape[-1]
        x = F.pad(x, ((taps - 1) // 2, taps // 2), mode="reflect")
        return _filtered_covariance(x, spatial @ self.temporal)


class ChannelwiseFilterCov(ManifoldModule):
    """EEGSPDNet's front end: ``(trials, C, T)`` to ``(trials, C·n_filters, C·n_filters)``.

    Each channel has its own temporal filters, without padding; the result is the covariance of
    all the filtered signals, channel by channel.

    Args:
        n_chans: the number of channels, C.
        n_filters: the number of filters a channel.
        kernel_length: their length in samples.

    >>> ChannelwiseFilterCov(3, n_filters=2)(torch.randn(2, 3, 100)).shape
    torch.Size([2, 6, 6])
    """

    def __init__(
        self,
        n_chans: int,
        n_filters: int = 10,
        kernel_length: int = 25,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.n_chans, self.min_samples = n_chans, kernel_length + 1
        self.temporal = _weight(
            device, dtype, n_chans=n_chans, n_filters=n_filters, kernel_length=kernel_length
        )
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        # The same filters on every channel, or coherent channels would seem unrelated.
        self.temporal.copy_(_impulse_then_random(self.temporal[0], 1))

    @checks.checked
    @linalg.full_precision
    def forward(self, x: Tensor, projection: Tensor | None = None) -> Tensor:
        """The covariances S, or WᵀSW for a ``projection`` W, which is cheaper than S."""
        x = as_trials(x, self.n_chans, self.min_samples)
        n_chans, n_filters, _ = self.temporal.shape
        if projection is None:
            projection = torch.diag(self.temporal.new_ones(n_chans * n_filters))
        kernel = projection.unflatten(0, (n_chans, n_filters)).mT @ self.temporal
        return _filtered_covariance(x, kernel.transpose(0, 1))


class WindowedConvCov(ManifoldModule):
    """MAtt's front end: ``(trials, C, T)`` to ``(trials, n_windows, out_channels, out_channels)``.

    The centred signals pass a spatial and then a temporal convolution, without padding and each
    with batch norm; the result is a covariance for each window.

    Args:
        n_chans: the number of channels, C.
        out_channels: the number of filtered signals.
        kernel_length: the length of the temporal convolution in samples.
        n_windows: the number of consecutive windows.

    >>> WindowedConvCov(3, out_channels=5)(torch.randn(4, 3, 100)).shape
    torch.Size([4, 2, 5, 5])
    """

    def __init__(
        self,
        n_chans: int,
        out_channels: int = 20,
        kernel_length: int = 12,
        n_windows: int = 2,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_sizes(n_windows=n_windows)
        self.n_chans, self.n_windows = n_chans, n_windows
        self.min_samples = kernel_length - 1 + 2 * n_windows
        self.temporal = _weight(
            device, dtype, out_channels=out_channels, n_chans=n_chans, kernel_length=kernel_length
        )
        self.spatial = nn.Parameter(self.temporal.new_empty(n_chans, n_chans))
        self.spatial_norm = FeatureBatchNorm(n_chans, bias=False, device=device, dtype=dtype)
        self.temporal_norm = FeatureBatchNorm(out_channels, bias=False, device=device, dtype=dtype)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        _, n_chans, taps = self.temporal.shape
        self.spatial.copy_(_random_rotation(self.spatial))
        self.temporal.normal_(std=_SIDE_GAIN / math.sqrt(n_chans * taps))
        self.temporal[..., (taps - 1) // 2] += _random_rotation(self.temporal[..., 0])

    def forward(self, x: Tensor) -> Tensor:
        return self.of_centered(center(as_trials(x, self.n_chans, self.min_samples)))

    @checks.checked
    @linalg.full_precision
    def of_centered(self, x: Tensor) -> Tensor:
        """As ``forward``, for signals whose means are already zero."""
        x = cast_like(x, self.spatial)
        spatial = self._spatial_gain(x)[:, None] * self.spatial
        packed = convolve_and_reduce(x, spatial.mT @ self.temporal, self._window_moments)

        length = x.shape[-1] - self.temporal.shape[-1] + 1
        # As window_bounds, but made on the device.
        edges = torch.arange(self.n_windows + 1, device=x.device) * length // self.n_windows
        counts = edges.diff()[:, None].to(x.dtype)
        covariances, means = (
            average(packed[..., 1:, :], counts[..., None]),
            packed[..., 0, :],
        )
        gain = self._temporal_gain(means, linalg.diagonal(covariances), counts / length)
        return covariances * gain.outer(gain)

    def _window_moments(self, y: Tensor) -> Tensor:
        """Each window's mean, as a row above its scatter matrix."""
        parts = windows(y, self.n_windows)
        return torch.stack([scatter(window, with_means=True) for window in parts], 1)

    def _spatial_gain(self, x: Tensor) -> Tensor:
        """The first batch norm's gain; the variances it needs follow from the covariance of x."""
        variance = self.spatial_norm.moments.variance
        if self.training:
            covariances = average(scatter(x), x.shape[-1])
            within = torch.linalg.vecdot(covariances @ self.spatial.mT, self.spatial.mT, dim=-2)
            _, variance = self.spatial_norm.moments(torch.zeros_like(within), within)
        return self.spatial_norm.gain(variance)

    def _temporal_gain(self, means: Tensor, variances: Tensor, shares: Tensor) -> Tensor:
        """The second batch norm's gain, from each window's moments and share of the trial."""
        mean = (shares * means).sum(1)
        within = (shares * (variances + (means - mean[:, None]).square())).sum(1)
        return self.temporal_norm.gain(self.temporal_norm.moments(mean, within)[1])
