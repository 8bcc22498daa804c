"""The two classical estimators of covariances: tangent vectors and the nearest mean."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.domains import DomainClassifier, DomainEstimator, Groups
from riemspd.estimators.inputs import open_trials
from riemspd.estimators.layout import Layout
from riemspd.estimators.targets import read_labels, read_weights
from riemspd.manifolds import SPD, Metric
from riemspd.nn.norms.scale import Scale


class _Frame(NamedTuple):
    """What ``fit`` learns about where the matrices lie: their unit, or each domain's mean."""

    manifold: SPD
    layout: Layout
    scale: Scale
    centers: dict[Hashable, Tensor]

    @property
    def unit(self) -> float:
        return self.scale.amplitude.item() ** 2


class _Geometric(TransformerMixin, DomainEstimator):
    """Removes the matrices' unit and recentres their domains, alike in ``fit`` and later."""

    __metadata_request__transform = {"domains": True}
    transductive = False

    def __init__(
        self, metric: str | Metric | SPD = "AIRM", *, scale: float | Literal["auto"] = "auto"
    ) -> None:
        self.metric = metric
        self.scale = scale

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, domains: Any = None
    ) -> NDArray:
        """``fit``, then ``transform`` with the same domains."""
        return self.fit(X, y, sample_weight, domains).transform(X, domains)

    def _fit_frame(self, X: Any, sample_weight: Any, domains: Any) -> tuple[_Frame, Tensor, Tensor]:
        """The frame, the training matrices in it, and their weights."""
        x, layout = _read_matrices(X)
        manifold, weights = SPD(self.metric), read_weights(sample_weight, len(x)).to(x)
        groups = self._training_groups(len(x), None, domains, None, None)
        x, centers = _recenter(manifold, x, groups, {}, weights)
        scale = Scale(1.0 if groups else self.scale, dtype=torch.float64)
        scale.fit_covariances(x if sample_weight is None else x[weights > 0])
        return _Frame(manifold, layout, scale, centers), scale.covariances(x), weights

    def _keep(self, frame: _Frame) -> None:
        self.frame_, self.n_features_in_ = frame, frame.layout.shape[0]
        self.domains_ = list(frame.centers)

    def _in_frame(self, X: Any, domains: Any) -> Tensor:
        check_is_fitted(self)
        manifold, layout, scale, centers = self.frame_
        x = _read_matrices(X, layout)[0]
        groups = self._groups(len(x), domains)
        return scale.covariances(_recenter(manifold, x, groups, centers, x.new_ones(len(x)))[0])


