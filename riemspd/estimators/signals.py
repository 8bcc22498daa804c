"""Transformers of signals, which learn nothing."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from torch import Tensor

from riemspd import linalg, signal
from riemspd.estimators.inputs import open_trials
from riemspd.estimators.layout import Layout
from riemspd.nn.inputs import looks_like_matrices
from riemspd.signal.series import in_chunks

_ESTIMATORS = {"oas": signal.oas, "lwf": signal.ledoit_wolf, "scm": signal.covariance}
_NINE_BANDS = tuple((low, low + 4) for low in range(4, 40, 4))


class _SignalTransformer(TransformerMixin, BaseEstimator):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the channels, which later data must share."""
        self.layout_ = open_trials(X).layout
        self.n_features_in_ = self.layout_.shape[0]
        return self

    def _read(self, X: Any) -> tuple[Tensor, Layout]:
        trials = open_trials(X, getattr(self, "layout_", None))
        x, layout = trials.take(), trials.layout
        if len(x) and x.shape[-1] > 1 and looks_like_matrices(x):
            raise ValueError(
                f"{type(self).__name__} takes signals, but X already holds symmetric matrices. "
                "Leave this step out."
            )
        return x, layout

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.requires_fit = False
        return tags


class Covariances(_SignalTransformer):
    """A covariance for each trial: ``(trials, [bands,] C, T)`` to ``(trials, [bands,] C, C)``.

    The result is float64, in squared signal units.

    Args:
        estimator: ``"oas"`` or ``"lwf"`` (Ledoit-Wolf), whose shrinkage keeps average-referenced
            EEG positive definite; ``"scm"``, without shrinkage; or a function of tensors, such as
            those of :mod:`riemspd.signal`.

    >>> Covariances().fit_transform(np.random.randn(5, 3, 100)).shape
    (5, 3, 3)
    """

    def __init__(self, estimator: str | Callable[[Tensor], Tensor] = "oas") -> None:
        self.estimator = estimator

    def transform(self, X: Any) -> NDArray:
        """The covariances of an array, a tensor or ``mne.Epochs``."""
        method = self.estimator if callable(self.estimator) else _ESTIMATORS.get(self.estimator)
        if method is None:
            raise ValueError(
                f"estimator must be one of {list(_ESTIMATORS)} or a function, got "
                f"{self.estimator!r}."
            )
        return in_chunks(lambda x: method(linalg.widest(x)), self._read(X)[0]).numpy(force=True)


class FilterBank(_SignalTransformer):
    """Band-pass, then crop: ``(trials, C, T)`` to ``(trials, bands, C, samples)``.

    The filters are those of :func:`riemspd.signal.filter_bank`.

    Args:
        sfreq: the sampling rate in Hz. ``mne.Epochs`` bring their own.
        bands: ``(low, high)`` pairs in Hz; by default the nine 4 Hz bands from 4 to 40 Hz that
            GraphCSPNet and TensorCSPNet expect. One bare pair gives ``(trials, C, samples)``.
        crop: the ``(start, stop)`` samples to keep, to cut off the filters' ringing.
        stack: give ``(trials, bands·C, samples)``, with the bands as further channels.

    >>> FilterBank(sfreq=160, crop=(80, 400)).fit_transform(np.random.randn(5, 3, 480)).shape
    (5, 9, 3, 320)
    """

    def __init__(
        self,
        sfreq: float | None = None,
        bands: ArrayLike = _NINE_BANDS,
        *,
        crop: tuple[int | None, int | None] | None = None,
        stack: bool = False,
    ) -> None:
        self.sfreq = sfreq
        self.bands = bands
        self.crop = crop
        self.stack = stack

    def transform(self, X: Any) -> NDArray:
        """The filtered signals of an array, a tensor or ``mne.Epochs``."""
        x, layout = self._read(X)
        if x.ndim != 3:
            raise ValueError(f"Expected X shaped (trials, channels, samples), got {x.shape}.")
        sfreq, window = self._sfreq(layout), self._window(x.shape[-1])
        bands = np.atleast_2d(np.asarray(self.bands))
        filtered = signal.filter_bank(x, sfreq, bands.tolist())[..., window].contiguous()
        flat = self.stack or np.ndim(self.bands) == 1
        return (filtered.flatten(1, 2) if flat else filtered).numpy(force=True)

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
