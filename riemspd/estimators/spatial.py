"""Spatial filters that find sources by their power: CSP for classes, SPoC for a target."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.coordinates import Coordinates
from riemspd.estimators.diagonalize import joint_diagonalizer
from riemspd.estimators.inputs import in_double, open_trials
from riemspd.estimators.points import PointEstimator, class_centers
from riemspd.estimators.steps import RelayStep
from riemspd.estimators.targets import read_labels, read_targets
from riemspd.manifolds import MetricLike
from riemspd.nn.inputs import check_sizes
from riemspd.stats.domains import thinned
from riemspd.stats.moments import RULES, outlier_weights
from riemspd.stats.spaces import Arithmetic

_SAMPLE = 64  # trials whose mean whitens the others well enough to find outliers


class _PowerFilters(RelayStep, PointEstimator):
    """Projects covariances on the best of the filters that a subclass's ``_filters`` gives."""

    def __init__(
        self,
        n_filters: int = 4,
        *,
        metric: MetricLike | None = None,
        log: bool = True,
        device: Any = None,
    ) -> None:
        self.n_filters = n_filters
        self.metric = metric
        self.log = log
        self.device = device

    def fit(self, X: Any, y: Any, *, X_target_unlabeled: Any = None) -> Self:
        """Find the filters. ``X_target_unlabeled`` is for later steps."""
        check_sizes(n_filters=self.n_filters)
        self._fit(open_trials(X, expect="points"), y, None, {})
        return self

    def transform(self, X: Any) -> NDArray:
        """The log power of each source, ``(trials, filters)``, or else their covariances."""
        return self._apply(self._sources, self._open(X), {})

    def inverse_transform(self, X: Any) -> NDArray:
        """Each pattern times its feature, ``(trials, C, filters)``, as MNE's ``CSP`` gives."""
        check_is_fitted(self)
        features = linalg.as_tensor(X).numpy(force=True)
        if features.shape[1:] != (self.n_features_out_,):
            raise ValueError(
                f"Expected X shaped (trials, {self.n_features_out_}), got {features.shape}."
            )
        return features[:, None] * self.patterns_.reshape(self.n_features_out_, -1).T

    def set_output(self, *, transform: Any = None) -> Self:
        """Choose the container of the log powers. Covariances stay an array."""
        return super().set_output(transform=transform if self.log else "default")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _filters(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """All the filters as columns, and how much each is worth, in double precision."""
        raise NotImplementedError

    def _learn(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> dict[str, Any]:
        linalg.check_symmetric(x)
        filters, merits = self._filters(coordinates, x, y, weights)
        best = merits.argsort(dim=-1, descending=True, stable=True)[..., : self.n_filters, None]
        patterns = torch.linalg.inv(filters).conj().take_along_dim(best, -2)
        filters, scale = filters.mT.take_along_dim(best, -2), torch.from_numpy(coordinates.scale)
        # Each source's sign is free: let it be positive where filter and pattern agree most.
        peak = (patterns * filters).abs().argmax(-1, keepdim=True)
        signs = patterns.take_along_dim(peak, -1).sgn().conj()
        return {
            "filters_": (filters * signs / scale[..., None, :]).numpy(force=True),
            "patterns_": (patterns * signs * scale[..., None, :]).numpy(force=True),
            "n_features_out_": best.numel() if self.log else len(best),
        }

    def _sources(self, x: Tensor) -> Tensor:
        linalg.check_symmetric(x)
        filters = torch.from_numpy(self.filters_ * self.coordinates_.scale[..., None, :])
        w = filters.to(x.dtype).to(x.device)
        if not self.log:
            return linalg.congruence(w.mT, x, check=False)
        # One product of whole tables, rather than a small one for each trial.
        forms = (w.conj()[..., :, None] * w[..., None, :]).flatten(-2)
        powers = linalg.matmul(forms, x.flatten(-2).movedim(0, -1)).real.flatten(0, -2).T
        if powers.numel() and not powers.min() > 0:
            raise ValueError("A source has no power in some trial. Drop the flat trials.")
        return powers.log()

    def _patterns(self) -> Tensor:
        patterns = torch.tensor(self.patterns_)
        if patterns.ndim == 2:
            return patterns
        one_band = torch.eye(len(patterns))[:, None, :, None] * patterns[:, :, None]
        return one_band.transpose(0, 1).flatten(0, 1)

    def _patterns_before(self, patterns: Tensor) -> Tensor:
        mixing = torch.tensor(self.patterns_).mT
        if patterns.ndim < mixing.ndim:  # the band is not known
            return self._patterns()
        return (mixing @ patterns[..., None].to(mixing))[..., 0]


class CSP(_PowerFilters):
    """Common spatial patterns: the sources whose power differs most between the classes.

    It takes covariances, ``(trials, [bands,] C, C)``, and finds filters for each band. For two
    classes with means A and B, they solve Bw = λ(A + B)w, with λ furthest from ½ first. More means
    are diagonalised jointly (Pham 2001), and the filters are ranked by their mutual information
    with the class (Grosse-Wentrup and Buss 2008). Each class counts alike.

    Args:
        n_filters: how many sources to keep, at most C.
        metric: the metric of the class means; None for arithmetic means, in which a trial with
            over five times its class's ordinary whitened power loses weight.
        log: give each source's log power, rather than the sources' covariances.
        device: where to compute; by default, where X is.

    Attributes:
        filters_: ``([bands,] filters, C)``; a row times the signals is a source.
        patterns_: of the same shape; a row is how that source reaches the sensors.

    >>> X = torch.tensor([[1.0, 1.0], [1.0, 9.0]]).diag_embed()
    >>> CSP(1).fit(X, ["rest", "move"]).patterns_.round(2).tolist()
    [[0.0, 3.16]]
    """

    def _filters(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        classes, labels = read_labels(y, len(x))
        if self.metric is None:
            members = labels == torch.arange(len(classes))[:, None]
            shares = members * _outlier_weights(x, members)
            means = _combined(shares / shares.sum(1, keepdim=True), x)
        else:
            means = in_double(class_centers(x, labels, classes, weights, coordinates.manifold.mean))
        if len(classes) == 2:
            shares, filters = linalg.generalized_eigh(means[1], means[0] + means[1])
            return filters, (shares - 0.5).abs()
        bands = means.reshape(len(classes), -1, *means.shape[-2:]).unbind(1)
        filters = torch.stack([joint_diagonalizer(band) for band in bands]).view(means.shape[1:])
        total = means.mean(0) if self.metric is None else coordinates.manifold.mean(means)
        filters = (
            filters * linalg.diagonal(linalg.congruence(filters, total)).real[..., None, :] ** -0.5
        )
        powers = linalg.diagonal(linalg.congruence(filters, means)).real
        kurtosis = (powers.square() - 1).mean(0)
        return filters, -powers.log().mean(0) / 2 - 3 / 16 * kurtosis.square()


class SPoC(_PowerFilters):
    """Source power comodulation: the sources whose power follows a target (Dähne et al. 2014).

    It takes covariances, ``(trials, [bands,] C, C)``. With M their mean and Z the mean of their
    deviations from it times the centred target, the filters solve Zw = λMw, largest ``|λ|`` first.

    Args:
        n_filters, log, device: as for :class:`CSP`.
        metric: the metric of the mean and the deviations; None for arithmetic ones, in which
            outliers lose weight as in :class:`CSP`.

    Attributes:
        filters_, patterns_: as for :class:`CSP`.

    >>> X = torch.tensor([[1.0, 1.0], [1.0, 2.0], [1.0, 3.0]]).diag_embed()
    >>> SPoC(1).fit(X, [10, 20, 30]).patterns_.round(2).tolist()
    [[0.0, 1.41]]
    """

    def _filters(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        target = read_targets(y, len(x)).reshape(len(x), -1)
        if target.shape[1] != 1 or (target == target[0]).all():
            raise ValueError(
                f"SPoC needs one target that varies, but y is shaped {tuple(target.shape)} and "
                f"has {len(target.unique())} value(s) in {len(x)} sample(s)."
            )
        counts = torch.ones_like(target.T)
        if self.metric is None:
            counts *= _outlier_weights(x, counts > 0)
        counts /= counts.sum()
        shares = counts * (target - counts @ target).T / target.std()
        if self.metric is None:
            tied, mean = _combined(torch.cat([shares, counts]), x)
        else:
            mean = coordinates.manifold.mean(x)
            (tied,), mean = _combined(shares, coordinates.manifold.logmap(mean, x)), in_double(mean)
        values, filters = linalg.generalized_eigh(linalg.sym(tied), mean)
        return filters, values.abs()


def _outlier_weights(x: Tensor, members: Tensor) -> Tensor:
    """A weight for each trial, by its whitened power among the ``members`` of its class.

    A burst can fill the directions that are weak in all other trials, and so take over an
    arithmetic mean, while no single channel of it stands out.
    """
    weights, some = np.ones(len(x)), thinned(len(x), _SAMPLE)
    for _ in range(2):  # an outlier among the whitening trials hides most of its own excess
        whitener = linalg.inverse_cholesky(x[torch.from_numpy(some).to(x.device)].mean(0))
        forms = linalg.matmul(whitener.mH, whitener).conj().reshape(1, -1)
        powers = in_double(linalg.matmul(forms, x.flatten(1).T).real.T).numpy()
        for rows in members.numpy():
            weights[rows] = outlier_weights(Arithmetic(), powers[rows], RULES)
        if weights[some].min() == 1:
            break
        some = some[weights[some] == 1]
    return torch.from_numpy(weights)


def _combined(shares: Tensor, x: Tensor) -> Tensor:
    """A weighted sum of the trials for each row of ``shares``, in one pass over them."""
    sums = linalg.matmul(shares.to(x.dtype).to(x.device), x.flatten(1))
    return in_double(sums.unflatten(1, x.shape[1:]))
