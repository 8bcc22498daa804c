"""Statistics of subjects and sessions on a manifold: measuring, following and removing them."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.stats import scale

#: The indices of each domain's trials, by its label.
Groups = Mapping[Hashable, Tensor]

#: Statistics from this many trials stand by themselves.
SETTLED = 32

_PRIOR_TRIALS = 4  # how many trials the training domains count for, at first
_UNRELATED = (
    8  # a mean this many standard errors from the training domains' learns nothing from them
)
_EPSILON = 1e-5  # added to a dispersion, which has no unit


class Moments(NamedTuple):
    """A mean ``(..., n, n)``, the mean squared deviation ``(...)``, and the number of trials."""

    mean: Tensor
    variance: Tensor
    count: Any


def without_unit(manifold: Any, x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor]:
    """Both in the unit of the mean, which a shift in a chart such as LCM's would carry along."""
    if manifold.metric.unitless or not manifold.has_unit:
        return x, mean
    unit = linalg.mean_eigenvalue(mean).real.reciprocal()
    return x * unit, mean * unit


def deviations(manifold: Any, x: Tensor, mean: Tensor) -> Tensor:
    """The tangent vectors at the identity of x, once ``mean`` has been moved there."""
    x, mean = without_unit(manifold, x, mean)
    if not manifold.metric.complete:
        return manifold.to_vector(manifold.translate(x, mean))
    # The same vectors without the centred matrices, which may be too ill-conditioned to hold.
    return manifold.to_vector(x, mean)


def standardized(vectors: Tensor, variance: Tensor, gain: Tensor | None = None) -> Tensor:
    """Deviations ``(..., d)`` over the root of their dispersion ``(...)``, times any ``gain``."""
    factor = (variance + _EPSILON).rsqrt()
    return vectors * (factor if gain is None else factor * gain)[..., None]


def placed(
    manifold: Any, vectors: Tensor, target: Tensor | None = None, like: Tensor | None = None
) -> Tensor:
    """The points that deviate by ``vectors`` from ``target``, by default the identity.

    ``like`` is any point, which tells whether they are complex.
    """
    if manifold.metric.complete or target is None:
        return manifold.from_vector(vectors, target, confine=True, like=like)
    return manifold.translate(manifold.from_vector(vectors, confine=True, like=like), target=target)


def recenter(
    manifold: Any,
    x: Tensor,
    mean: Tensor,
    variance: Tensor | None = None,
    target: Tensor | None = None,
) -> Tensor:
    """Move ``mean`` to ``target``, by default the identity, and a given ``variance`` to 1."""
    if variance is None:
        return manifold.translate(*without_unit(manifold, x, mean), target)
    return placed(manifold, standardized(deviations(manifold, x, mean), variance), target, x)


def measure(
    manifold: Any,
    x: Tensor,
    weights: Tensor | None = None,
    dispersion: bool = True,
    n_iter: int | None = None,
) -> Moments:
    """The moments of ``x`` along dimension 0. Without ``dispersion``, the variance is left at 0."""
    mean = x[0].clone() if len(x) == 1 else manifold.mean(x, weights, n_iter=n_iter)
    if len(x) == 1 or not dispersion:
        return Moments(mean, x.real.new_zeros(x.shape[1:-2]), len(x))
    squares = _squared_deviations(manifold, x, mean).movedim(0, -1)
    variance = squares.mean(-1) if weights is None else squares @ (weights / weights.sum())
    return Moments(mean, variance, len(x))


def accumulate(
    manifold: Any,
    old: Moments | None,
    x: Tensor,
    memory: int | None = None,
    dispersion: bool = True,
    n_iter: int | None = None,
) -> Moments:
    """The moments after the further trials ``x``, at a cost that does not depend on ``old``.

    The mean moves along the geodesic to theirs, by their share of the weight. All trials weigh the
    same until there are ``memory`` of them; then each new one takes a share of 1/``memory``.
    Under a flat metric, it makes no difference to the mean how trials are split into calls.
    """
    if memory is not None and not (isinstance(memory, Integral) and memory >= 1):
        raise ValueError(f"memory must be a number of trials or None, got {memory!r}.")
    before = 0 if old is None else old.count
    count = before + len(x)
    weights, share = None, len(x) / count
    if memory is not None and count > memory:
        ages = [count - max(position + 1, memory) for position in range(before, count)]
        shares = [(1 - 1 / memory) ** age / memory for age in ages]
        weights, share = x.real.new_tensor(shares), min(sum(shares), 1)
    new = measure(manifold, x, weights, dispersion, n_iter)
    if old is None:
        return new
    variance = old.variance
    if dispersion:
        apart = _squared_deviations(manifold, new.mean, old.mean)
        variance = variance.lerp(new.variance + (1 - share) * apart, share)
    return Moments(manifold.geodesic(share, old.mean, new.mean), variance, count)


def settled(count: Any) -> bool:
    """Whether it is plain, without reading a tensor, that so many trials need not lean."""
    return isinstance(count, int) and count >= SETTLED


def prior_trials(count: Any) -> Any:
    """How many trials the training domains count for, beside ``count`` of a domain's own."""
    return _PRIOR_TRIALS * (1 - count / SETTLED) * (count < SETTLED)


