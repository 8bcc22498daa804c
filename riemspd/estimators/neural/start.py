"""Weights fitted to the training trials, from which gradient descent starts. No shape changes."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from riemspd import linalg
from riemspd.estimators.folds import Folds
from riemspd.estimators.neural.examples import Examples, InOrder, batch_on
from riemspd.estimators.neural.linear import code_targets, fit_linear, least_squares
from riemspd.estimators.neural.network import Network
from riemspd.estimators.neural.seeding import Randomness
from riemspd.estimators.neural.statistics import ENOUGH, measure_norms
from riemspd.models import Data
from riemspd.models.start import drops_channels
from riemspd.nn import FeatureBatchNorm

_MAX_ENTRIES = 2**26  # of the ridge regression's table of features: 256 MB in float32
_MIN_TRIALS = 256  # that the table may hold, however many features there are
_SHIFT = 3.0  # standard deviations above zero, where ReLU and GELU pass a hidden unit on
_MARGIN = 8.0  # in logits, where gradients are still some 30 times Adam's eps
_RANDOM_SHARE = 0.1  # of a hidden layer's random weights that is kept, so that its units differ


@torch.no_grad()
def start_from_data(
    network: Network, examples: Examples, data: Data, batch_size: int, randomness: Randomness
) -> None:
    """Start the filters and BiMaps, and make the linear layers a ridge regression on their output.

    Hidden layers carry the regression's outputs, and the last layer reads them out.
    """
    model, first = network.module, network.linear_layers[0]
    size = min(max(_MAX_ENTRIES // first.in_features, _MIN_TRIALS), ENOUGH)
    sample = examples.sample(size, randomness.generator)
    coding = code_targets(sample.y.numpy(), sample.weights[sample.rows].numpy(), data.n_outputs)
    targets = torch.from_numpy(coding.targets * coding.weights[:, None])
    folds = Folds.make(coding.y, sample.groups())

    def features(used: Tensor) -> Tensor:
        """What the first linear layer sees, once the layers are started from the used trials."""
        prepared = (x["z"] for x in _inputs(network, sample.only(used)))
        model.start_layers(prepared, targets[used], data)
        measure_norms(network, sample, batch_size, randomness)
        _undo_standardization(model.classifier)
        return _input_of(first, network, sample)

    # Sources that the targets chose look better than they are, so each fold chooses its own.
    without = None
    if drops_channels(model) and len(folds.folds) > 1:
        without = [model.smooth(features(~folds.mask(fold))) for fold in folds.folds]
    vectors = features(torch.ones(len(sample), dtype=torch.bool))
    fit = fit_linear(model.smooth(vectors), coding, folds, without)
    mean = torch.from_numpy(coding.weights).to(vectors) @ vectors / len(vectors)
    fit = fit._replace(coefficients=model.smooth(fit.coefficients.T).T, mean=mean)
    scores = (vectors - fit.mean).double() @ fit.coefficients
    for layer, following in itertools.pairwise(network.linear_layers):
        mixing = _mixing(scores, layer.out_features, randomness.generator)
        if layer is first:
            weight, mean = (fit.coefficients @ mixing).T, fit.mean.double()
        else:
            weight, mean = least_squares(vectors, scores @ mixing)
        weight = weight + _RANDOM_SHARE * layer.weight.cpu()
        _assign(layer, weight, _SHIFT - weight @ mean)
        measure_norms(network, sample, batch_size, randomness)
        vectors = _input_of(following, network, sample)
    if first is not model.last_layer:
        weight, mean = least_squares(vectors, scores)
        fit = fit._replace(coefficients=weight.T, mean=mean.to(fit.mean))
    weight, bias = fit.layer()
    factor = _unsaturating(F.linear(vectors, weight, bias.to(weight)), sample.y)
    _assign(model.last_layer, factor * weight, factor * bias)


def _unsaturating(logits: Tensor, y: Tensor) -> float:
    """The factor, at most 1, that leaves some training trial a cross-entropy to learn from.

    With far more features than trials, a regression fits its own trials far better than others.
    """
    if y.is_floating_point():
        return 1.0
    rivals = logits.scatter(1, y[:, None], -math.inf).amax(1)
    margin = float((logits.gather(1, y[:, None])[:, 0] - rivals).min())
    return _MARGIN / max(margin, _MARGIN)


def _mixing(scores: Tensor, width: int, generator: torch.Generator) -> Tensor:
    """A map ``(k, width)`` to random mixtures of the scores, each with unit variance."""
    components = torch.linalg.svd(scores, full_matrices=False).Vh[:width]
    draws = torch.randn(width, len(components), generator=generator, dtype=scores.dtype)
    mixing = (F.normalize(linalg.orthonormalize(draws), dim=1) @ components).T
    spread = (scores @ mixing).square().mean(0).sqrt()
    return mixing / spread.where(spread > 0, 1)


def _undo_standardization(classifier: nn.Module) -> None:
    """A batch norm of the tangent vectors would amplify the many coordinates that hardly vary."""
    norm = next(classifier.children(), None)
    if isinstance(norm, FeatureBatchNorm):
        norm.weight.div_(norm.gain(norm.moments.variance))


def _assign(layer: nn.Linear, weight: Tensor, bias: Tensor) -> None:
    layer.weight.copy_(weight)
    layer.bias.copy_(bias)


def _inputs(network: Network, examples: Examples) -> Iterator[dict[str, Tensor]]:
    return (batch_on(batch, network.weight.device)[0] for batch in InOrder(examples))


def _input_of(layer: nn.Linear, network: Network, examples: Examples) -> Tensor:
    """What a linear layer sees, with every domain's mean moved to the mean of all."""
    vectors, done = torch.empty(len(examples), layer.in_features, dtype=layer.weight.dtype), 0
    for x in _inputs(network, examples):
        vectors[done : done + len(x["z"])] = network.input_of(layer, x["z"], x.get("ids")).cpu()
        done += len(x["z"])
    if examples.ids is not None and network.centers_features:
        counts = examples.ids[examples.rows].unique_consecutive(return_counts=True)[1]
        parts = vectors.split(counts.tolist())
        overall = sum(part.mean(0) for part in parts) / len(parts)
        for part in parts:
            part += overall - part.mean(0)
    return vectors