class TangentSpace(_Geometric):
    """Tangent vectors at the training mean: ``(trials, C, C)`` to ``(trials, C(C+1)/2)``.

    A vector is :meth:`riemspd.SPD.to_vector` at ``reference_``, so its norm is the distance to it.
    Input ``(trials, bands, C, C)`` gets a reference for each band, and their vectors are joined.

    With ``domains``, each domain's mean is first moved to the identity. A domain that ``fit`` did
    not see is recentred by its own trials in that call.

    Args:
        metric: as for :class:`riemspd.SPD`.
        scale: the signals' typical amplitude, as for :class:`riemspd.nn.Scale`. Dividing it out
            frees LCM, PEM and BW of the unit, and changes nothing under AIRM and LEM.

    Attributes:
        reference_: the weighted Fréchet mean of the (recentred) training matrices.

    >>> TangentSpace().fit_transform([[[1.0]], [[4.0]]]).round(3).tolist()
    [[-0.693], [0.693]]
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, domains: Any = None) -> Self:
        """Find the reference. ``domains`` holds any label, such as a subject, for each trial."""
        frame, x, weights = self._fit_frame(X, sample_weight, domains)
        self.reference_ = frame.manifold.mean(x, weights).double().numpy(force=True) * frame.unit
        self._keep(frame)
        return self

    def transform(self, X: Any, domains: Any = None) -> NDArray:
        """The tangent vectors."""
        x = self._in_frame(X, domains)
        base = torch.from_numpy(self.reference_ / self.frame_.unit).to(x)
        return self.frame_.manifold.to_vector(x, base).flatten(1).numpy(force=True)


class MDM(DomainClassifier, _Geometric):
    """Minimum distance to mean: the class whose Fréchet mean is nearest to ``(trials, C, C)``.

    For ``(trials, bands, C, C)``, squared distances add up over the bands. ``domains`` recentres
    as in :class:`TangentSpace`.

    Args:
        metric, scale: as for :class:`TangentSpace`.

    Attributes:
        classes_: the sorted labels.
        covmeans_: the weighted mean of each class's (recentred) matrices.

    >>> MDM().fit([[[1.0]], [[9.0]]], ["rest", "move"]).predict([[[2.0]], [[4.0]]]).tolist()
    ['rest', 'move']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, domains: Any = None) -> Self:
        """Find the class means. ``domains`` holds any label, such as a subject, for each trial."""
        frame, x, weights = self._fit_frame(X, sample_weight, domains)
        classes, labels = read_labels(y, len(x))
        means = [
            _mean(frame.manifold, x, weights, labels == index, f"class {label!r}")
            for index, label in enumerate(classes.tolist())
        ]
        self.covmeans_ = torch.stack(means).double().numpy(force=True) * frame.unit
        self.classes_ = classes
        self._keep(frame)
        return self

    def transform(self, X: Any, domains: Any = None) -> NDArray:
        """The distance to each class mean, ``(trials, classes)``."""
        x = self._in_frame(X, domains)
        means = torch.from_numpy(self.covmeans_ / self.frame_.unit).to(x)
        squares = self.frame_.manifold.dist2(means[:, None], x)
        return squares[..., None].flatten(2).sum(-1).sqrt().T.numpy(force=True)

    def predict_proba(self, X: Any, domains: Any = None) -> NDArray:
        """The softmax of minus the squared distances, ``(trials, classes)``."""
        return softmax(-np.square(self.transform(X, domains), dtype=np.float64), axis=1)


def _read_matrices(X: Any, fitted: Layout | None = None) -> tuple[Tensor, Layout]:
    trials = open_trials(X, fitted)
    x, layout = trials.take(), trials.layout
    if x.shape[-1] != x.shape[-2]:
        raise ValueError(
            f"Expected covariances shaped (trials, C, C), got {tuple(x.shape)}. For signals, put "
            "Covariances() before this step."
        )
    try:
        linalg.cholesky(x)  # names a bad matrix by its index in X, not in its class or domain
    except linalg.MatrixError as error:
        error.add_note("Covariances() shrinks, so it suits average-referenced signals.")
        raise
    return x, layout


def _mean(manifold: SPD, x: Tensor, weights: Tensor, trials: Tensor, name: str) -> Tensor:
    if not weights[trials].any():
        raise ValueError(f"Every sample_weight of {name} is zero. Drop it, or give it weight.")
    return manifold.mean(x[trials], weights[trials])


def _recenter(
    manifold: SPD, x: Tensor, groups: Groups, known: Mapping[Hashable, Tensor], weights: Tensor
) -> tuple[Tensor, dict[Hashable, Tensor]]:
    """Move each domain's mean, ``known`` or measured, to the identity; also return the means."""
    if not groups:
        return x, {}
    moved, centers = torch.empty_like(x), {}
    for label, trials in groups.items():
        if label in known:
            centers[label] = known[label].to(x)
            scale = Scale(device=x.device, dtype=x.dtype).fit_covariances(centers[label][None])
            scale.unit(linalg.diagonal(x)[trials])  # raises for another unit
        else:
            centers[label] = _mean(manifold, x, weights, trials, f"domain {label!r}")
        # A shift in a chart such as LCM's would carry the unit along.
        unit = linalg.mean_eigenvalue(centers[label])
        moved[trials] = manifold.translate(x[trials] / unit, centers[label] / unit)
    return moved, centers
