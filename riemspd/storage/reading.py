"""From the nodes of ``writing`` back to objects. Each kind of node has a method."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from geoopt import ManifoldParameter
from torch import Tensor, nn

from riemspd.storage.names import Names

Node = Any

_IMMUTABLE_TYPE = 1 << 8  # the flag that CPython gives classes not written in Python


def built(kind: type, arguments: Mapping[str, Any]) -> Any:
    """``kind(**arguments)``, whose first weights take no numbers from the user's generator."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        return kind(**arguments)


class Reader:
    """Builds the objects of one file."""

    def __init__(self, arrays: Sequence[np.ndarray], names: Names) -> None:
        self.arrays, self.names = arrays, names
        self._made: dict[int, Any] = {}

    def value(self, node: Node) -> Any:
        """The object that a node stands for."""
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        return self._keep(node, getattr(self, f"_read_{node['kind']}")(node))

    def _keep(self, node: Node, value: Any) -> Any:
        """Called before an object's parts are read, where they may refer back to it."""
        if "id" in node:
            self._made[node["id"]] = value
        return value

    def _dict(self, pairs: Node) -> dict[Any, Any]:
        return dict(self.value(pairs))

    def _read_same(self, node: Node) -> Any:
        return self._made[node["number"]]

    def _read_tuple(self, node: Node) -> tuple[Any, ...]:
        return tuple(self.value(node["items"]))

    def _read_dict(self, node: Node) -> dict[Any, Any]:
        return self._dict(node["items"])

    def _read_named(self, node: Node) -> Any:
        return self.names.find(node["name"])

    def _read_dtype(self, node: Node) -> Any:
        name = node["name"]
        if not name.startswith("torch."):
            return np.dtype(name)
        if not isinstance(dtype := vars(torch).get(name.removeprefix("torch.")), torch.dtype):
            raise ValueError(f"{name} is not a dtype.")
        return dtype

    def _read_array(self, node: Node) -> np.ndarray:
        return self.arrays[node["array"]]

    def _read_scalar(self, node: Node) -> Any:
        return self._read_array(node)[()]

    def _read_masked(self, node: Node) -> np.ndarray:
        return np.ma.masked_array(*self.value(node["parts"]))

    def _read_objects(self, node: Node) -> np.ndarray:
        items = self.value(node["items"])
        return np.fromiter(items, object, len(items)).reshape(node["shape"])

    def _read_random(self, node: Node) -> np.random.RandomState:
        generator = np.random.RandomState(0)
        generator.set_state(self.value(node["state"]))
        return generator

    def _read_tensor(self, node: Node) -> Tensor:
        tensor = torch.from_numpy(self._read_array(node)).to(self.value(node["dtype"]))
        manifold, trainable = self.value(node["manifold"]), node["trainable"]
        if trainable is None:
            return tensor
        if manifold is None:
            return nn.Parameter(tensor, trainable)
        return ManifoldParameter(tensor, manifold, trainable)

    def _construct(self, node: Node) -> Any:
        kind = self.names.find(node["name"])
        public = isinstance(kind, type) and (issubclass(kind, nn.Module) or hasattr(kind, "fit"))
        if not (public and kind.__module__.startswith("riemspd.")):
            raise ValueError(f"{node['name']} is not a layer, manifold or estimator of riemspd.")
        return self._keep(node, built(kind, self._dict(node["arguments"])))

    def _read_constructed(self, node: Node) -> Any:
        value = self._construct(node)
        vars(value).update(self._dict(node["learned"]))
        return value

    def _read_module(self, node: Node) -> nn.Module:
        module = self._construct(node)
        for path, layer in self._dict(node["layers"]).items():
            parent, _, name = path.rpartition(".")
            module.get_submodule(parent).add_module(name, layer)
        vars(module).update(self._dict(node.get("notes", [])))
        state = self._dict(node["state"])
        frozen = [value for value in state.values() if not value.requires_grad]
        module.load_state_dict(state, assign=True)
        for value in frozen:
            value.requires_grad_(False)
        for name, layer in module.named_modules():
            layer.training = node["training"] != (name in node["otherwise"])
        return module

    def _read_reduced(self, node: Node) -> Any:
        kind = (self.names.constructor if node["called"] else self.names.find)(node["name"])
        arguments = self.value(node["arguments"])
        if not (node["called"] or isinstance(kind, type)):
            raise ValueError(f"{node['name']} is not a class.")
        if not node["called"] and kind.__flags__ & _IMMUTABLE_TYPE:  # it is compiled code
            self.names.constructor(node["name"])
        value = kind(*arguments) if node["called"] else kind.__new__(kind, *arguments)
        self._keep(node, value)
        if (state := self.value(node["state"])) is not None:
            _set_state(value, state)
        for item in self.value(node["items"]):
            value.append(item)
        for key, item in self.value(node["pairs"]):
            value[key] = item
        return value


def _set_state(value: Any, state: Any) -> None:
    if hasattr(value, "__setstate__"):
        value.__setstate__(state)
        return
    for attributes in state if isinstance(state, tuple) else [state]:  # a dict, then any slots
        for name, item in (attributes or {}).items():
            object.__setattr__(value, name, item)
