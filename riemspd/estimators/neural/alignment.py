"""What a network keeps of each domain: how to whiten its signals, and to centre its features."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from riemspd import checks
from riemspd.estimators.domains import Groups, domain_ids
from riemspd.estimators.inputs import Trials
from riemspd.estimators.neural.network import Network, as_network
from riemspd.estimators.whitening import Whitening
from riemspd.stats.domains import DomainStatistics, Points, thinned
from riemspd.stats.moments import MIN_TRIALS
from riemspd.stats.spaces import Arithmetic, Vectors

_SHRINKAGE = 0.02  # of the whitening; chosen on inner folds of motor imagery and SSVEP
_AT_ONCE = 2048  # trials that the domain batch norm is given in one call
_HELD = 2**24  # features that are kept in memory rather than computed twice


@dataclass(frozen=True)
class Alignment:
    """Euclidean alignment (He and Wu 2020), and then each domain's mean features moved together.

    Methods return a new object. A network with a domain batch norm centres its own features, and
    that layer is adapted in place.

    Attributes:
        whitening: by each domain's arithmetic mean covariance.
        features: the statistics of the whitened trials' features; None if they are not centred
            here.
        first_trials: all trials of each new domain while they are few. Its whitener still changes
            much with each further one, so their features are computed anew.
        n_probes: how many trials are whitened in both ways when a whitener changes.
    """

    whitening: Whitening
    features: DomainStatistics | None
    first_trials: dict[Hashable, list[Tensor]]
    n_probes: int = 8

    @classmethod
    def fit(cls, trials: Trials, groups: Groups) -> Self:
        """Measure the training domains' signals."""
        return cls(Whitening.fit(Arithmetic(), trials.covariances, groups, _SHRINKAGE), None, {})

    def with_features(self, network: Network, whitened: Trials, groups: Groups) -> Self:
        """With the training domains' features, once the network is trained."""
        if not network.centers_features:
            return self
        points = _points_at(network, whitened)
        return replace(self, features=DomainStatistics.fit(Vectors(), points, groups))

    @checks.checked  # so that a failure undoes the changes to the batch norm
    def adapted(self, network: Network, trials: Trials, groups: Groups, memory: int | None) -> Self:
        """With these trials added to their domains."""
        whitening = self.whitening.adapted(trials.covariances, groups, memory)
        features, first_trials = self.features, dict(self.first_trials)
        for label, rows in groups.items():
            own, earlier = trials.subset(rows), first_trials.pop(label, None)
            if earlier:
                own = own.after(earlier)
            if whitening.statistics.domains[label].first is not None:
                first_trials[label] = [trial.cpu().clone() for chunk in own for trial in chunk]
            alone, place = {label: torch.arange(len(own))}, list(whitening.whiteners).index(label)
            whitened = whitening.apply(own, alone)
            if features is None and network.norm is None:
                continue
            points = _points_at(network, whitened, place)
            if earlier:
                features = features and features.without(label)
                if network.norm is not None:
                    network.norm.reset_domain(place)
            elif self.whitening.statistics.follows(label):
                # What is stored came through the old whitener. A few trials show the difference.
                few = {label: torch.arange(min(len(own), self.n_probes))}
                old = self.whitening.apply(own.subset(few[label]), few)
                both = whitened.subset(few[label]).after([x for chunk in old for x in chunk])
                before, after = _points_at(network, both, place)(torch.arange(len(both))).chunk(2)
                features = features and features.moved(label, before, after)
                if network.norm is not None:
                    network.norm.move_domain(place, before, after)
                points = after.__getitem__ if len(after) == len(own) else points
            if features is not None:
                features = features.adapted(points, alone, memory)
            else:
                _adapt_norm(network, points, alone[label], place, memory)
        return replace(self, whitening=whitening, features=features, first_trials=first_trials)

    def outputs(self, network: Network, trials: Trials, groups: Groups, features: bool) -> Tensor:
        """The outputs or the features. New domains are measured, and nothing is stored."""
        whitening = self.whitening.including(trials.covariances, groups)
        whitened, ids = whitening.apply(trials, groups), domain_ids(groups, whitening.whiteners)
        new = {d: rows for d, rows in groups.items() if d not in self.whitening.whiteners}
        if new and network.norm is not None:
            network = as_network(copy.deepcopy(network.module))
            for rows in new.values():
                _measure_norm(network, whitened, rows, int(ids[rows[0]]))
        if self.features is None:
            return network_outputs(network, whitened, ids, features)
        layer = network.module.last_layer
        affine = torch.clone if features else lambda x: layer(x.to(layer.weight)).cpu()
        points: Points = _points_at(network, whitened)
        if new and len(trials) * layer.in_features <= _HELD:
            points = network_outputs(network, whitened, ids, features=True)
            values = affine(points)
        else:
            values = network_outputs(network, whitened, ids, features)
        statistics = self.features.including(points, groups)
        for label, rows in groups.items():
            values[rows] -= affine(statistics[label].mean) - affine(statistics.prior.mean)
        return values


def network_outputs(network: Network, trials: Trials, ids: Tensor | None, features: bool) -> Tensor:
    """The outputs or the features on the CPU. ``ids`` has an integer for each trial's domain."""
    function, device = network.features if features else network.head, network.weight.device
    if ids is None:
        return trials.map(lambda x: function(network.prepare(x)))
    return trials.map(lambda x, ids: function(network.prepare(x), ids.to(device)), ids)


def _points_at(network: Network, whitened: Trials, domain: int = 0) -> Callable[[Tensor], Tensor]:
    """For some rows, what is centred: the input of the domain batch norm, or else the features."""

    def points(x: Tensor) -> Tensor:
        z = network.prepare(x)
        if network.norm is None:
            return network.features(z)
        return network.matrices(z, torch.full((len(z),), domain, device=z.device))

    return lambda rows: whitened.subset(rows).map(points)


def _measure_norm(network: Network, whitened: Trials, rows: Tensor, domain: int) -> None:
    assert network.norm is not None
    if len(rows) < MIN_TRIALS:
        network.norm.reset_domain(domain)
    else:
        points = _points_at(network, whitened, domain)
        _adapt_norm(network, points, rows[thinned(len(rows), _AT_ONCE)], domain, None)


def _adapt_norm(
    network: Network,
    points: Callable[[Tensor], Tensor],
    rows: Tensor,
    domain: int,
    memory: int | None,
) -> None:
    """Add the trials at ``rows`` to one domain's statistics in the domain batch norm."""
    assert network.norm is not None
    for part in rows.split(_AT_ONCE):
        x = points(part).to(network.weight.device)
        network.norm.adapt(x, torch.full_like(part, domain), memory)
