"""Transformers of signals: filters and covariances."""

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from riemspd import linalg, signal
from riemspd.estimators.cleaning import find_triggers
from riemspd.estimators.domains import TrialEstimator
from riemspd.estimators.inputs import TrialReader, in_double, open_trials
from riemspd.estimators.layout import Layout
from riemspd.estimators.screen import Screen
from riemspd.estimators.steps import RelayStep, StackStep, on_device
from riemspd.signal.few import few_covariances
from riemspd.signal.series import as_signals, counted_from
from riemspd.signal.shrinkage import shrink_by_ledoit_wolf, shrink_by_oas
from riemspd.stats.scale import live_variances

Estimator = str | float | Callable[[Tensor], Tensor]

_SHRUNK = {"oas": shrink_by_oas, "lwf": shrink_by_ledoit_wolf}
_NINE_BANDS = tuple((low, low + 4) for low in range(4, 40, 4))


class _SignalTransformer(StackStep, RelayStep, TrialEstimator):
    """Works unfitted too; once fitted, it holds later data to the training channels."""

    time_axis: int | None
    layout_: Layout
    _band: tuple[float, float] | None = None

    def inverse_transform(self, X: Any) -> Any:
        """X as it is. The signals are lost, but the channels are theirs, as ``get_coef`` needs."""
        return X

    def _open(self, X: Any, fitted: bool = True, y: Any = None) -> TrialReader:
        layout = getattr(self, "layout_", None) if fitted else None
        return open_trials(
            X, layout, time_axis=self.time_axis, expect="signals", band=self._band, y=y
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class Covariances(_SignalTransformer):
    """A covariance for each trial: ``(trials, [bands,] C, T)`` to ``(trials, [bands,] C, C)``.

    The result is float64, in squared signal units. Trials may differ in length. Shrinkage works on
    each trial's correlations, so a channel's gain only scales its row and column, in any recording.

    Shrinkage would disguise a channel that has gone dead, so after ``fit`` it gets a row and a
    column of zeros. The estimators of matrices take these for missing data.

    Args:
        estimator: ``"oas"`` or ``"lwf"`` (Ledoit-Wolf), whose shrinkage keeps average-referenced
            EEG positive definite; ``"scm"``, without shrinkage; a fixed share of shrinkage from 0
            to 1; or a function of tensors, such as :func:`riemspd.signal.correlation`.
        time_axis: the axis of X that holds the samples, if not the last: -2 for MOABB's
            ``(trials, C, T, bands)`` and for nilearn's lists of ``(T, regions)``.
        device: where to compute; by default, where X is.

    Attributes:
        amplitudes_: each channel's median standard deviation in training, ``([bands,] C)``.
        screen_: what else was ordinary in training, by which a dead channel is known.

    >>> Covariances().fit_transform(np.random.randn(5, 3, 100)).shape
    (5, 3, 3)
    """

    screen_: Screen
    # Release 0.2.0 shrank towards the training amplitudes, and what it stored answers as it did.
    targets_training_: bool = False

    def __init__(
        self, estimator: Estimator = "oas", *, time_axis: int | None = None, device: Any = None
    ) -> None:
        self.estimator = estimator
        self.time_axis = time_axis
        self.device = device

    def fit(self, X: Any, y: Any = None, *, X_target_unlabeled: Any = None) -> Self:
        """Note the channels and their amplitudes. ``X_target_unlabeled`` is for later steps."""
        trials = self._open(X, fitted=False, y=y)
        variances = trials.variances()
        triggers, names = find_triggers(trials, variances), trials.layout.ch_names
        # The unit is left to the decoder, which knows whether each domain may have its own.
        self.screen_ = Screen.fit(variances, {}, triggers, names, one_unit=False)[0]
        self.layout_, self.targets_training_ = trials.layout, False
        self.n_features_in_ = self.n_features_out_ = trials.layout.shape[0]
        return self

    @property
    def amplitudes_(self) -> NDArray:
        """Each channel's median standard deviation in training."""
        return self.screen_.amplitudes

    def transform(self, X: Any) -> NDArray:
        """The covariances of an array, a tensor, ``mne.Epochs``, a list or a ``Dataset``."""
        screen = getattr(self, "screen_", None)
        return self._open(X).map(lambda x: self._covariances(x, screen)).numpy()

    def _covariances(self, x: Tensor, screen: Screen | None) -> Tensor:
        x = on_device(x, self.device)
        if screen is None:
            return in_double(estimate(self.estimator, linalg.widest(x), None))
        amplitudes = screen.amplitudes
        if x.is_cpu and self.estimator in ("oas", "scm") and not self.targets_training_:
            floor = screen.dead_below if amplitudes.all() else np.inf
            if (found := few_covariances(x.numpy(), self.estimator == "oas", floor)) is not None:
                return torch.from_numpy(found)
        x = linalg.widest(x)
        s = signal.covariance(x)
        findings = screen.inspect(in_double(linalg.diagonal(s)).numpy(), {}, {})
        if findings is None and amplitudes.all():
            return self._estimate(x, s)
        missing = np.zeros(x.shape[:-1], bool) if findings is None else findings.missing
        # Noise of the usual size stands in meanwhile, so that any estimator gets ordinary signals.
        noise = np.random.default_rng(0).standard_normal(x.shape[1:]) * amplitudes[..., None]
        replaced = torch.from_numpy(missing | (amplitudes == 0)).to(x.device)[..., None]
        x = torch.where(replaced, torch.from_numpy(noise).to(x.dtype).to(x.device), x)
        result = self._estimate(x, signal.covariance(x))
        if result.shape[-2:] != s.shape[-2:]:  # a function that gives no covariances
            return result
        live = torch.from_numpy(~missing)
        live = live.view(*live.shape[:-1], *[1] * (result.ndim - s.ndim), -1)
        return result * (live[..., None] & live[..., None, :])

    def _estimate(self, x: Tensor, s: Tensor) -> Tensor:
        amplitudes = torch.from_numpy(self.screen_.amplitudes).to(s.device, s.dtype)
        if not self.targets_training_:
            amplitudes = linalg.diagonal(s).sqrt()
        return in_double(estimate(self.estimator, x, amplitudes, s))

    def _patterns_before(self, patterns: Tensor) -> Tensor:
        return patterns


def estimate(
    estimator: Estimator, x: Tensor, amplitudes: ArrayLike | None, s: Tensor | None = None
) -> Tensor:
    """The covariances of x, shrunk in units of ``amplitudes`` or else of each trial's own.

    ``s`` holds them without shrinkage, if they are known.
    """
    if callable(estimator):
        return linalg.as_tensor(estimator(x))
    if not (isinstance(estimator, Real) or estimator in (*_SHRUNK, "scm")):
        raise ValueError(
            f"estimator must be one of {[*_SHRUNK, 'scm']}, a share from 0 to 1 or a function, got "
            f"{estimator!r}."
        )
    s = signal.covariance(x) if s is None else s
    if estimator == "scm":
        return s
    if amplitudes is None:
        amplitudes = live_variances(linalg.diagonal(s)).nan_to_num(0).sqrt()
    if isinstance(estimator, str):
        return _SHRUNK[estimator](s, as_signals(x, min_samples=2), amplitudes)
    return signal.shrink(s, float(estimator), amplitudes)


class FilterBank(_SignalTransformer):
    """Band-pass, then crop: ``(trials, C, T)`` to ``(trials, bands, C, samples)``.

    The filters are those of :func:`riemspd.signal.filter_bank`. Trials that differ in length after
    the crop come back as a list.

    Args:
        sfreq: the sampling rate in Hz. ``mne.Epochs`` bring their own.
        bands: ``(low, high)`` pairs in Hz; by default the nine 4 Hz bands from 4 to 40 Hz that
            GraphCSPNet and TensorCSPNet expect. One bare pair gives ``(trials, C, samples)``.
        crop: the ``(start, stop)`` samples to keep, to cut off the filters' ringing.
        stack: give ``(trials, bands·C, samples)``, with the bands as further channels.
        causal: filter forwards only, as :class:`riemspd.signal.CausalFilter` does online.
        time_axis: as for :class:`Covariances`.

    Attributes:
        triggers_: the indices of the trigger lines that ``fit`` found. Their output is zero, since
            a later step could not know them once they are filtered.

    >>> FilterBank(sfreq=160, crop=(80, 400)).fit_transform(np.random.randn(5, 3, 480)).shape
    (5, 9, 3, 320)
    """

    triggers_: Sequence[int] = ()

    def __init__(
        self,
        sfreq: float | None = None,
        bands: ArrayLike = _NINE_BANDS,
        *,
        crop: tuple[int | None, int | None] | None = None,
        stack: bool = False,
        causal: bool = False,
        time_axis: int | None = None,
    ) -> None:
        self.sfreq = sfreq
        self.bands = bands
        self.crop = crop
        self.stack = stack
        self.causal = causal
        self.time_axis = time_axis

    def fit(self, X: Any, y: Any = None, *, X_target_unlabeled: Any = None) -> Self:
        """Note the channels. ``X_target_unlabeled`` is for later steps."""
        trials = self._open(X, fitted=False, y=y)
        triggers = np.flatnonzero(find_triggers(trials, trials.variances())).tolist()
        self.n_features_out_ = self._filter(trials.take(slice(0, 1)), trials.layout).shape[1]
        self.triggers_ = triggers
        self.layout_, self.n_features_in_ = trials.layout, trials.layout.shape[0]
        return self

    def transform(self, X: Any) -> Any:
        """The filtered signals of an array, a tensor, ``mne.Epochs``, a list or a ``Dataset``."""
        trials = self._open(X)
        if self.triggers_:
            places = torch.tensor(self.triggers_)
            trials = trials.then(lambda x, _: x.index_fill(-2, places.to(x.device), 0))
        if not isinstance(X, list | tuple) and getattr(X, "ndim", None) != 1:
            return trials.map(lambda x: self._filter(x, trials.layout)).numpy()
        filtered: list[NDArray] = []
        for rows, x in trials.chunks():
            with counted_from(rows.start):
                filtered.extend(self._filter(x, trials.layout).numpy(force=True))
        return np.stack(filtered) if len({x.shape for x in filtered}) == 1 else filtered

    @property
    def _band(self) -> tuple[float, float]:  # type: ignore[override]
        edges = np.asarray(self.bands, float)
        return edges.min(), edges.max()

    def _filter(self, x: Tensor, layout: Layout) -> Tensor:
        if x.ndim != 3:
            raise ValueError(f"Expected X shaped (trials, channels, samples), got {x.shape}.")
        sfreq, window = self._sfreq(layout), self._window(x.shape[-1])
        bands = np.atleast_2d(np.asarray(self.bands)).tolist()
        if self.causal:
            filtered = signal.CausalFilter(sfreq, bands, time_axis=-1)(x)
        else:
            filtered = signal.filter_bank(x, sfreq, bands)
        filtered = filtered[..., window].contiguous()
        return filtered.flatten(1, 2) if self.stack or np.ndim(self.bands) == 1 else filtered

    def _sfreq(self, layout: Layout) -> float:
        sfreq = self.sfreq or layout.sfreq or getattr(self, "layout_", layout).sfreq
        if sfreq is None:
            raise ValueError("An array has no sampling rate. Pass FilterBank(sfreq=...), in Hz.")
        if layout.contradicts(sfreq):
            raise ValueError(
                f"sfreq is {sfreq:g}, but X is sampled at {layout.sfreq:g} Hz. Leave sfreq out."
            )
        return sfreq

    def _window(self, n_samples: int) -> slice:
        start, stop = self.crop or (0, None)
        start, stop = start or 0, n_samples if stop is None else stop
        if not (isinstance(start + stop, Integral) and 0 <= start < stop <= n_samples):
            raise ValueError(
                f"crop must be whole samples with 0 <= start < stop <= {n_samples}, got "
                f"{self.crop}."
            )
        return slice(start, stop)

    def _patterns_before(self, patterns: Tensor) -> Tensor:
        """Of a pattern over stacked bands, the map that they share most."""
        if not self.stack:
            return patterns
        by_band = patterns.unflatten(-1, (-1, self.n_features_in_))
        return torch.linalg.svd(by_band, full_matrices=False).Vh[:, 0]
