"""The arguments that are passed on: to the model, or to skorch."""

import copy
import difflib
from typing import Any, NamedTuple

from torch import nn

from riemspd import models
from riemspd.models.base import Model

_SKORCH = ("optimizer", "criterion", "callbacks", "iterator_train", "iterator_valid", "compile")
_SKORCH_PLAIN = ("use_caching", "torch_load_kwargs")
_REMEDIES = {
    "dataset": "Pass the Dataset to fit, as X.",
    "predict_nonlinearity": "Apply it to module_'s outputs; predict_proba takes their softmax.",
    "classes": "They are those of y.",
    "module": "Pass it first, as model.",
}


class Options(NamedTuple):
    """Copies of the model's arguments and of skorch's, and what the estimator handles itself."""

    model: dict[str, Any]
    skorch: dict[str, Any]
    own: dict[str, Any]


def split_options(options: dict[str, Any], estimator: str) -> Options:
    """Sort an estimator's further keywords by whom they are for."""
    found = Options({}, {}, {})
    for name, value in options.items():
        owner, _, argument = name.partition("__")
        if owner in ("module", "model") and argument:
            found.model[argument] = copy.deepcopy(value)
        elif owner in _SKORCH or name in _SKORCH_PLAIN:
            found.skorch[name] = value
        elif name in ("train_split", "warm_start"):
            found.own[name] = value
        else:
            remedy = f"For an argument of the model, write module__{argument or name}."
            raise TypeError(f"{estimator} has no argument {name!r}. {_REMEDIES.get(owner, remedy)}")
    return found


def find_model(model: Any, given: dict[str, Any]) -> type[nn.Module] | nn.Module:
    """The class or the instance that ``model`` stands for."""
    if isinstance(model, str):
        known = {name: getattr(models, name) for name in models.__all__}
        known = {k: v for k, v in known.items() if isinstance(v, type) and issubclass(v, Model)}
        if model not in known:
            close = difflib.get_close_matches(model, known, 1) or list(known)
            raise ValueError(f"riemspd.models has no {model!r}. Try {' or '.join(close)}.")
        return known[model]
    if isinstance(model, nn.Module) and given:
        raise ValueError(
            f"module__{next(iter(given))} cannot change a model that is already built. Pass the "
            f"class, {type(model).__name__}."
        )
    if not issubclass(model if isinstance(model, type) else type(model), nn.Module):
        raise TypeError(
            "model must be a class of riemspd.models or its name, or any torch module or its "
            f"class, got {model!r}."
        )
    return model
