"""A model that starts at the tangent-space solution, so that training has only to improve it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riemspd.estimators.inputs import Trials
from riemspd.estimators.neural.examples import Examples, InOrder, batch_on
from riemspd.estimators.neural.linear import LinearFit, fit_linear
from riemspd.estimators.neural.network import ModelNetwork, Network
from riemspd.estimators.neural.seeding import Randomness
from riemspd.estimators.neural.statistics import ENOUGH, measure_norms, thinned
from riemspd.models.base import Data, Model

_MAX_ENTRIES = 2**26  # of the ridge regression's table of features: 256 MB in float32
_MIN_TRIALS = 256  # that the table may hold, however many features there are
_BAND_TRIALS = 64  # enough for a median spectrum, from which the signals' band is estimated
_TAIL = 0.05  # the share of the power that lies beyond each edge of the band


class Start(NamedTuple):
    """A network whose layers pass covariances on unchanged, so that it is linear in their tangents.

    Attributes:
        network: that network.
        examples: some or all of the training trials.
        vectors: their tangent vectors, which are the input of the first linear layer.
    """

    network: Network
    examples: Examples
    vectors: Tensor

    def linear_fit(self, rows: Tensor | None = None) -> LinearFit:
        """The best linear layer for those of the examples that are among ``rows``."""
        examples, vectors = self.examples, self.vectors
        if rows is not None:
            kept = torch.isin(examples.rows, rows)
            examples, vectors = examples.only(kept), vectors[kept]
        weights, n_outputs = examples.weights[examples.rows].numpy(), self.network.module.n_outputs
        return fit_linear(vectors, examples.y.numpy(), n_outputs, weights, groups_of(examples))


def groups_of(examples: Examples) -> list[NDArray]:
    """For each group, the positions of its trials among the examples."""
    if examples.folds is None:
        return []
    ids = examples.folds[examples.rows].numpy()
    return [np.flatnonzero(ids == group) for group in np.unique(ids)]


@torch.no_grad()
def set_linear(network: Network, fit: LinearFit) -> None:
    """Make the linear layers compute ``fit``: the first does, and any others pass it on."""
    first, *later = network.linear_layers
    weight, bias = fit.layer()
    first.weight[: len(bias)] = weight
    first.bias[: len(bias)] = bias.to(first.bias.dtype)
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
    """Of the model's alternative arguments, those whose ridge regression cross-validates best.

    The result is a network with random weights if the model offers no alternatives, or if the
    ``given`` arguments keep it from being linear in the tangent vectors, as a hidden layer does.
    """
    sample, best = examples.sample(ENOUGH, randomness.generator), None
    alternatives = _distinct(arguments | given for arguments in model.alternatives(data, given))
    for arguments in alternatives:
        network = ModelNetwork(build(arguments))
        narrowest = min(layer.out_features for layer in network.linear_layers)
        if narrowest < data.n_outputs or not network.module.start_transparent(data):
            return ModelNetwork(build(alternatives[min(1, len(alternatives) - 1)]))
        network.fit_statistics(sample.unprepared())
        size = max(_MAX_ENTRIES // network.linear_layers[0].in_features, _MIN_TRIALS)
        prepared = sample.sample(size, randomness.generator).prepared_by(network)
        measure_norms(network, prepared, batch_size, randomness)
        network.module.start_transparent(data)
        start = Start(network, prepared, _vectors(network, prepared))
        fit = start.linear_fit()
        if best is None or fit.correlation > best[1].correlation:
            best = start, fit
    if best is None:
        return ModelNetwork(build(given))
    set_linear(best[0].network, best[1])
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
    sample = trials.subset(thinned(torch.arange(len(trials)), _BAND_TRIALS))
    x = next(iter(sample)).cpu().double()
    x = (x - x.mean(-1, keepdim=True)) * torch.hann_window(x.shape[-1])
    power = torch.fft.rfft(x).abs().square().flatten(0, -2)[:, 1:]
    if not power.numel() or not len(power := power[power.sum(1) > 0]):
        return None
    below = (power / power.sum(1, keepdim=True)).cumsum(1)
    low, high = (int((below < share).sum(1).median()) + 1 for share in (_TAIL, 1 - _TAIL))
    return low / x.shape[-1], high / x.shape[-1]
