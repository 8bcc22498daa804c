"""Trials as users have them, read a chunk at a time and turned into checked tensors."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import issparse
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from riemspd import linalg
from riemspd.estimators.epochs import read_epochs
from riemspd.estimators.layout import Layout
from riemspd.nn.inputs import looks_like_matrices
from riemspd.signal import covariance
from riemspd.signal.series import channel_variances, check_finite, counted_from

#: Which trials to read.
Index = slice | Tensor
#: Trials ``(trials, ...)``, or a list of them if their lengths differ.
_Read = Callable[[Index], Tensor | list[Tensor]]

_CHUNK = 2**20  # numbers read at a time


@dataclass(frozen=True, eq=False)
class TrialReader:
    """Trials ``(trials, [bands,] C, T)`` that stay where they are until they are needed.

    Iterating gives chunks of consecutive trials, as often as wanted. A chunk may share memory with
    the user's data, so it must not be changed.

    Attributes:
        layout: the bands, channels and sampling rate.
        n_samples: the last dimension of the first trial.
        matrices: whether the trials are symmetric matrices rather than signals.
        spectral: whether signals are given by their cosine coefficients.
    """

    _read: _Read
    _n_trials: int
    layout: Layout
    n_samples: int
    matrices: bool = False
    spectral: bool = False

    def __len__(self) -> int:
        return self._n_trials

    def __iter__(self) -> Iterator[Tensor]:
        return (chunk for _, chunk in self.chunks())

    def take(self, index: Index = slice(None)) -> Tensor:
        """These trials as one tensor; by default, all."""
        x = self._read(index)
        if isinstance(x, list):
            lengths = [trial.shape[-1] for trial in x]
            raise ValueError(
                f"This step needs trials of one length, but X has {min(lengths)} to {max(lengths)} "
                "samples. Crop them, or put Covariances() first."
            )
        return x

    def _per_chunk(self, size: int | None = None) -> int:
        """How many trials hold about ``size`` numbers; by default, a few megabytes."""
        return max((size or _CHUNK) // (math.prod(self.layout.shape) * self.n_samples), 1)

    def chunks(self, size: int | None = None) -> Iterator[tuple[slice, Tensor]]:
        """Runs of equally long trials, of about ``size`` numbers at most, and their places in X."""
        step = self._per_chunk(size)
        for start in range(0, max(len(self), 1), step):
            x = self._read(slice(start, min(start + step, len(self))))
            for run in _runs(x) if isinstance(x, list) else [x]:
                yield slice(start, start + len(run)), run
                start += len(run)

    def map(
        self, function: Callable[..., Tensor], *others: Tensor, size: int | None = None
    ) -> Tensor:
        """``function`` of each chunk and of its rows of ``others``, joined on the CPU."""
        if len(self) <= self._per_chunk(size) and isinstance(x := self._read(slice(None)), Tensor):
            return function(x, *others).cpu()
        result: Any = None
        for rows, chunk in self.chunks(size):
            with counted_from(rows.start):
                part = function(chunk, *(other[rows] for other in others))
            if result is None:
                result = torch.empty(len(self), *part.shape[1:], dtype=part.dtype)
            if part.shape[1:] != result.shape[1:]:
                self.take(torch.tensor([0, rows.start]))  # raises: their lengths differ
            result[rows] = part
        return result

    def variances(self) -> NDArray:
        """Each channel's variance in each trial, in float64. Raises for a sample that is NaN."""

        def measure(x: Tensor) -> Tensor:
            if self.matrices:
                return linalg.diagonal(x).real
            variances = channel_variances(x)
            check_finite(variances)
            return variances

        if self.matrices and len(self) == 1:  # online, torch's cost for each call would show
            return self.take().numpy(force=True).diagonal(0, -2, -1).real.astype(np.float64)
        return np.ascontiguousarray(self.map(measure).numpy(), np.float64)

    def covariances(self, rows: Tensor) -> Tensor:
        """These trials' covariances in double precision, or the matrices as they are."""
        trials = self.subset(rows)
        return trials.map(lambda x: in_double(x) if self.matrices else covariance(in_double(x)))

    def after(self, earlier: list[Tensor]) -> "TrialReader":
        """These trials, read now, behind some ``earlier`` ones."""
        later = [trial for chunk in self for trial in chunk]
        both = [trial.to(later[0]) for trial in earlier] + later
        return replace(
            self,
            _read=lambda index: _joined([both[place] for place in _places(index, len(both))]),
            _n_trials=len(both),
        )

    def subset(self, rows: Tensor) -> "TrialReader":
        """The trials at ``rows``, still unread."""
        return replace(self, _read=lambda index: self._read(rows[index]), _n_trials=len(rows))

    def loaded(self) -> "TrialReader":
        """The same trials, read once and for all if they make only one chunk."""
        if len(self) > self._per_chunk() or isinstance(x := self._read(slice(None)), list):
            return self
        return replace(self, _read=x.__getitem__)

    def then(self, function: Callable[[Tensor, Index], Tensor]) -> "TrialReader":
        """The same trials, passed through ``function(x, index)`` whenever they are read."""

        def read(index: Index) -> Tensor | list[Tensor]:
            x = self._read(index)
            if isinstance(x, Tensor):
                return function(x, index)
            places = _places(index, len(self))
            return [function(t[None], slice(i, i + 1))[0] for t, i in zip(x, places, strict=True)]

        return replace(self, _read=read)


