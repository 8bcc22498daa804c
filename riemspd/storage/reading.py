"""From the nodes of ``writing`` back to objects. Each kind of node has a method."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from geoopt import Manifold, ManifoldParameter
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from riemspd.storage.names import Names, is_ours, is_private
from riemspd.storage.schemas import SCHEMA

Node = Any

#: A datetime is also a date, so it comes first.
TIMES: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}

_IMMUTABLE_TYPE = 1 << 8  # the flag that CPython gives classes not written in Python


def follows_torch(kind: type) -> bool:
    """Whether the state of this class is torch's to lay out, as a layer's or an optimiser's is."""
    return issubclass(kind, nn.Module | torch.optim.Optimizer) and not issubclass(kind, Manifold)


def built(kind: type, arguments: Mapping[str, Any]) -> Any:
    """``kind(**arguments)``, whose first weights take no numbers from the user's generator."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        return kind(**arguments)


class Reader:
    """Builds the objects of one file."""

    def __init__(self, arrays: Mapping[str, np.ndarray], names: Names) -> None:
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

    def _by_name(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        return {name: self.value(node) for name, node in nodes.items()}

    def _read_same(self, node: Node) -> Any:
        return self._made[node["number"]]

    def _read_layer(self, node: Node) -> nn.Module:
        return self.value(node["of"]).get_submodule(node["path"])

    def _read_bytes(self, node: Node) -> bytes:
        return bytes.fromhex(node["hex"])

    def _read_time(self, node: Node) -> Any:
        return TIMES[node["type"]].fromisoformat(node["text"])

    def _read_duration(self, node: Node) -> datetime.timedelta:
        return datetime.timedelta(**node["parts"])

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
        return self.arrays[str(node["array"])]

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
        if node["schema"] > SCHEMA:
            raise ValueError(
                f"its {node['type']} has schema {node['schema']}, and this release reads schemas "
                f"up to {SCHEMA}. Upgrade riemspd."
            )
        kind = self.names.find(node["type"])
        if not (isinstance(kind, type) and is_ours(kind)) or is_private(node["type"]):
            raise ValueError(f"{node['type']} is not a public class of riemspd.")
        return self._keep(node, built(kind, self._by_name(node["arguments"])))

    def _read_object(self, node: Node) -> Any:
        value = self._construct(node)
        if state := self._by_name(node.get("state", {})):
            vars(value).update(state)
        return self._finish(value)

    def _read_module(self, node: Node) -> nn.Module:
        module = self._construct(node)
        for path in node["removed"]:
            delattr(*_owner(module, path))
        for path, member in self._by_name(node["members"]).items():
            _set_member(*_owner(module, path), member)
        for path, value in self._by_name(node["attributes"]).items():
            owner, name = _owner(module, path)
            vars(owner)[name] = value
        state = self._state_dict(node["state"])
        frozen = [value for value in state.values() if not value.requires_grad]
        module.load_state_dict(state, assign=True)
        for value in frozen:
            value.requires_grad_(False)
        for name, layer in module.named_modules():
            layer.training = node["training"] != (name in node["otherwise"])
            self._finish(layer)
        return module

    def _state_dict(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        return self._by_name(nodes)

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
        return self._finish(value)

    def _finish(self, value: Any) -> Any:
        """Suit an object, whose state is now whole, to this process and this machine."""
        if isinstance(value, nn.Module):
            _reserve_hook_ids(value)
        elif is_estimator(value) and not _is_present(vars(value).get("device")):
            value.device = "cpu"
        return value


def is_estimator(value: Any) -> bool:
    """Whether it is an estimator of riemspd, or of a user's subclass of one."""
    return hasattr(type(value), "get_params") and any(map(is_ours, type(value).__mro__))


def _is_present(device: Any) -> bool:
    """False for an accelerator that this machine lacks."""
    try:
        device = torch.device(device)
        driver = torch.get_device_module(device)
    except (RuntimeError, TypeError):
        # A bare number means an accelerator. Anything else is None, or for the estimator to judge.
        return not isinstance(device, int)
    return device.type == "cpu" or (device.index or 0) < driver.device_count()


def _owner(module: nn.Module, path: str) -> tuple[nn.Module, str]:
    parent, _, name = path.rpartition(".")
    return module.get_submodule(parent), name


def _set_member(owner: nn.Module, name: str, member: Any) -> None:
    if isinstance(member, Tensor) and not isinstance(member, nn.Parameter):
        owner.register_buffer(name, member)
    else:
        setattr(owner, name, member)


def _reserve_hook_ids(module: nn.Module) -> None:
    """Hooks are numbered anew in each process, so a later one could replace one that was loaded."""
    for name, hooks in vars(module).items():
        if name.startswith("_") and name.endswith("_hooks") and isinstance(hooks, dict):
            taken = [number + 1 for number in hooks if isinstance(number, int)]
            RemovableHandle.next_id = max([RemovableHandle.next_id, *taken])


def _set_state(value: Any, state: Any) -> None:
    if hasattr(value, "__setstate__"):
        value.__setstate__(state)
        return
    for attributes in state if isinstance(state, tuple) else [state]:  # a dict, then any slots
        for name, item in (attributes or {}).items():
            object.__setattr__(value, name, item)
