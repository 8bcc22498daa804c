"""What the models that take a covariance for each band and window have in common."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from riemspd import linalg, nn
from riemspd.models.base import Data
from riemspd.models.published import Architecture
from riemspd.models.start import keep_sources
from riemspd.nn.inputs import refuse_matrices

_SHRINKAGE = 0.01  # GraphCSPNet's default. Without any, short windows are singular.
# Of a window's difference from its band's mean. On inner folds of motor imagery and SSVEP, 0.1 and
# 0.3 did alike, and gained TensorCSPNet 2 to 6 points over 1.
_OWN_SHARE = 0.2


class SegmentedModel(Architecture):
    """A model of nodes ``(trials, nodes, C, C)``, given as such or cut from filtered signals."""

    takes_bands = takes_covariances = True

    default_nodes: ClassVar[int]
    cov: nn.SegmentCov
    bimaps: nn.BiMapStack

    @classmethod
    def _inferred(cls, data: Data, given: Mapping[str, Any]) -> dict[str, Any]:
        found = super()._inferred(data, given) | {"shrinkage": _SHRINKAGE}
        if not data.covariances:
            return found | {"n_freqs": data.n_bands}
        if data.n_bands == cls.default_nodes or given.keys() & {"n_freqs", "n_patches", "segments"}:
            return found
        return found | {"n_freqs": data.n_bands, "n_patches": None}

    @torch.no_grad()
    def start_layers(self, prepared: Iterable[Tensor], targets: Tensor, data: Data) -> None:
        keep_sources(self.bimaps, prepared, targets)

    def smooth(self, vectors: Tensor) -> Tensor:
        """Shrink each window towards the mean of its band."""
        windows = [band for band, count in enumerate(self.cov.n_windows) for _ in range(count)]
        bands = torch.tensor([band for band, _, _ in self.cov.segments or ()] or windows)
        together = (bands[:, None] == bands).to(vectors)
        nodes = vectors.unflatten(-1, (len(bands), -1))
        means = together / together.sum(1) @ nodes
        return means.lerp_(nodes, _OWN_SHARE).flatten(-2)

    def _variances(self, x: Tensor) -> Tensor:
        return linalg.diagonal(self._nodes(x)).clone()

    def _nodes(self, x: linalg.TensorLike) -> Tensor:
        """The covariance of each node, in squared signal units."""
        if self.input_type == "cov":
            name = 'x, with input_type="cov" and a matrix for each band and window,'
            x = self._matrices(x, name, self.cov.n_segments)
            linalg.check_symmetric(x)
            return x
        x = linalg.as_tensor(x)
        refuse_matrices(x, 'For covariances, build the model with input_type="cov".')
        return self.cov(x)