def lean(manifold: Any, own: Moments, prior: Moments) -> Moments:
    """Draw the moments of few trials towards ``prior``, those of a typical training domain.

    A mean of n trials would take 1/n of each with it. So the prior counts as four trials at first,
    and as none once there are 32. It also fades for a mean four to eight standard errors away, such
    as one with another gain, where it would add more error than it removes.
    """
    if settled(own.count):
        return own
    count = torch.as_tensor(own.count).to(own.variance)
    trials = prior_trials(count)
    apart = _squared_deviations(manifold, own.mean, prior.mean, symmetric=True)
    related = (
        2 - (apart * count / (prior.variance + _EPSILON)).clamp(min=1).sqrt() * (2 / _UNRELATED)
    ).clamp(0, 1)
    drawing = trials * related
    share = (drawing / (count + drawing))[..., None, None]
    constant = share.numel() == 1 and checks.can_look(share) and not share.requires_grad
    mean = manifold.geodesic(float(share) if constant else share, own.mean, prior.mean)
    return Moments(mean, own.variance.lerp(prior.variance, trials / (count + trials)), own.count)


def _squared_deviations(manifold: Any, x: Tensor, mean: Tensor, symmetric: bool = False) -> Tensor:
    if manifold.metric.unitless or not manifold.has_unit:
        return manifold.dist2(mean, x)
    squares = deviations(manifold, x, mean).square().sum(-1)
    # In the unit of the mean, a point however much smaller stays close.
    return squares.maximum(_squared_deviations(manifold, mean, x)) if symmetric else squares


class DomainStatistics:
    """The moments of each domain's matrices ``(trials, ..., n, n)``, by its label.

    Args:
        manifold: the geometry.
        rescale: whether :meth:`recenter` also brings each domain's dispersion to 1.
        n_iter: steps of a mean's iteration; by default it converges.

    >>> from riemspd import SPD
    >>> x, groups = torch.tensor([[[1.0]], [[4.0]]]), {"Ann": torch.tensor([0, 1])}
    >>> DomainStatistics(SPD()).fit(x, groups).recenter(x, groups).flatten()
    tensor([0.5000, 2.0000])
    """

    def __init__(self, manifold: Any, rescale: bool = False, n_iter: int | None = None) -> None:
        self.manifold, self.rescale, self.n_iter = manifold, rescale, n_iter
        self.prior: Moments | None = None
        self.measured: dict[Hashable, Moments] = {}  # of each domain's own trials
        self.stored: dict[Hashable, Moments] = {}  # the same, leaning on the prior

    @property
    def domains(self) -> list[Hashable]:
        """The labels of the domains that were fitted or adapted to."""
        return list(self.stored)

    @checks.checked
    def fit(self, x: Tensor, groups: Groups, weights: Tensor | None = None) -> Self:
        """Forget everything, and store these training domains as they are."""
        measured = {}
        for label, trials in groups.items():
            share = None if weights is None else weights[trials]
            if share is not None and not share.any():
                raise ValueError(
                    f"Every sample_weight of domain {label!r} is zero. Drop it, or give it weight."
                )
            _check_unit(x, trials if share is None else trials[share > 0], None)
            measured[label] = measure(self.manifold, x[trials], share, n_iter=self.n_iter)
        means, variances, counts = zip(*measured.values(), strict=True)
        mean = self.manifold.mean(torch.stack(means), n_iter=self.n_iter)
        self.prior = Moments(mean, torch.stack(variances).mean(0), sum(counts))
        self.measured, self.stored = measured, dict(measured)
        return self

    def adapt(self, x: Tensor, groups: Groups, memory: int | None = None) -> Self:
        """Add trials to their domains' moments, as in :func:`accumulate`."""
        measured, stored = self._with_trials(x, groups, memory)
        self.measured.update(measured)
        self.stored.update(stored)
        return self

    @checks.checked
    def statistics(self, x: Tensor, groups: Groups) -> dict[Hashable, Moments]:
        """Each domain's stored moments, or else those of its trials here, which are not stored."""
        unseen = {label: trials for label, trials in groups.items() if label not in self.stored}
        found = self._with_trials(x, unseen, None)[1] if unseen else {}
        for label, trials in groups.items():
            if label not in unseen:
                found[label] = _like(self.stored[label], x)
                _check_unit(x, trials, found[label])
        return found

    @checks.checked
    def recenter(self, x: Tensor, groups: Groups) -> Tensor:
        """``x`` with each domain's mean at the identity, and so without a unit."""
        moved = torch.empty_like(x)
        for label, (mean, variance, _) in self.statistics(x, groups).items():
            trials, dispersion = groups[label], variance if self.rescale else None
            moved[trials] = recenter(self.manifold, x[trials], mean, dispersion)
        return moved

    @checks.checked
    def _with_trials(
        self, x: Tensor, groups: Groups, memory: int | None
    ) -> tuple[dict[Hashable, Moments], dict[Hashable, Moments]]:
        """What ``measured`` and ``stored`` would hold for these domains."""
        if self.prior is None:
            raise ValueError("There are no training domains to lean on. Call fit first.")
        measured, stored = {}, {}
        for label, trials in groups.items():
            old = _like(self.measured[label], x) if label in self.measured else None
            _check_unit(x, trials, old)
            measured[label] = accumulate(
                self.manifold, old, x[trials], memory, self.rescale, self.n_iter
            )
            stored[label] = lean(self.manifold, measured[label], _like(self.prior, x))
        return measured, stored


def _like(moments: Moments, x: Tensor) -> Moments:
    mean, variance, count = moments
    if (mean.dtype, mean.device) == (x.dtype, x.device):
        return moments
    return Moments(mean.to(x), variance.to(x.real), count)


def _check_unit(x: Tensor, trials: Tensor, known: Moments | None) -> None:
    """Each domain may have its own unit, but only one."""
    variances = linalg.diagonal(x).real[trials]
    own = variances if known is None else linalg.diagonal(known.mean).real
    expected = scale.amplitude(own) if known is None else own.median().sqrt()
    scale.check_unit(variances, expected, trials, "Convert all of a domain's trials to one unit.")
