"""What a network keeps of each domain: how to whiten its signals, and to centre its features."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from riemspd import checks
from riemspd.estimators.domains import Groups, domain_ids
from riemspd.estimators.inputs import TrialReader
from riemspd.estimators.neural.network import Network, as_network
from riemspd.estimators.whitening import Whitening
from riemspd.stats.domains import DomainStatistics, Points, thinned
from riemspd.stats.moments import MIN_TRIALS
from riemspd.stats.spaces import Arithmetic, Vectors

_SHRINKAGE = 0.02  # of the whitening; chosen on inner folds of motor imagery and SSVEP
_AT_ONCE = 2048  # trials that the domain batch norm is given in one call
_WITH_PROBES = 16  # trials of a call that go through the network together with the kept one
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
        kept_trials: for each adapted domain, all its trials while they are few, and later one.
            They tell how its features change with its whitener.
    """

    whitening: Whitening
    features: DomainStatistics | None
    kept_trials: dict[Hashable, list[Tensor]]

    @classmethod
    def fit(cls, trials: TrialReader, groups: Groups) -> Self:
        """Measure the training domains' signals."""
        return cls(Whitening.fit(Arithmetic(), trials.covariances, groups, _SHRINKAGE), None, {})

    def with_features(self, network: Network, whitened: TrialReader, groups: Groups) -> Self:
        """With the training domains' features, once the network is trained."""
        if not network.centers_features:
            return self
        points = _points_at(network, whitened)
        return replace(self, features=DomainStatistics.fit(Vectors(), points, groups))

    @checks.checked  # so that a failure undoes the changes to the batch norm
    def adapted(
        self, network: Network, trials: TrialReader, groups: Groups, memory: int | None
    ) -> Self:
        """With these trials added to their domains."""
        adapted = replace(
            self,
            whitening=self.whitening.adapted(trials.covariances, groups, memory),
            kept_trials=dict(self.kept_trials),
        )
        if self.features is not None or network.norm is not None:
            for label, rows in groups.items():
                adapted = adapted._centered(network, trials.subset(rows), label, memory, self)
        return adapted

    def _centered(
        self, network: Network, trials: TrialReader, label: Hashable, memory: int | None, old: Self
    ) -> Self:
        """Add one domain's trials to the statistics that come after its new whitener."""
        features, norm, kept = self.features, network.norm, self.kept_trials.get(label, [])
        place, known = list(self.whitening.whiteners).index(label), old.whitening.statistics
        if label in known.domains and known.domains[label].first is not None:
            trials, features, kept = trials.after(kept), features and features.without(label), []
            if norm is not None:
                norm.reset_domain(place)
        elif known.has_recent(label):
            kept = kept or [_typical(trials)]
        rows = torch.arange(len(trials))
        whitened = self.whitening.apply(trials, {label: rows})
        points = _points_at(network, whitened, place)
        if kept:
            # What is stored came through the old whitener, and one trial shows the difference. A
            # single pass serves it and a short call.
            probes = [
                w.whitened(kept[0], label, trials.matrices) for w in (old.whitening, self.whitening)
            ]
            first = whitened.subset(rows[:_WITH_PROBES]).after(probes)
            found = _points_at(network, first, place)(torch.arange(len(first)))
            features = features and features.moved(label, found[:1], found[1:2])
            if norm is not None:
                norm.move_domain(place, found[:1], found[1:2])
            points = found[2:].__getitem__ if len(rows) <= _WITH_PROBES else points
        if self.whitening.statistics.domains[label].first is not None:
            kept = [trial.cpu().clone() for chunk in trials for trial in chunk]
        self.kept_trials[label] = kept or [_typical(trials)]
        if features is not None:
            return replace(self, features=features.adapted(points, {label: rows}, memory))
        _adapt_norm(network, points, rows, place, memory)
        return self

    def outputs(
        self, network: Network, trials: TrialReader, groups: Groups, features: bool
    ) -> Tensor:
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


def network_outputs(
    network: Network, trials: TrialReader, ids: Tensor | None, features: bool
) -> Tensor:
    """The outputs or the features on the CPU. ``ids`` has an integer for each trial's domain."""
    function, device = network.features if features else network.head, network.weight.device
    if ids is None:
        return trials.map(lambda x: function(network.prepare(x)))
    return trials.map(lambda x, ids: function(network.prepare(x), ids.to(device)), ids)


def _typical(trials: TrialReader) -> Tensor:
    """Of some of the trials, the one with the median power."""
    some = trials.subset(torch.from_numpy(thinned(len(trials), _WITH_PROBES)))
    order = some.variances().reshape(len(some), -1).sum(1).argsort()
    return some.take(torch.tensor([order[len(some) // 2]]))[0].cpu().clone()


def _points_at(
    network: Network, whitened: TrialReader, domain: int = 0
) -> Callable[[Tensor], Tensor]:
    """For some rows, what is centred: the input of the domain batch norm, or else the features."""

    def points(x: Tensor) -> Tensor:
        z = network.prepare(x)
        if network.norm is None:
            return network.features(z)
        return network.matrices(z, torch.full((len(z),), domain, device=z.device))

    return lambda rows: whitened.subset(rows).map(points)


def _measure_norm(network: Network, whitened: TrialReader, rows: Tensor, domain: int) -> None:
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
