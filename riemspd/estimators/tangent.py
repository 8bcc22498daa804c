"""Tangent vectors at the training mean, and the recentring of domains as a step of its own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, check_is_fitted
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.coordinates import Coordinates, Scale
from riemspd.estimators.domains import Groups
from riemspd.estimators.inputs import in_double
from riemspd.estimators.interpret import patterns_by_band
from riemspd.estimators.points import RecenteringEstimator
from riemspd.estimators.steps import StackStep
from riemspd.manifolds import MetricLike

_SAMPLE = 256  # training points kept for spatial patterns
_SAMPLE_ENTRIES = 2**21  # or fewer, if they are large


class TangentSpace(RecenteringEstimator):
    """Tangent vectors at the training mean: ``(trials, C, C)`` to ``(trials, C(C+1)/2)``.

    With S the outer product of ``scale_`` with itself, a vector is
    ``M.to_vector(X / S, reference_ / S)``, so its norm is a distance. Input
    ``(trials, bands, C, C)`` gets a reference for each band, and their vectors are joined.

    With ``domains``, each domain's mean is first moved to the identity. A domain that is not stored
    is recentred by its own trials in that call.

    Args:
        metric: a metric of :class:`riemspd.SPD`, or any manifold.
        scale: the signals' typical amplitude. Dividing it out frees LCM, PEM and BW of the unit.
            ``"auto"`` measures it, and also levels channels that are far louder or quieter than
            the rest. 1.0 leaves the matrices as they are, and accepts any unit later.
        transductive: treat a call without ``domains`` as one new domain.
        device: where to compute; by default, where X is.

    Attributes:
        reference_: the weighted Fréchet mean of the (recentred) training matrices.
        scale_: what each channel is divided by: its gain if that stands out, times the unit.
        screen_: the channels' ``amplitudes`` in training, against which later trials are judged.
        domains_: the labels of the stored domains.
        sample_: up to 256 of the (recentred) training matrices, for :func:`patterns`.

    >>> TangentSpace().fit_transform([[[1.0]], [[4.0]]]).round(3).tolist()
    [[-0.693], [0.693]]
    """

    def __init__(
        self,
        metric: MetricLike = "AIRM",
        *,
        scale: Scale = "auto",
        transductive: bool = False,
        device: Any = None,
    ) -> None:
        self.metric = metric
        self.scale = scale
        self.transductive = transductive
        self.device = device

    def inverse_transform(self, X: Any, *, domains: Any = None) -> NDArray:
        """The matrices that have the vectors X, in the unit of the training data.

        If ``fit`` was given domains, each matrix goes back to the stored one that ``domains``
        names; without names, to a typical training domain.
        """
        check_is_fitted(self)
        vectors = torch.tensor(check_array(X, dtype=np.float64, ensure_min_samples=0))
        if vectors.shape[1] != self.n_features_out_:
            raise ValueError(
                f"X has {vectors.shape[1]} features, but the vectors have {self.n_features_out_}."
            )
        base = self.coordinates_.imported(self.reference_, linalg.as_tensor(self.reference_))
        vectors = vectors.unflatten(1, (*base.shape[:-2], -1))
        return self._restored(self.coordinates_.manifold.from_vector(vectors, base), domains)

    def _learn(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> dict[str, Any]:
        size = min(_SAMPLE, max(_SAMPLE_ENTRIES // x[0].numel(), _SAMPLE // 4))
        used = weights.nonzero()[:, 0]
        rows = used[np.random.default_rng(0).permutation(len(used))[:size]]
        dimension = coordinates.manifold.dimension(x.shape[-2:], x.dtype)
        return {
            "reference_": coordinates.export(coordinates.manifold.mean(x, weights)),
            "sample_": x[rows].numpy(force=True),
            "n_features_out_": dimension * x.shape[1:-2].numel(),
        }

    def _features(self, x: Tensor) -> Tensor:
        return self.coordinates_.manifold.to_vector(
            x, self.coordinates_.imported(self.reference_, x)
        ).flatten(1)

    def _patterns_decoded(self, decode: Callable[[NDArray], NDArray]) -> Tensor:
        """The patterns of a function of the tangent vectors."""
        x = torch.tensor(self.sample_)
        outputs = torch.tensor(decode(self._features(x).numpy()))
        return patterns_by_band(self.coordinates_.covariances(x), outputs)


class Recenter(StackStep, RecenteringEstimator):
    """Move each domain's mean to the identity: ``(trials, [bands,] C, C)`` to the same shape.

    Under AIRM this is X ↦ M^-½ X M^-½ for the domain's mean M (Zanini et al. 2018). Without
    ``domains``, all trials belong to one domain, whose mean ``fit`` measures and ``adapt`` follows.

    Args:
        metric: a metric of :class:`riemspd.SPD`, or a manifold that has ``translate``.
        rescale: also bring each domain's mean squared distance from the identity to 1 (Rodrigues
            et al. 2019).
        scale, transductive, device: as for :class:`TangentSpace`.

    Attributes:
        domains_: the labels of the stored domains.

    >>> X = np.array([1.0, 4, 1, 4, 100, 400, 100, 400]).reshape(8, 1, 1)
    >>> Recenter().fit_transform(X, domains=[7] * 4 + [9] * 4).round(3).ravel().tolist()
    [0.5, 2.0, 0.5, 2.0, 0.5, 2.0, 0.5, 2.0]
    """

    def __init__(
        self,
        metric: MetricLike = "AIRM",
        *,
        rescale: bool = False,
        scale: Scale = "auto",
        transductive: bool = False,
        device: Any = None,
    ) -> None:
        self.metric = metric
        self.rescale = rescale
        self.scale = scale
        self.transductive = transductive
        self.device = device

    def inverse_transform(self, X: Any, *, domains: Any = None) -> NDArray:
        """The matrices back in their domains, as in :meth:`TangentSpace.inverse_transform`."""
        return self._restored(self._open(X).take(), domains)

    @property
    def _rescale(self) -> bool:  # type: ignore[override]
        return self.rescale

    def _training_groups(self, n_trials: int, *given: Any) -> Groups:
        return super()._training_groups(n_trials, *given) or {None: torch.arange(n_trials)}

    def _learn(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> dict[str, Any]:
        return {"n_features_out_": x.shape[1]}

    def _features(self, x: Tensor) -> Tensor:
        return x

    def _patterns_before(self, patterns: Tensor) -> Tensor:
        """Undo the whitening of a typical training domain."""
        assert self.coordinates_.statistics is not None
        root = linalg.sqrtm(in_double(self.coordinates_.statistics.prior.mean))
        mixing = torch.from_numpy(self.coordinates_.scale)[..., None] * root
        if patterns.ndim < mixing.ndim:  # the band is not known
            mixing = mixing.mean(0)
        return (mixing @ patterns[..., None].to(mixing))[..., 0]
