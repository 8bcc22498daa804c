"""The converter for files in format 1, which release 0.2.0 wrote.

Those files name private classes of that release, and give most of their fields by position. Here
each is read as plain data, and an estimator's attributes are then turned into today's.
"""

import inspect
from types import SimpleNamespace
from typing import Any

from torch import nn

from riemspd.storage.names import is_private
from riemspd.storage.reading import Node, Reader, follows_torch

#: The private classes that are stored as they were, under these names.
_RENAMED = {
    "riemspd.estimators.scoring:_Scorer": "scorer",
    "riemspd.manifolds.correlation.ecm:ECM": "correlation metric, Euclidean-Cholesky",
    "riemspd.manifolds.correlation.lsm:LSM": "correlation metric, log-scaled",
    "riemspd.manifolds.correlation.olm:OLM": "correlation metric, off-log",
    "riemspd.models.spdnet_ae:_ScaledCov": "scaled covariance",
    "riemspd.nn.norms.running:Momentum": "momentum",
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
        return self._read_object(_recipe(node) | {"state": dict(node["learned"])})

    def _read_module(self, node: Node) -> nn.Module:
        changes = {"members": dict(node["layers"]), "attributes": dict(node.get("notes", []))}
        state = {"state": dict(node["state"]), "removed": []}
        return super()._read_module(_recipe(node) | changes | state)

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
        recipe = _recipe(node | {"name": name, "arguments": arguments})
        return self._read_object(recipe | {"state": state})

    def _plain(self, node: Node) -> SimpleNamespace:
        """An object of a private class: its fields, and that class's name as ``kind``."""
        kind = node["name"].partition(":")[2]
        fields = zip(_FIELDS.get(kind, "").split(), self.value(node["arguments"]), strict=True)
        return SimpleNamespace(kind=kind, **dict(fields), **self.value(node["state"]) or {})


def _recipe(node: Node) -> Node:
    return node | {"type": node["name"], "schema": 1, "arguments": dict(node["arguments"])}
