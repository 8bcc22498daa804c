"""Views that use the labels to choose where to look. They are fitted anew on every inner fold.

Each ``fit`` takes ``contrasts``, ``(trials, outputs)``: the targets, centred and weighted, and zero
for the trials that are held out.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from riemspd import linalg
from riemspd.estimators.auto.features import (
    SPECTRUM,
    STEADY,
    SharedFeatures,
    fourier,
    with_delays,
)
from riemspd.estimators.auto.passband import principal_components
from riemspd.estimators.auto.views import View
from riemspd.signal.series import in_chunks

N_SOURCES = 6

_N_LINES = 64
_N_EVOKED = 512
_MAX_PROTOTYPES = 48
_SOURCE_DELAYS = 3
_TINY = 1e-30


@dataclass(frozen=True)
class Lines(View):
    """The log power at the frequencies where it varies with the label, such as a flicker's."""

    spatial: Tensor | None
    frequencies: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, shared: SharedFeatures, contrasts: Tensor) -> "Lines":
        """Use the power of all channels."""
        return cls(None, *_relevant(shared.logarithms(SPECTRUM), contrasts))

    @classmethod
    def fit_with_filters(cls, shared: SharedFeatures, contrasts: Tensor) -> "Lines":
        """Find the lines, then their sources, then the lines again: many channels drown them."""
        rough = cls.fit(shared, contrasts)
        frequencies, weights = rough.frequencies[:16] + shared.start, rough.weights[:16]

        def scatter(white: Tensor) -> Tensor:
            lines = torch.view_as_real(fourier(white)[..., frequencies] * weights)
            return linalg.gram(lines.flatten(2))

        used = contrasts.any(1).to(contrasts)
        values, vectors = linalg.eigh(torch.tensordot(used, in_chunks(scatter, shared.white, 4), 1))
        excess = (values / (values.median() + _TINY) - 1).clamp(min=1e-3)[-4:] ** 0.75
        spatial = (vectors[:, -4:] * excess * (2 / excess.norm())).T.contiguous()
        return cls(spatial, *_relevant(_log_power(shared, spatial), contrasts))

    def features(self, shared: SharedFeatures) -> Tensor:
        return _log_power(shared, self.spatial)[:, self.frequencies] * self.weights


def _log_power(shared: SharedFeatures, spatial: Tensor | None) -> Tensor:
    if spatial is None:
        return shared.logarithms(SPECTRUM)
    powers = in_chunks(lambda x: shared.regularization.power_spectrum(spatial @ x), shared.white)
    return powers[:, shared.start :].log()


def _relevant(features: Tensor, contrasts: Tensor) -> tuple[Tensor, Tensor]:
    """The features that the labels explain best, and by how far their χ² exceeds chance."""
    used = contrasts.any(1)
    directions, sizes, _ = torch.linalg.svd(contrasts[used], full_matrices=False)
    directions = directions[:, sizes > 1e-6 * sizes.sum()]
    centred = features[used] - features[used].mean(0)
    explained = (directions.T @ centred).square().sum(0) / (centred.square().sum(0) + _TINY)
    n, k = directions.shape
    chi_squared = -(n - 1.5 - k / 2) * torch.log1p(-explained.clamp(max=0.999))
    best = (chi_squared / max(k, 1) - 1).topk(min(_N_LINES, len(explained)))
    return best.indices, best.values.clamp(min=1e-3)


def _responses(shared: SharedFeatures, contrasts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The waveforms' covariance with each output, and its spatial eigenvalues and eigenvectors."""
    responses = torch.tensordot(contrasts.T, shared.waveforms, 1)
    values, vectors = linalg.eigh(linalg.gram(responses).sum(0))
    return responses, values.clamp(min=0), vectors.T


@dataclass(frozen=True)
class Evoked(View):
    """The waveform, weighted by where and when the label shows in its mean."""

    spatial: Tensor
    places: Tensor
    weights: Tensor

    @classmethod
    def fit(cls, shared: SharedFeatures, contrasts: Tensor) -> "Evoked":
        """The prior variance of a weight is a spatial factor times a temporal one."""
        responses, values, vectors = _responses(shared, contrasts)
        spatial, strengths = vectors[-8:].contiguous(), values[-8:, None] / (values[-1] + _TINY)
        energy = (strengths * (spatial @ responses).square()).sum((0, 1))
        energy = avg_pool1d(energy[None], 5, 1, 2, count_include_pad=False)
        prior = (strengths * energy / (energy.max() + _TINY)).flatten()
        best = prior.topk(min(_N_EVOKED, len(prior)))
        return cls(spatial, best.indices, best.values.sqrt())

    def features(self, shared: SharedFeatures) -> Tensor:
        return (self.spatial @ shared.waveforms).flatten(1)[:, self.places] * self.weights


@dataclass(frozen=True)
class Prototypes(View):
    """The covariance of a trial with the mean responses, as after xDAWN (Barachant 2014)."""

    spatial: Tensor
    prototypes: Tensor

    @classmethod
    def fit(cls, shared: SharedFeatures, contrasts: Tensor) -> "Prototypes":
        """Several outputs share the strongest spatial filter; a single one gets three."""
        responses, _, vectors = _responses(shared, contrasts)
        sources = vectors[-3 if len(responses) == 1 else -1 :] @ responses
        _, sizes, shapes = torch.linalg.svd(sources.flatten(0, 1), full_matrices=False)
        prototypes = shapes[sizes >= 1e-6 * sizes[0]][:_MAX_PROTOTYPES] * shapes.shape[1] ** 0.5
        return cls(vectors[-3:].contiguous(), prototypes)

    def features(self, shared: SharedFeatures) -> Tensor:
        def logarithms(x: Tensor) -> Tensor:
            joined = torch.cat([self.prototypes.expand(len(x), -1, -1), self.spatial @ x], 1)
            # Both parts are white, so the identity serves as the reference.
            return linalg.vech(linalg.logm(shared.regularization.covariance(joined)))

        return in_chunks(logarithms, shared.waveforms, 4)


@dataclass(frozen=True)
class Sources(View):
    """Delays of the few sources whose power varies most with the label, as after CSP."""

    spatial: Tensor
    whitener: Tensor
    n_delays: int  # copies of each source, a sample apart

    @classmethod
    def fit(cls, shared: SharedFeatures, contrasts: Tensor) -> "Sources":
        """The sources are the eigenvectors of the tangent vectors' covariance with the outputs."""
        effects = linalg.unvech(contrasts.T @ shared.logarithms(STEADY))
        spatial = principal_components(linalg.gram(effects).sum(0), N_SOURCES)
        sample = shared.steady_waveforms[:: len(contrasts) // 256 + 1]
        mean = shared.regularization.covariance(with_delays(spatial @ sample, _SOURCE_DELAYS)).mean(
            0
        )
        return cls(spatial, linalg.invsqrtm(mean), _SOURCE_DELAYS)

    def features(self, shared: SharedFeatures) -> Tensor:
        def logarithms(x: Tensor) -> Tensor:
            covariances = shared.regularization.covariance(
                with_delays(self.spatial @ x, self.n_delays)
            )
            return linalg.vech(linalg.logm(linalg.congruence(self.whitener, covariances)))

        return in_chunks(logarithms, shared.steady_waveforms, self.n_delays)
