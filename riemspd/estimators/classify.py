"""Classification by the nearest centre."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from riemspd.estimators.coordinates import Coordinates, Scale
from riemspd.estimators.domains import DomainClassifier
from riemspd.estimators.interpret import patterns_by_band
from riemspd.estimators.points import RecenteringEstimator, class_centers, squared_distances
from riemspd.estimators.targets import read_labels
from riemspd.manifolds import MetricLike


class MDM(DomainClassifier, RecenteringEstimator):
    """Minimum distance to mean: the class whose Fréchet mean is nearest to ``(trials, C, C)``.

    ``transform`` gives the distances, ``(trials, classes)``. For ``(trials, bands, C, C)``, their
    squares add up over the bands. ``domains`` recentres as in :class:`TangentSpace`.

    Args:
        metric: a metric of :class:`riemspd.SPD`, or any manifold.
        center: ``"mean"``, or ``"median"``, which artefacts in a few trials hardly move.
        scale, transductive, device: as for :class:`TangentSpace`.

    Attributes:
        classes_: the sorted labels.
        covmeans_: the weighted centre of each class's (recentred) matrices.
        scale_, screen_, domains_: as for :class:`TangentSpace`.

    >>> MDM().fit([[[1.0]], [[9.0]]], ["rest", "move"]).predict([[[2.0]], [[4.0]]]).tolist()
    ['rest', 'move']
    """

    def __init__(
        self,
        metric: MetricLike = "AIRM",
        *,
        center: Literal["mean", "median"] = "mean",
        scale: Scale = "auto",
        transductive: bool = False,
        device: Any = None,
    ) -> None:
        self.metric = metric
        self.center = center
        self.scale = scale
        self.transductive = transductive
        self.device = device

    def predict(self, X: Any, *, domains: Any = None) -> NDArray:
        """The class with the nearest centre."""
        nearest = self._transformed(X, domains).argmin(1)
        return self.classes_[nearest]

    def predict_proba(self, X: Any, *, domains: Any = None) -> NDArray:
        """The softmax of minus the squared distances, ``(trials, classes)``."""
        return softmax(-np.square(self._transformed(X, domains), dtype=np.float64), axis=1)

    def _learn(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> dict[str, Any]:
        if self.center not in ("mean", "median"):
            raise ValueError(f'center must be "mean" or "median", got {self.center!r}.')
        classes, labels = read_labels(y, len(x))
        centers = class_centers(
            x, labels, classes, weights, getattr(coordinates.manifold, self.center)
        )
        return {
            "classes_": classes,
            "covmeans_": coordinates.export(centers),
            "n_features_out_": len(classes),
        }

    def _features(self, x: Tensor) -> Tensor:
        centers = self.coordinates_.imported(self.covmeans_[:, None], x)
        return squared_distances(self.coordinates_.manifold, centers, x).sqrt()

    def _patterns(self) -> Tensor:
        centers = self.coordinates_.imported(self.covmeans_[:, None], torch.tensor(self.covmeans_))[
            :, 0
        ]
        return patterns_by_band(self.coordinates_.covariances(centers), torch.eye(len(centers)))
