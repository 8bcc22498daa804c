"""Clusters of matrices."""

from typing import Any, Self

import torch
from numpy.typing import ArrayLike, NDArray
from sklearn import cluster
from sklearn.base import ClusterMixin
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.coordinates import Coordinates, Scale
from riemspd.estimators.inputs import open_trials
from riemspd.estimators.points import PointEstimator, squared_distances
from riemspd.estimators.steps import Step
from riemspd.manifolds import MetricLike
from riemspd.nn.inputs import check_sizes


class KMeans(Step, ClusterMixin, PointEstimator):
    """Clusters whose Fréchet means minimise the sum of squared distances, by Lloyd's algorithm.

    It starts from scikit-learn's k-means of the tangent vectors at the overall mean, where restarts
    are cheap. X is ``(trials, [bands,] C, C)``.

    Args:
        n_clusters: how many clusters.
        metric: a metric of :class:`riemspd.SPD`, or any manifold.
        init: the centres to start from instead, ``(n_clusters, [bands,] C, C)``.
        n_init: the number of restarts in the tangent space.
        max_iter: the most steps on the manifold.
        random_state: makes the fit repeatable.
        scale, device: as for :class:`TangentSpace`.

    Attributes:
        cluster_centers_: the mean of each cluster.
        labels_: the cluster of each training trial.
        inertia_: their sum of squared distances to the centres.
        n_iter_: the steps taken on the manifold.

    >>> centers = KMeans(2).fit([[[1.0]], [[4.0]], [[100.0]], [[400.0]]]).cluster_centers_
    >>> sorted(centers.round(3).ravel().tolist())
    [2.0, 200.0]
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        metric: MetricLike = "AIRM",
        init: ArrayLike | None = None,
        n_init: int = 10,
        max_iter: int = 100,
        random_state: Any = None,
        scale: Scale = "auto",
        device: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.random_state = random_state
        self.scale = scale
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters. ``y`` is ignored."""
        check_sizes(n_clusters=self.n_clusters, n_init=self.n_init, max_iter=self.max_iter)
        self._fit(open_trials(X, expect="points"), None, None, {})
        return self

    def transform(self, X: Any) -> NDArray:
        """The distance to each centre, ``(trials, n_clusters)``."""
        return self._apply(self._distances, self._open(X), {})

    def predict(self, X: Any) -> NDArray:
        """The cluster with the nearest centre."""
        return self._apply(self._distances, self._open(X), {}).argmin(1)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the sum of squared distances to the nearest centre."""
        return -float((self._apply(self._distances, self._open(X), {}).min(1) ** 2).sum())

    def _distances(self, x: Tensor) -> Tensor:
        centers = self.coordinates_.imported(self.cluster_centers_[:, None], x)
        return squared_distances(self.coordinates_.manifold, centers, x).sqrt()

    def _learn(
        self, coordinates: Coordinates, x: Tensor, y: Any, weights: Tensor
    ) -> dict[str, Any]:
        centers = self._start(coordinates, x)
        squares, labels = squared_distances(coordinates.manifold, centers[:, None], x).min(1)
        changed, n_iter = range(self.n_clusters), 0
        while changed and n_iter < self.max_iter:
            for index in changed:
                if (rows := labels == index).any():  # else the centre stays
                    centers[index] = coordinates.manifold.mean(x[rows])
            before, n_iter = labels, n_iter + 1
            squares, labels = squared_distances(coordinates.manifold, centers[:, None], x).min(1)
            moved = labels != before
            changed = torch.cat([labels[moved], before[moved]]).unique().tolist()
        return {
            "cluster_centers_": coordinates.export(centers),
            "labels_": labels.numpy(force=True),
            "inertia_": float(squares.sum()),
            "n_iter_": n_iter,
            "n_features_out_": self.n_clusters,
        }

    def _start(self, coordinates: Coordinates, x: Tensor) -> Tensor:
        if self.init is not None:
            init = linalg.as_tensor(self.init)
            if init.shape != (expected := (self.n_clusters, *x.shape[1:])):
                raise ValueError(f"Expected init shaped {expected}, got {tuple(init.shape)}.")
            return coordinates.imported(init.numpy(force=True)[:, None], x)[:, 0].clone()
        manifold = coordinates.manifold
        base = manifold.at(manifold.mean(x))
        vectors = manifold.to_vector(x, base)
        flat = cluster.KMeans(self.n_clusters, n_init=self.n_init, random_state=self.random_state)
        flat.fit(vectors.flatten(1).numpy(force=True))
        centers = vectors.new_tensor(flat.cluster_centers_).unflatten(1, vectors.shape[1:])
        return manifold.from_vector(centers, base, confine=True)
