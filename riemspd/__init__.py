"""Geometry and deep learning on symmetric positive definite matrices."""

import importlib
from typing import Any

from geoopt import ManifoldParameter

from riemspd import linalg, manifolds
from riemspd.checks import deferred_checks
from riemspd.manifolds import (
    SPD,
    Correlation,
    EmbeddedMetric,
    FlatMetric,
    Grassmann,
    Manifold,
    Metric,
    Stiefel,
)

__version__ = "0.3.0"
__all__ = [
    "SPD",
    "Correlation",
    "EmbeddedMetric",
    "FlatMetric",
    "Grassmann",
    "Manifold",
    "ManifoldParameter",
    "Metric",
    "Stiefel",
    "deferred_checks",
    "linalg",
    "load",
    "manifolds",
    "save",
]

_ON_DEMAND = ("optim", "signal", "nn", "models", "estimators", "datasets", "plot", "testing")


def __getattr__(name: str) -> Any:
    """Import a subpackage on first use, so that one whose extra is missing harms no other."""
    if name in _ON_DEMAND:
        return importlib.import_module(f"riemspd.{name}")
    if name in ("load", "save"):
        return getattr(importlib.import_module("riemspd.storage"), name)
    raise AttributeError(f"module 'riemspd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, "optim", "signal", "nn", "models", "datasets"])
