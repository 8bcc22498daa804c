"""From objects to JSON nodes and arrays.

A node is a JSON scalar or list, or an object whose ``kind`` names the method of ``Reader`` that
takes its other fields. Any node that may be shared has an ``id``.
"""

import copyreg
import dataclasses
import datetime
import inspect
import re
from collections.abc import Mapping
from typing import Any

import geoopt
import numpy as np
import torch
from torch import Tensor, nn

from riemspd import _torch
from riemspd.nn.module import ManifoldModule
from riemspd.storage.changes import ModuleChanges, changed_attributes
from riemspd.storage.names import is_ours, is_private, name_of
from riemspd.storage.reading import TIMES, Node, built, follows_torch
from riemspd.storage.schemas import SCHEMA

_Time = datetime.date | datetime.time | datetime.timedelta

_SCALARS = (bool, int, float, str)
_LONGEST_NAME = 200  # characters of an array's path; file systems allow about 255
_PLAIN_DATA = (
    "Functions and classes must be defined at the top of a module, and everything else must be "
    "plain data."
)


class Writer:
    """Turns objects into nodes, and collects their arrays and the things that they name."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.named: list[Any] = []
        self._seen: dict[int, tuple[Node, Any]] = {}  # holding each object keeps its id its own

    def node(self, value: Any, where: str) -> Node:
        """The node of ``value``. ``where`` is the way to it, which names its arrays."""
        if value is None or type(value) in _SCALARS:
            return value
        if type(value) is list:
            return [self.node(item, f"{where}.{index}") for index, item in enumerate(value)]
        if type(value) is tuple:
            return {"kind": "tuple", "items": self.node(list(value), where)}
        if type(value) is dict:
            return {"kind": "dict", "items": self._pairs(value.items(), where)}
        if isinstance(value, np.generic):
            return {"kind": "scalar", "array": self._array(np.asarray(value), where)}
        if type(value) is bytes:
            return {"kind": "bytes", "hex": value.hex()}
        if isinstance(value, _Time) and (node := _time(value)):
            return node
        if isinstance(value, torch.dtype | np.dtype):
            return {"kind": "dtype", "name": str(value)}
        if isinstance(value, type | np.ufunc) or inspect.isroutine(value):
            return {"kind": "named", "name": self._name(value, where)}
        value = _torch.without_compilation(value)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        number = len(self._seen)
        self._seen[id(value)] = {"kind": "same", "number": number}, value
        return {"id": number, **self._fields(value, where)}

    def _fields(self, value: Any, where: str) -> dict[str, Node]:
        if isinstance(value, Tensor):
            return self._tensor(value, where)
        if isinstance(value, np.ma.MaskedArray):
            parts = [value.data, np.ma.getmaskarray(value)]
            return {"kind": "masked", "parts": self.node(parts, where)}
        if isinstance(value, np.ndarray) and value.dtype == object:
            items = self.node(list(value.flat), where)
            return {"kind": "objects", "items": items, "shape": value.shape}
        if isinstance(value, np.ndarray):
            return {"kind": "array", "array": self._array(np.asarray(value), where)}
        if isinstance(value, np.random.RandomState):
            return {"kind": "random", "state": self.node(value.get_state(), where)}
        if is_ours(type(value)) and isinstance(value, ManifoldModule):
            return self._module(value, where)
        if is_ours(type(value)) and not follows_torch(type(value)):
            return self._object(value, where)
        return self._reduced(value, where)

    def _tensor(self, value: Tensor, where: str) -> dict[str, Node]:
        if value.is_meta or value.layout != torch.strided:
            raise _refusal(where, "a tensor that is sparse or has no values")
        plain = value.detach().cpu()
        plain = plain.float() if plain.dtype == torch.bfloat16 else plain  # which NumPy lacks
        return {
            "kind": "tensor",
            "array": self._array(plain.numpy(force=True), where),
            "dtype": self.node(value.dtype, where),
            "trainable": value.requires_grad if isinstance(value, nn.Parameter) else None,
            "manifold": self.node(getattr(value, "manifold", None), where),
        }

    def _constructor(self, value: Any, arguments: Mapping[str, Any], where: str) -> dict[str, Node]:
        """What one of riemspd's objects is built from. Later arguments will get their defaults."""
        return {
            "type": self._name(type(value), where),
            "schema": SCHEMA,
            "arguments": self._by_name(arguments, where),
        }

    def _object(self, value: Any, where: str) -> dict[str, Node]:
        """By its arguments, and the attributes that it has gained since, such as fitted ones."""
        arguments = _arguments(value)
        node = {"kind": "object", **self._constructor(value, arguments, where)}
        if dataclasses.is_dataclass(value) or isinstance(value, tuple):  # its fields are all of it
            return node
        state = dict(changed_attributes(value, built(type(value), arguments)))
        return node | {"state": self._by_name(state, where)}

    def _module(self, module: ManifoldModule, where: str) -> dict[str, Node]:
        """By its arguments and state dict, and whatever else was changed after it was built."""
        arguments = module.arguments
        takes_dtype = "dtype" in inspect.signature(type(module)).parameters
        if takes_dtype and module.recorded_dtype != torch.float32:
            arguments = arguments | {"dtype": module.recorded_dtype}
        constructor = self._constructor(module, arguments, where)
        changes = ModuleChanges().compare(module, built(type(module), arguments))
        for path, layer in changes.rebuilt.items():
            if not isinstance(layer, geoopt.Manifold):  # equal manifolds are interchangeable
                reference = {"kind": "layer", "of": self.node(module, where), "path": path}
                self._seen.setdefault(id(layer), (reference, layer))
        return {
            "kind": "module",
            **constructor,
            "removed": changes.removed,
            "members": self._by_name(changes.members, where),
            "attributes": self._by_name(changes.attributes, where),
            "state": self._by_name(module.state_dict(keep_vars=True), where),
            "training": module.training,
            "otherwise": [k for k, m in module.named_modules() if m.training != module.training],
        }

    def _reduced(self, value: Any, where: str) -> dict[str, Node]:
        """Another library's or a user's object, by the parts that Python's copy protocol gives."""
        try:
            parts: list[Any] = [*value.__reduce_ex__(2), None, None, None]
        except Exception as error:
            raise _refusal(where, f"a {type(value).__name__}") from error
        make, arguments, state, items, pairs = parts[:5]
        blank = make is copyreg.__newobj__  # type: ignore[attr-defined]
        return {
            "kind": "reduced",
            "name": self._name(arguments[0] if blank else make, where),
            "called": not blank,
            "arguments": self.node(list(arguments[blank:]), where),
            "state": self.node(state, where),
            "items": self.node(list(items or ()), where),
            "pairs": self._pairs(pairs or (), where),
        }

    def _pairs(self, pairs: Any, where: str) -> list[Node]:
        return [[self.node(key, where), self.node(item, f"{where}.{key}")] for key, item in pairs]

    def _by_name(self, values: Mapping[str, Any], where: str) -> dict[str, Node]:
        return {name: self.node(value, f"{where}.{name}") for name, value in values.items()}

    def _array(self, array: np.ndarray, where: str) -> str:
        """The array's name in the archive: the way to it, in characters that suit any system."""
        stem = re.sub(r"[^\w.-]+", "_", where, flags=re.ASCII)[-_LONGEST_NAME:].strip(".")
        name = stem = stem or "array"
        if name in self.arrays:
            name = f"{stem}~{len(self.arrays)}"
        self.arrays[name] = array
        return name

    def _name(self, thing: Any, where: str) -> str:
        if (name := name_of(thing)) is None:
            raise _refusal(where, f"{getattr(thing, '__qualname__', thing)}, which has no name")
        if is_private(name):
            raise _refusal(
                where,
                f"{thing.__qualname__}, a private part of riemspd",
                "Save the model or estimator that it belongs to.",
            )
        self.named.append(thing)
        return name


def _arguments(value: Any) -> dict[str, Any]:
    if hasattr(value, "get_params"):
        return value.get_params(deep=False)
    names = inspect.signature(type(value)).parameters
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _time(value: _Time) -> Node:
    """None if Python's own types would lose something, such as the nanoseconds of pandas."""
    if isinstance(value, datetime.timedelta):
        parts = {name: getattr(value, name) for name in ("days", "seconds", "microseconds")}
        exact = datetime.timedelta(**parts) == value
        return {"kind": "duration", "parts": parts} if exact else None
    name = next(name for name, kind in TIMES.items() if isinstance(value, kind))
    exact = TIMES[name].fromisoformat(text := value.isoformat()) == value
    return {"kind": "time", "type": name, "text": text} if exact else None


def _refusal(where: str, what: str, remedy: str = _PLAIN_DATA) -> TypeError:
    return TypeError(
        f"Nothing was saved: {where.lstrip('.') or 'the object'} holds {what}. {remedy}"
    )