def in_double(x: Tensor) -> Tensor:
    """x on the CPU in double precision, as fitted attributes are kept."""
    return x.detach().cpu().to(torch.promote_types(x.dtype, torch.float64))


def open_trials(
    X: Any,
    fitted: Layout | None = None,
    *,
    time_axis: int | None = None,
    expect: Literal["signals", "points"] | None = None,
    timed: bool = False,
    band: tuple[float, float] | None = None,
    y: Any = None,
) -> TrialReader:
    """Open X for reading, with its channels as in the ``fitted`` layout.

    Args:
        X: an array, a memory map, a tensor, ``mne.Epochs``, a list of trials or of ``Epochs``, or a
            torch ``Dataset`` whose items are trials or start with one.
        fitted: the training layout; None in ``fit``.
        time_axis: which axis of X holds the samples, if not the last.
        expect: ``"signals"``; ``"points"``, whose values are left to a manifold to check; or None
            for signals or symmetric matrices.
        timed: note in the layout when ``Epochs`` start, which all must then share.
        band: the only frequencies that will be used, in Hz; elsewhere ``Epochs`` may be filtered
            in any way.
        y: the targets, if ``Epochs`` that are not loaded must have one trial for each.
    """
    if _holds_epochs(X):
        parts = X if isinstance(X, list | tuple) else [X]
        trials = _open_epochs(parts, fitted, timed, band, y)
    else:
        trials = _open(X, time_axis, expect == "points")
    if fitted is not None:
        fitted.check(trials.layout)
    elif not len(trials):
        raise ValueError("X has no trial to fit.")
    if expect == "points":
        return trials
    n_chans, n_samples = trials.layout.shape[-1], trials.n_samples
    first = next(iter(trials)) if n_chans == n_samples else trials.take(slice(0, 1))
    if not trials.layout.ch_names:
        if n_chans > n_samples and time_axis is None and fitted is None:
            raise ValueError(
                f"X would be read as {n_chans} channels of only {n_samples} sample(s). Say which "
                "axis holds the samples: time_axis=-2 for MOABB's (trials, channels, samples, "
                "bands) and nilearn's (subjects, samples, regions), or time_axis=-1 if it is the "
                "last. With time_axis=-1, points such as Grassmann's (trials, n, p) also stay as "
                "they are."
            )
        if n_chans == n_samples and len(trials) and looks_like_matrices(first):
            return _as_matrices(trials, expect)
    if first.is_complex():
        raise ValueError(
            f"Complex data not supported: X is {first.dtype}. Pass real signals, or Hermitian "
            "matrices."
        )
    return trials


def _as_matrices(trials: TrialReader, expect: str | None) -> TrialReader:
    if expect == "signals":
        raise ValueError(
            "This step takes signals, but X already holds symmetric matrices. Leave the step out."
        )
    for rows, x in trials.chunks():
        with counted_from(rows.start):
            check_finite(x.sum(-1))
            linalg.check_symmetric(x, "X")
    return replace(trials, matrices=True)


def _holds_epochs(X: Any) -> bool:
    # scikit-learn's splitters turn Epochs into a list of one-trial Epochs.
    return hasattr(X[0] if isinstance(X, list | tuple) and X else X, "get_data")


