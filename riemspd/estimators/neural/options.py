"""The arguments that are passed on: to the model, or to skorch."""

import copy
from typing import Any, NamedTuple

_SKORCH = ("callbacks", "compile", "criterion", "optimizer")  # each with its own __ arguments
_OWN = ("iterator_train__shuffle", "train_split", "warm_start")
_BATCHES = (
    "Batches are made so that each domain has enough trials in them. Set batch_size, and to count "
    "some trials more, class_weight or sample_weight."
)
_REMEDIES = {
    "classes": "They are those of y.",
    "dataset": "Pass the Dataset to fit, as X.",
    "iterator_train": _BATCHES,
    "iterator_valid": _BATCHES,
    "module": "Pass it first, as model.",
    "predict_nonlinearity": "Apply it to module_'s outputs; predict_proba takes their softmax.",
    "torch_load_kwargs": "Pass them to torch.load, and its result to module_.load_state_dict.",
    "use_caching": "Pass it to the scoring callback.",
}


class Options(NamedTuple):
    """Copies of the model's arguments and of skorch's, and what the estimator handles itself."""

    model: dict[str, Any]
    skorch: dict[str, Any]
    own: dict[str, Any]


def split_options(options: dict[str, Any], estimator: str) -> Options:
    """Sort an estimator's further keywords by whom they are for, and refuse any others."""
    found = Options({}, {}, {})
    for name, value in options.items():
        owner, _, argument = name.partition("__")
        if owner in ("module", "model") and argument:
            found.model[argument] = copy.deepcopy(value)
        elif owner in _SKORCH:
            found.skorch[name] = value
        elif name in _OWN:
            found.own[name] = value
        else:
            remedy = f"For an argument of the model, write module__{argument or name}."
            raise TypeError(
                f"{estimator} has no argument {name!r}. {_REMEDIES.get(owner, remedy)} Of skorch's "
                f"options it takes {', '.join(_SKORCH + _OWN)}."
            )
    return found
