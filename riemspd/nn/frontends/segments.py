"""Covariances of the time-frequency segments of filtered signals."""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor
from torch.types import Device

from riemspd import checks
from riemspd.nn.module import ManifoldModule
from riemspd.signal import covariance, real_covariance, window_bounds
from riemspd.signal.series import as_signals, counted_from

Segment = tuple[int, int, int]


class SegmentCov(ManifoldModule):
    """A covariance for each segment: ``(trials, bands, C, T)`` to ``(trials, segments, C, C)``.

    Args:
        n_chans: the number of channels C.
        n_windows: for each band, into how many consecutive windows to cut it.
        segments: ``(band, start, stop)`` in samples, to use instead of those windows.
        center: whether to remove each segment's mean.

    >>> SegmentCov(3, n_windows=[1, 4])(torch.randn(5, 2, 3, 100)).shape
    torch.Size([5, 5, 3, 3])
    """

    def __init__(
        self,
        n_chans: int,
        n_windows: Sequence[int],
        segments: Sequence[Segment] | None = None,
        center: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.n_chans, self.n_windows, self.center = n_chans, tuple(n_windows), center
        self.segments = None if segments is None else [self._checked(item) for item in segments]
        self.n_segments = sum(n_windows) if segments is None else len(segments)

    @checks.checked
    def forward(self, x: Tensor) -> Tensor:
        x = as_signals(x)
        method = covariance if self.center else real_covariance
        segments = self._segments(x.shape)
        bands: dict[tuple[int, int], list[int]] = defaultdict(list)
        for band, start, stop in segments:
            bands[start, stop].append(band)
        done = {}
        for (start, stop), group in bands.items():
            low, high = min(group), max(group) + 1
            with counted_from(0, low):
                covariances = method(x[:, low:high, :, start:stop])
            for band, matrices in enumerate(covariances.unbind(1)):
                done[low + band, start, stop] = matrices
        return torch.stack([done[segment] for segment in segments], dim=1)

    def _checked(self, segment: Segment) -> Segment:
        if len(segment) == 3 and all(isinstance(value, Integral) for value in segment):
            band, start, stop = map(int, segment)
            if 0 <= band < len(self.n_windows) and 0 <= start < stop - 1:
                return band, start, stop
        raise ValueError(
            f"segments must be integers (band, start, stop) with 0 ≤ band < {len(self.n_windows)} "
            f"and at least two samples from start to stop, got {segment}."
        )

    def _segments(self, shape: Sequence[int]) -> list[Segment]:
        """The segments of signals of this shape, if it is the expected one."""
        n_bands = len(self.n_windows)
        least = max([stop for _, _, stop in self.segments or []] or [2 * max(self.n_windows)])
        if len(shape) != 4 or tuple(shape[1:3]) != (n_bands, self.n_chans) or shape[3] < least:
            raise ValueError(
                f"Expected x shaped (trials, {n_bands}, {self.n_chans}, samples), for {n_bands} "
                f"bands, {self.n_chans} channels and at least {least} samples, got {tuple(shape)}. "
                "riemspd.signal.filter_bank splits signals into bands."
            )
        return self.segments or [
            (band, *bounds)
            for band, count in enumerate(self.n_windows)
            for bounds in window_bounds(shape[3], count)
        ]
