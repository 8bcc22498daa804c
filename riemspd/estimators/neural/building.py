"""From a name, a class or an instance to a network that suits the training trials."""

import copy
import difflib
from typing import Any

import torch
from torch import nn

from riemspd import models
from riemspd.estimators.inputs import TrialReader
from riemspd.estimators.neural.examples import Examples
from riemspd.estimators.neural.network import Network, as_network
from riemspd.estimators.neural.seeding import Randomness
from riemspd.estimators.neural.statistics import ENOUGH, thinned
from riemspd.estimators.spectrum import occupied_band, periodogram
from riemspd.models import Data, Model
from riemspd.signal.series import center

_BAND_TRIALS = 64  # enough for a mean spectrum, from which the signals' band is estimated


def find_model(model: Any) -> type[nn.Module] | nn.Module:
    """The class or the instance that ``model`` stands for."""
    if isinstance(model, str):
        if model not in models.__all__:
            close = difflib.get_close_matches(model, models.__all__, 1) or models.__all__
            raise ValueError(f"riemspd.models has no {model!r}. Try {' or '.join(close)}.")
        return getattr(models, model)
    if not is_a(model, nn.Module):
        raise TypeError(
            "model must be a class of riemspd.models or its name, or any torch module or its "
            f"class, got {model!r}."
        )
    return model


def is_a(model: Any, kind: type) -> bool:
    """Whether ``model`` is an instance or a subclass of ``kind``."""
    return issubclass(model if isinstance(model, type) else type(model), kind)


def describe(trials: TrialReader, n_outputs: int) -> Data:
    """What a model is built from."""
    *bands, n_chans = trials.layout.shape
    band = None if trials.matrices else _band(trials)
    n_bands = bands[0] if bands else None
    hermitian = trials.take(slice(1)).is_complex()
    sfreq = trials.layout.sfreq
    return Data(n_chans, n_outputs, n_bands, trials.matrices, sfreq, band, hermitian=hermitian)


def build(
    model: type[nn.Module] | nn.Module,
    given: dict[str, Any],
    data: Data,
    examples: Examples,
    randomness: Randomness,
    device: torch.device,
) -> Network:
    """A new module or a copy of an instance, which has measured the examples' unit."""
    if isinstance(model, nn.Module):
        if given:
            raise ValueError(
                f"module__{next(iter(given))} cannot change a model that is already built. Pass "
                f"the class, {type(model).__name__}."
            )
        if isinstance(model, Model):
            model.check_data(data)
        module = copy.deepcopy(model)
    else:
        with randomness.lent():
            module = model.from_data(data, **given) if issubclass(model, Model) else model(**given)
    network = as_network(module.to(device))
    sample = examples.sample(ENOUGH, randomness.generator).unprepared()
    if not network.is_ready(sample):
        network.fit_statistics(sample)
    return network


def _band(trials: TrialReader) -> tuple[float, float] | None:
    """The edges of the occupied band, in cycles a sample."""
    x = next(iter(trials.subset(thinned(torch.arange(len(trials)), _BAND_TRIALS))))
    n = x.shape[-1]
    if n < 2:
        return None
    start, stop = occupied_band(periodogram(center(x.cpu().double()).flatten(0, -3)), 1, n)
    return start / (2 * n), stop / (2 * n)
