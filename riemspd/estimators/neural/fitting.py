"""From a model and examples to a trained network."""

import copy
from typing import Any, NamedTuple

import torch
from skorch.callbacks import EarlyStopping
from skorch.history import History
from torch import nn

from riemspd.estimators.neural.examples import Examples
from riemspd.estimators.neural.network import Network, as_network
from riemspd.estimators.neural.start import Start, best_start, describe, set_linear
from riemspd.estimators.neural.statistics import ENOUGH, measure_norms
from riemspd.estimators.neural.training import Training
from riemspd.estimators.neural.validation import epochs_worth_training, split
from riemspd.models.base import Model


class Fitted(NamedTuple):
    """A trained network, skorch's record, and the number of epochs behind its weights."""

    network: Network
    history: History
    n_epochs: int


def begin(
    model: type[nn.Module] | nn.Module,
    given: dict[str, Any],
    examples: Examples,
    n_outputs: int,
    training: Training,
    device: torch.device,
) -> Start | Network:
    """The network before any step: a ridge regression, a copy of an instance, or a new one."""
    data, randomness = describe(examples.trials, n_outputs), training.randomness

    def build(arguments: dict[str, Any]) -> Any:
        assert isinstance(model, type)
        with randomness.lent():
            if issubclass(model, Model):
                return model.from_data(data, **arguments).to(device)
            return model(**arguments).to(device)

    if isinstance(model, nn.Module):
        network = as_network(copy.deepcopy(model).to(device))
        if isinstance(model, Model):
            model.check_data(data)
    elif issubclass(model, Model):
        found = best_start(model, data, given, examples, build, training.batch_size, randomness)
        if isinstance(found, Start):
            return found
        network = found
    else:
        network = as_network(build(given))
    sample = examples.sample(ENOUGH, randomness.generator).unprepared()
    if not network.is_ready(sample):
        network.fit_statistics(sample)
    return network


def train(
    beginning: Start | Network,
    examples: Examples,
    training: Training,
    validation: Any,
) -> Fitted:
    """Train as far as ``validation`` allows."""
    start = beginning if isinstance(beginning, Start) else None
    network = beginning.network if isinstance(beginning, Start) else beginning
    if start is not None and len(start.examples) == len(examples):
        examples = start.examples
    else:
        examples = examples.prepared_by(network)
    automatic = isinstance(validation, str) and validation == "auto"
    if automatic and start is not None and not (training.max_epochs or training.callbacks):
        n_epochs, pilot = epochs_worth_training(start, examples, training)
        if not n_epochs:
            return Fitted(network, pilot or History(), 0)
        history = training.run(network, examples, stop_after=n_epochs).history
        history = pilot or history
    elif automatic or validation is None:
        history = training.run(network, examples).history
        n_epochs = len(history)
    else:
        kept, held_out = split(examples, validation)
        if not (len(kept) and len(held_out)):
            raise ValueError(
                "validation leaves no trial on one side: each group may hold a class of its own. "
                "Pass finer groups, or validation=None."
            )
        if start is not None:
            set_linear(network, start.linear_fit(kept.rows))
        net = training.run(network, kept, held_out)
        restored = (
            c.best_epoch_ for _, c in net.callbacks_ if isinstance(c, EarlyStopping) and c.load_best
        )
        history, n_epochs = net.history, next(restored, len(net.history))
    measure_norms(network, examples, training.batch_size, training.randomness)
    return Fitted(network, history, n_epochs)
