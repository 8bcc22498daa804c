"""A module's constructor arguments as text: for its ``repr``, and as a record in its state dict."""

import functools
import hashlib
import json
import re
from collections.abc import Mapping
from numbers import Real
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riemspd.manifolds import Manifold, Metric, as_manifold

# A state suits other values of these: its tensors replace them, or their shapes show a difference,
# or they only steer training.
_FREE = re.compile(
    r"init_\w+|\w+_init|scale|weights|learnable|require_fitted_graph"
    r"|n_chans|n_outputs|(in|out|num)_features|subspacedim|(bimap_)?dims"
    r"|momentum|p|dropout|\w*drop_prob|reconstruction_weight"
)
_LONGEST = 80  # characters; a longer description ends in a digest
_LEVELS = 256  # a byte over this is exact in every floating-point type


def describe(value: Any) -> str:
    """A short text that tells values apart, and is the same in every process."""
    text = _text(value)
    if len(text) <= _LONGEST:
        return text
    return f"{text[: _LONGEST // 2]}... #{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _text(value: Any) -> str:
    if isinstance(value, Tensor) and value.is_meta:
        return f"tensor of shape {tuple(value.shape)}"
    if isinstance(value, (Tensor, np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, (list, tuple, range)):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, Real) and not isinstance(value, bool):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, functools.partial):
        return _call(_text(value.func), value.keywords, *value.args)
    if isinstance(value, FunctionType) and "<" in value.__qualname__:
        # A lambda or a closure has no name of its own, so it goes by what it mentions.
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        mentioned = (*value.__code__.co_names, *value.__code__.co_consts, *cells)
        return _call(value.__name__, {}, *(m for m in mentioned if isinstance(m, (Real, str))))
    if isinstance(value, Metric):
        public = {name: item for name, item in vars(value).items() if not name.startswith("_")}
        return _call(type(value).__name__, public) if public else type(value).__name__
    if isinstance(value, Manifold):
        return _call(type(value).__name__, {}, value.metric)
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))


def _call(name: str, keywords: Mapping[str, Any], *values: Any) -> str:
    parts = [*map(_text, values), *(f"{key}={_text(keywords[key])}" for key in sorted(keywords))]
    return f"{name}({', '.join(parts)})"


def binding(arguments: Mapping[str, Any]) -> dict[str, str]:
    """The descriptions of those arguments without which a state would compute something else."""
    return {
        name: describe(_canonical(name, value))
        for name, value in arguments.items()
        if not _FREE.fullmatch(name)
    }


def _canonical(name: str, value: Any) -> Any:
    """One of the ways of giving the same argument."""
    if name == "metric" and isinstance(value, (str, Metric)):
        return as_manifold(value)
    return value[0] if isinstance(value, (list, tuple)) and len(value) == 1 else value


def to_record(descriptions: Mapping[str, str]) -> Tensor:
    """Text as floats, which survive safetensors, a cast and an average of state dicts."""
    text = json.dumps(descriptions, sort_keys=True, separators=(",", ":"))
    return torch.tensor([byte / _LEVELS for byte in text.encode()], device="cpu")


def from_record(record: Any) -> dict[str, str] | None:
    """The inverse of :func:`to_record`; None if the record cannot be read."""
    try:
        found = json.loads(bytes(round(value * _LEVELS) for value in record.real.tolist()))
    except (AttributeError, TypeError, ValueError, OverflowError):
        return None
    return found if isinstance(found, dict) else None
