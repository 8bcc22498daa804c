"""From objects to JSON nodes and arrays.

A node is a JSON scalar or list, or an object whose ``kind`` names the method of ``Reader`` that
takes its other fields. Any node that may be shared has an ``id``.
"""

import copyreg
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riemspd import _torch
from riemspd.nn.module import ManifoldModule
from riemspd.storage.names import name_of
from riemspd.storage.reading import built

Node = Any

_SCALARS = (bool, int, float, str)


def _ours(value: Any) -> bool:
    return type(value).__module__.startswith("riemspd.")


class Writer:
    """Turns objects into nodes, and collects their arrays and the things that they name."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.named: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id its own

    def node(self, value: Any, where: str) -> Node:
        """The node of ``value``. ``where`` is the way to it, for an error."""
        if value is None or type(value) in _SCALARS:
            return value
        if type(value) is list:
            return [self.node(item, f"{where}[{index}]") for index, item in enumerate(value)]
        if type(value) is tuple:
            return {"kind": "tuple", "items": self.node(list(value), where)}
        if type(value) is dict:
            return {"kind": "dict", "items": self._pairs(value.items(), where)}
        if isinstance(value, np.generic):
            return {"kind": "scalar", "array": self._array(np.asarray(value))}
        if isinstance(value, torch.dtype | np.dtype):
            return {"kind": "dtype", "name": str(value)}
        if isinstance(value, type | np.ufunc) or inspect.isroutine(value):
            return {"kind": "named", "name": self._name(value, where)}
        value = _torch.without_compilation(value)
        if id(value) in self._seen:
            return {"kind": "same", "number": self._seen[id(value)][0]}
        number = len(self._seen)
        self._seen[id(value)] = number, value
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
            return {"kind": "array", "array": self._array(np.asarray(value))}
        if isinstance(value, np.random.RandomState):
            return {"kind": "random", "state": self.node(value.get_state(), where)}
        if _ours(value) and isinstance(value, nn.Module) and hasattr(value, "expmap"):
            given = {"metric": value.metric} if _takes(value, "metric") else {}
            return self._constructed(value, given, {}, where)
        if _ours(value) and isinstance(value, ManifoldModule) and value.arguments:
            return self._module(value, where)
        if _ours(value) and hasattr(value, "get_params"):
            given = value.get_params(deep=False)
            learned = {key: item for key, item in vars(value).items() if key not in given}
            return self._constructed(value, given, learned, where)
        return self._reduced(value, where)

    def _tensor(self, value: Tensor, where: str) -> dict[str, Node]:
        if value.is_meta or value.layout != torch.strided:
            raise _refusal(where, "a tensor that is sparse or has no values")
        plain = value.detach().cpu()
        plain = plain.float() if plain.dtype == torch.bfloat16 else plain  # which NumPy lacks
        return {
            "kind": "tensor",
            "array": self._array(plain.numpy(force=True)),
            "dtype": self.node(value.dtype, where),
            "trainable": value.requires_grad if isinstance(value, nn.Parameter) else None,
            "manifold": self.node(getattr(value, "manifold", None), where),
        }

    def _constructed(
        self, value: Any, arguments: Mapping[str, Any], learned: Mapping[str, Any], where: str
    ) -> dict[str, Node]:
        """By its public arguments, so that those of a later release get their defaults."""
        return {
            "kind": "constructed",
            "name": self._name(type(value), where),
            "arguments": self._pairs(arguments.items(), where),
            "learned": self._pairs(learned.items(), where),
        }

    def _module(self, module: ManifoldModule, where: str) -> dict[str, Node]:
        """By its arguments and state dict, with any layer that has since been changed."""
        arguments = module.arguments
        if _takes(module, "dtype") and module.recorded_dtype != torch.float32:
            arguments = arguments | {"dtype": module.recorded_dtype}
        fresh = built(type(module), arguments)
        changed = _changed_layers(module, fresh)
        return {
            "kind": "module",
            "name": self._name(type(module), where),
            "arguments": self._pairs(arguments.items(), where),
            "layers": self._pairs(changed, where),
            "notes": self._pairs(_notes(module, fresh), where),
            "state": self._pairs(module.state_dict(keep_vars=True).items(), where),
            "training": module.training,
            "otherwise": [k for k, m in module.named_modules() if m.training != module.training],
        }

    def _reduced(self, value: Any, where: str) -> dict[str, Node]:
        """By the parts into which Python's copy protocol takes it."""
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

    def _array(self, array: np.ndarray) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def _name(self, thing: Any, where: str) -> str:
        if (name := name_of(thing)) is None:
            raise _refusal(where, f"{getattr(thing, '__qualname__', thing)}, which has no name")
        self.named.append(thing)
        return name


def _takes(value: Any, argument: str) -> bool:
    return argument in inspect.signature(type(value).__init__).parameters


def _changed_layers(module: nn.Module, fresh: nn.Module) -> Iterator[tuple[str, Any]]:
    for name, layer in module._modules.items():
        other = fresh._modules.get(name)
        if layer is None or other is None:
            if layer is not other:
                yield name, layer
        elif _outline(layer) != _outline(other):
            yield name, layer
        else:
            yield from ((f"{name}.{key}", part) for key, part in _changed_layers(layer, other))


def _notes(module: nn.Module, fresh: nn.Module) -> Iterator[tuple[str, Any]]:
    """The plain attributes that the module was given after it was built."""
    for name, value in vars(module).items():
        if type(value) in _SCALARS and not (name.startswith("_") or hasattr(fresh, name)):
            yield name, value


def _outline(layer: nn.Module) -> tuple[Any, ...]:
    return type(layer), layer.extra_repr(), list(layer._modules)


def _refusal(where: str, what: str) -> TypeError:
    return TypeError(
        f"Nothing was saved: {where.lstrip('.') or 'the object'} holds {what}. Functions and "
        "classes must be defined at the top of a module, and everything else must be plain data."
    )
