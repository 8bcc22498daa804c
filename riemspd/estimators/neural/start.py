"""A model that starts at the tangent-space solution, so that training has only to improve it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from riemspd.estimators.inputs import Trials
from riemspd.estimators.neural.examples import Examples, InOrder, batch_on
from riemspd.estimators.neural.network import ModelNetwork, Network
from riemspd.estimators.neural.ridge import Readout, fit_readout
from riemspd.estimators.neural.seeding import Randomness
from riemspd.estimators.neural.statistics import ENOUGH, measure_norms, thinned
from riemspd.models.base import Data, Model

_FEATURES = 2**26  # numbers held for the closed form
_FEWEST = 256  # trials that it gets however many features there are
_SPECTRA = 64  # trials from which the band is estimated
_TAIL = 0.05  # the share of the power that lies beyond each edge of the band


class Start(NamedTuple):
    """A transparent network, and the tangent ``vectors`` that it gives for some ``examples``."""

    network: Network
    examples: Examples
    vectors: Tensor

    def readout(self, rows: Tensor | None = None) -> Readout:
        """The best linear layer for those of the examples that are among ``rows``."""
        examples, vectors = self.examples, self.vectors
        if rows is not None:
            kept = torch.isin(examples.rows, rows)
            examples, vectors = examples.only(kept), vectors[kept]
        folds = None if examples.folds is None else examples.folds[examples.rows]
        folds = folds if folds is not None and len(folds.unique()) > 1 else None
        weights, n_outputs = examples.weights[examples.rows], self.network.module.n_outputs
        return fit_readout(vectors, examples.y, n_outputs, weights, folds)


@torch.no_grad()
def set_readout(network: Network, readout: Readout) -> None:
    """Make the linear layers compute ``readout``: the first does, and any others pass it on."""
    first, *later = network.linear_layers
    n_outputs = len(readout.bias)
    first.weight[:n_outputs] = readout.weight
    first.bias[:n_outputs] = readout.bias.to(first.bias.dtype)
    for layer in later:
        layer.weight.copy_(torch.eye(*layer.weight.shape))
        layer.bias.zero_()


def best_start(
    model: type[Model],
    data: Data,
    given: dict[str, Any],
    examples: Examples,
    build: Callable[[dict[str, Any]], Model],
    batch_size: int,
    randomness: Randomness,
) -> Start | Network:
    """Of the model's alternatives, the one whose closed form does best on held-out trials.

    If it has none, or the ``given`` arguments leave it no linear path, the result is a new network.
    """
    sample, best = examples.sample(ENOUGH, randomness.generator), None
    alternatives = _distinct(arguments | given for arguments in model.alternatives(data, given))
    for arguments in alternatives:
        network = ModelNetwork(build(arguments))
        narrowest = min(layer.out_features for layer in network.linear_layers)
        if narrowest < data.n_outputs or not network.module.start_transparent(data):
            return ModelNetwork(build(alternatives[min(1, len(alternatives) - 1)]))
        network.fit_statistics(sample.unprepared())
        size = max(_FEATURES // network.linear_layers[0].in_features, _FEWEST)
        prepared = sample.sample(size, randomness.generator).prepared_by(network)
        measure_norms(network, prepared, batch_size, randomness)
        network.module.start_transparent(data)
        start = Start(network, prepared, _vectors(network, prepared))
        readout = start.readout()
        if best is None or readout.correlation > best[1].correlation:
            best = start, readout
    if best is None:
        return ModelNetwork(build(given))
    set_readout(best[0].network, best[1])
    return best[0]


def _distinct(choices: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    kept: list[dict[str, Any]] = []
    for arguments in choices:
        if arguments not in kept:
            kept.append(arguments)
    return kept


@torch.no_grad()
def _vectors(network: Network, examples: Examples) -> Tensor:
    """What the first linear layer sees, with every domain's mean moved to the mean of all."""
    layer, batches = network.linear_layers[0], InOrder(examples)
    vectors = torch.empty(len(examples), layer.in_features, dtype=layer.weight.dtype)
    for places, batch in zip(batches.pieces, batches, strict=True):
        inputs = batch_on(batch, layer.weight.device)[0]
        vectors[places] = network.input_of(layer, inputs["z"], inputs.get("ids")).cpu()
    if examples.ids is not None and network.centers_features:
        counts = examples.ids[examples.rows].unique_consecutive(return_counts=True)[1]
        parts = vectors.split(counts.tolist())
        overall = sum(part.mean(0) for part in parts) / len(parts)
        for part in parts:
            part += overall - part.mean(0)
    return vectors


def describe(trials: Trials, n_outputs: int) -> Data:
    """What a model is built from."""
    *bands, n_chans = trials.layout.shape
    band = None if trials.matrices else _band(trials)
    n_bands = bands[0] if bands else None
    hermitian = trials.take(slice(1)).is_complex()
    sfreq = trials.layout.sfreq
    return Data(n_chans, n_outputs, n_bands, trials.matrices, sfreq, band, hermitian=hermitian)


def _band(trials: Trials) -> tuple[float, float] | None:
    """The frequencies, in cycles a sample, between which most channels have most of their power."""
    x = next(iter(trials.subset(thinned(torch.arange(len(trials)), _SPECTRA)))).cpu().double()
    x = (x - x.mean(-1, keepdim=True)) * torch.hann_window(x.shape[-1])
    power = torch.fft.rfft(x).abs().square().flatten(0, -2)[:, 1:]
    if not power.numel() or not len(power := power[power.sum(1) > 0]):
        return None
    below = (power / power.sum(1, keepdim=True)).cumsum(1)
    low, high = (int((below < share).sum(1).median()) + 1 for share in (_TAIL, 1 - _TAIL))
    return low / x.shape[-1], high / x.shape[-1]