def _open(X: Any, time_axis: int | None, matrices: bool) -> TrialReader:
    if not isinstance(X, np.ndarray | Tensor):
        if issparse(X):
            raise TypeError("X is sparse. Pass a dense array.")
        if isinstance(X, IterableDataset):
            raise TypeError("X can be read only once. Pass a Dataset with a length and indices.")
        if isinstance(X, list | tuple | Dataset) and len(X):  # type: ignore[arg-type]
            return _open_items(X, time_axis, matrices)
        if not hasattr(X, "chunks"):  # h5py, zarr and dask read slices on demand
            X = np.asarray(X)
    if X.ndim == 1 and X.dtype == object and len(X):
        return _open_items(X, time_axis, matrices)
    axes = _axes(X.shape, time_axis)

    def read(index: Index) -> Tensor:
        x = linalg.as_tensor(X[index if isinstance(index, slice) else index.numpy()]).detach()
        return x.permute(axes) if axes else x

    _, *shape, n_samples = [X.shape[axis] for axis in axes] if axes else X.shape
    return TrialReader(read, len(X), Layout(tuple(shape)), n_samples, matrices)


def _open_items(X: Any, time_axis: int | None, matrices: bool) -> TrialReader:
    def item(place: int) -> Tensor:
        trial = X[place]
        labelled = isinstance(X, Dataset) and isinstance(trial, tuple | list)
        return linalg.as_tensor(trial[0] if labelled else trial).detach()[None]

    first = item(0)
    axes = _axes((len(X), *first.shape[1:]), time_axis) or tuple(range(first.ndim))
    first = first.permute(axes)

    def oriented(place: int) -> Tensor:
        x = item(place)
        if x.ndim != first.ndim or x.permute(axes).shape[:-1] != first.shape[:-1]:
            raise ValueError(
                f"Trial {place} of X is shaped {tuple(x.shape[1:])} and trial 0 "
                f"{tuple(item(0).shape[1:])}, but only their samples may differ. If those are not "
                "on the last axis, give time_axis: -2 for nilearn's (samples, regions)."
            )
        return x.permute(axes)[0]

    def read(index: Index) -> Tensor | list[Tensor]:
        return _joined([oriented(place) for place in _places(index, len(X))])

    return TrialReader(read, len(X), Layout(tuple(first.shape[1:-1])), first.shape[-1], matrices)


def _open_epochs(
    parts: Sequence[Any], fitted: Layout | None, timed: bool, band: Any, y: Any
) -> TrialReader:
    layout, parts, readers = read_epochs(parts, fitted, timed, band, y)
    origins = [(owner, place) for owner, part in enumerate(parts) for place in range(len(part))]
    n_samples = len(parts[0].times)

    def read(index: Index) -> Tensor | list[Tensor]:
        wanted, blocks = (origins[place] for place in _places(index, len(origins))), []
        for owner, group in itertools.groupby(wanted, key=lambda origin: origin[0]):
            blocks.append(linalg.as_tensor(readers[owner]([place for _, place in group])))
        if not blocks:
            return torch.empty(0, *layout.shape, n_samples, dtype=torch.float64)
        return blocks[0] if len(blocks) == 1 else _joined([x for block in blocks for x in block])

    return TrialReader(read, len(origins), layout, n_samples)


def _axes(shape: Sequence[int], time_axis: int | None) -> tuple[int, ...] | None:
    """The axes of trials, bands, channels and samples; None if they are in that order."""
    ndim = len(shape)
    if ndim not in (3, 4) or 0 in shape[1:]:
        raise ValueError(
            "Expected X shaped (trials, channels, samples), (trials, bands, channels, samples) or "
            f"(trials, channels, channels), got {tuple(shape)}. Reshape your data; for one "
            "trial, pass X[None]."
        )
    if time_axis is None:
        return None
    if not (isinstance(time_axis, Integral) and 0 < abs(time_axis) < ndim):
        raise ValueError(
            f"time_axis must be an axis of X, {tuple(shape)}, other than that of the trials, got "
            f"{time_axis!r}. For trials shaped (samples, channels) it is -2."
        )
    if time_axis % ndim == ndim - 1:
        return None
    channels, *bands = (axis for axis in range(1, ndim) if axis != time_axis % ndim)
    return (0, *bands, channels, time_axis % ndim)


def _places(index: Index, n_trials: int) -> Sequence[int]:
    return range(n_trials)[index] if isinstance(index, slice) else index.tolist()


def _joined(trials: list[Tensor]) -> Tensor | list[Tensor]:
    return torch.stack(trials) if len({x.shape for x in trials}) == 1 else trials


def _runs(trials: list[Tensor]) -> Iterator[Tensor]:
    return (torch.stack(list(run)) for _, run in itertools.groupby(trials, lambda x: x.shape))
