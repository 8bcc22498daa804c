"""Reading a file in format 1, with the private classes of release 0.2.0 as plain data."""

import functools
import inspect
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from riemspd import signal
from riemspd.nn.arguments import from_record
from riemspd.storage.format_1.fitted import convert_estimator, convert_layer
from riemspd.storage.names import is_ours, is_private, part
from riemspd.storage.reading import Node, Reader, follows_torch, is_estimator

#: Classes that need no conversion, and their names in ``PARTS``.
_RENAMED = {
    "riemspd.estimators.scoring:_Scorer": "scorer",
    "riemspd.manifolds.correlation.ecm:ECM": "Euclidean-Cholesky metric",
    "riemspd.manifolds.correlation.lsm:LSM": "log-scaled metric",
    "riemspd.manifolds.correlation.olm:OLM": "off-log metric",
    "riemspd.models.spdnet_ae:_ScaledCov": "scaled covariance",
    "riemspd.nn.norms.running:Momentum": "momentum",
}

#: Classes whose fields make up one of today's ``PARTS``.
_SUCCESSORS = {
    "ChannelPowers": "channel powers view",
    "Evoked": "evoked response view",
    "Gaussian": "kernel view",
    "Lens": "recipe",
    "Lines": "spectral lines view",
    "Link": "link",
    "Moments": "moments",
    "Passband": "passband",
    "Prototypes": "evoked covariance view",
    "Readout": "readout",
    "Report": "report",
    "Sources": "sources view",
    "Tangent": "tangent view",
    "ViewScore": "view score",
    "Waveform": "waveform view",
}

#: The fields of the named tuples, in their order. Other classes' fields are named in the file.
_FIELDS = {
    "Centering": "domains overall",
    "Centres": "measured whiteners prior",
    "Layout": "shape ch_names sfreq tmin live",
    "Lens": "span steady taper spatial n_delays",
    "Link": "matrix offset",
    "Moments": "mean variance count",
    "Passband": "n_samples start stop spatial leaks",
    "Readout": "view coefficients offset",
    "Report": "metric score error chance by_groups views",
    "ViewScore": "share correlation",
    "Whitening": "domains prior",
    "_Center": "mean weight seen",
    "_Domain": "mean weight seen whitener",
}


class Format1Reader(Reader):
    """Plain values, arrays and other libraries' objects are written as in format 2."""

    def _read_constructed(self, node: Node) -> Any:
        return self._read_object(_constructor(node) | {"state": dict(node["learned"])})

    def _read_module(self, node: Node) -> nn.Module:
        changes = {"members": dict(node["layers"]), "attributes": dict(node.get("notes", []))}
        state = {"state": dict(node["state"]), "removed": []}
        return super()._read_module(_constructor(node) | changes | state)

    def _read_named(self, node: Node) -> Any:
        thing = super()._read_named(node)
        # That was its default.
        return functools.partial(thing, shrinkage="lwf") if thing is signal.correlation else thing

    def _state_dict(self, nodes: Mapping[str, Node]) -> dict[str, Any]:
        """Without the records of arguments that would no longer match, as ``correlation``'s."""
        return {
            key: value
            for key, value in super()._state_dict(nodes).items()
            if not (key.endswith("_extra_state") and "correlation" in str(from_record(value)))
        }

    def _read_reduced(self, node: Node) -> Any:
        name = _RENAMED.get(node["name"], node["name"])
        if is_private(name):
            return self._plain(node)
        ours = node["name"].startswith(("riemspd.", "riemspd:"))
        if not ours or follows_torch(self.names.find(name)):
            return super()._read_reduced(node | {"name": name})
        # Through the constructor, so that arguments which are newer than the file get defaults.
        state = dict(node["state"]["items"]) if node["state"] else {}
        parameters = list(inspect.signature(self.names.find(name)).parameters)
        arguments = dict(zip(parameters, node["arguments"], strict=False))
        arguments |= {key: state.pop(key) for key in parameters if key in state}
        recipe = _constructor(node | {"name": name, "arguments": arguments})
        return self._read_object(recipe | {"state": state})

    def _plain(self, node: Node) -> Any:
        """An object of a private class as its successor, or else as its bare fields."""
        kind = node["name"].partition(":")[2]
        values = zip(_FIELDS.get(kind, "").split(), self.value(node["arguments"]), strict=False)
        fields = dict(values) | (self.value(node["state"]) or {})
        if kind == "Moments":  # the estimators of matrices held arrays
            fields |= {name: torch.as_tensor(fields[name]) for name in ("mean", "variance")}
        elif kind == "Layout":  # the earliest files lack its last fields
            fields = {"tmin": None, "live": ()} | fields
        elif kind == "Sources":
            fields["n_delays"] = 3
        elif kind in ("Tangent", "ChannelPowers"):
            fields = {"recipes": fields["lenses"]}
        if kind in _SUCCESSORS:
            return part(_SUCCESSORS[kind], **fields)
        return SimpleNamespace(**fields)

    def _finish(self, value: Any) -> Any:
        if isinstance(value, nn.Module):
            convert_layer(value)
        elif is_estimator(value):
            _add_new_arguments(value)
            convert_estimator(vars(value))
        return super()._finish(value)


def _add_new_arguments(estimator: Any) -> None:
    """A user's subclass is not built by its constructor, so it lacks arguments added since."""
    base = next(filter(is_ours, type(estimator).__mro__))
    for name, parameter in inspect.signature(base).parameters.items():
        if parameter.default is not parameter.empty and not hasattr(estimator, name):
            setattr(estimator, name, parameter.default)


def _constructor(node: Node) -> Node:
    return node | {"type": node["name"], "schema": 1, "arguments": dict(node["arguments"])}
