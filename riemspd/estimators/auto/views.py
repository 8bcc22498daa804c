"""Views whose features do not depend on the labels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.auto.features import SharedFeatures

_LANDMARKS = 1500  # with more trials than this, a kernel is approximated (Nyström's method)


@dataclass(frozen=True)
class View:
    """A way to turn trials into features that have no unit."""

    def features(self, shared: SharedFeatures) -> Tensor:
        """``(trials, features)``."""
        raise NotImplementedError

    def basis(self) -> Tensor | None:
        """A matrix B such that ridge regression should penalise the weights of ``features @ B``."""
        return None


@dataclass(frozen=True)
class Tangent(View):
    """The tangent vectors of some recipes, side by side."""

    recipes: tuple[str, ...]

    def features(self, shared: SharedFeatures) -> Tensor:
        return torch.cat([shared.logarithms(name) for name in self.recipes], 1)


@dataclass(frozen=True)
class ChannelPowers(Tangent):
    """Only their diagonals: about the log power of each channel, once the others are taken out."""

    def features(self, shared: SharedFeatures) -> Tensor:
        on_diagonal = linalg.vech(torch.eye(shared.coefficients.shape[1])).nonzero()[:, 0]
        return torch.cat([shared.logarithms(name)[:, on_diagonal] for name in self.recipes], 1)


@dataclass(frozen=True)
class Waveform(View):
    """The whitened time courses themselves."""

    def features(self, shared: SharedFeatures) -> Tensor:
        return shared.waveforms.flatten(1)


@dataclass(frozen=True)
class Gaussian(View):
    """A Gaussian kernel between tangent vectors, for labels that are not linear in them."""

    tangent: Tangent
    landmarks: Tensor  # in units of the kernel's width
    width: float

    @classmethod
    def fit(
        cls, tangent: Tangent, shared: SharedFeatures, breadth: float, generator: torch.Generator
    ) -> "Gaussian":
        """The squared width is ``breadth`` times the mean squared distance between trials."""
        vectors = tangent.features(shared)
        width = max(float(2 * breadth * vectors.var(0).sum()) ** 0.5, 1e-6)
        chosen = torch.randperm(len(vectors), generator=generator)[:_LANDMARKS].sort().values
        return cls(tangent, vectors[chosen] / width, width)

    def features(self, shared: SharedFeatures) -> Tensor:
        return self._kernel(self.tangent.features(shared) / self.width)

    def basis(self) -> Tensor:
        kernel = self._kernel(self.landmarks)
        linalg.diagonal(kernel).add_(torch.finfo(kernel.dtype).eps ** 0.4)
        identity = linalg.identity_like(kernel)
        return torch.linalg.solve_triangular(torch.linalg.cholesky(kernel).T, identity, upper=True)

    def _kernel(self, vectors: Tensor) -> Tensor:
        squares = vectors.square().sum(1)[:, None] + self.landmarks.norm(dim=1).square()
        return squares.addmm_(vectors, self.landmarks.T, beta=-1, alpha=2).exp_()
