"""The names of classes and functions in a file, and which of them may be loaded."""

import collections
import functools
import importlib
import inspect
import pathlib
import re
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from riemspd.storage.schemas import PARTS

#: Plain data. No other class is called with arguments from a file, unless it is riemspd's.
CONTAINERS = (
    collections.Counter,
    collections.OrderedDict,
    collections.defaultdict,
    collections.deque,
    complex,
    frozenset,
    functools.partial,
    pathlib.PosixPath,
    pathlib.WindowsPath,
    range,
    set,
    slice,
    torch.Size,
    torch.device,
)
_BUILTINS = (bool, dict, float, int, list, object, print, str, tuple)
_LOSSES = ("sklearn._loss.", "sklearn.linear_model._sgd_fast")  # compiled, but hold only numbers

# Where the classes and the functions that a file may name are defined.
_CLASSES = (
    "riemspd.",
    "geoopt.manifolds.",
    "sklearn.",
    "skorch.callbacks.",
    "skorch.dataset.",
    "skorch.history.",
    "torch.nn.modules.",
    "torch.optim.",
)
_FUNCTIONS = (
    "riemspd.linalg.",
    "riemspd.signal.",
    "sklearn.feature_selection.",
    "sklearn.metrics.",
    "torch.nn.functional.",
    "torch.nn.init.",
)
# The default arguments of skorch's callbacks. Their module also has functions that open files.
_SKORCH = ("freeze_parameter", "noop", "to_numpy", "unfreeze_parameter")

_PUBLIC = re.compile(r"riemspd(\.[a-z]+|\.estimators\.views)?:[A-Za-z]\w*")
_PART_NAMES = {path: name for name, path in PARTS.items()}


class UntrustedError(ValueError):
    """A file names a class or function that was not allowed."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"The file needs {name}, which riemspd does not load by itself. If you trust it, "
            f"import it and pass trusted=[{name.partition(':')[2]}]."
        )


def is_ours(kind: Any) -> bool:
    """Whether riemspd defines this class or function."""
    return kind.__module__.startswith("riemspd.")


def is_private(name: str) -> bool:
    """Whether this is the name of something in riemspd that a later release may move."""
    return name.startswith("riemspd.") and not _PUBLIC.fullmatch(name)


def name_of(thing: Any) -> str | None:
    """``module:name``, or its name in ``PARTS``. None if it has no name, as a lambda has not."""
    if isinstance(thing, np.ufunc):
        public = vars(np).get(thing.__name__) is thing
        return f"numpy:{thing.__name__}" if public else None
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "<")
    if module is None or "<" in name or inspect.ismethod(thing):
        return None
    if f"{module}:{name}" in _PART_NAMES:
        return _PART_NAMES[f"{module}:{name}"]
    if module.startswith(("riemspd.", "sklearn.")):
        # The shortest path by which it is exported, since files move between releases.
        parts = module.split(".")
        homes = (".".join(parts[:end]) for end in range(1, len(parts)))
        module = next((h for h in homes if vars(sys.modules[h]).get(name) is thing), module)
    return f"{module}:{name}"


def part(name: str, /, **fields: Any) -> Any:
    """An object of the class that has this name in ``PARTS``."""
    return Names(()).find(name)(**fields)


class Names:
    """Finds what a file names, among riemspd's own choice and what the user trusts."""

    def __init__(self, trusted: Iterable[Any]) -> None:
        things = [trusted] if callable(trusted) else list(trusted)
        if not all(map(name_of, things)):
            raise TypeError(f"trusted must hold the classes and functions themselves: {things}.")
        self.trusted = things
        self.known = {name_of(thing): thing for thing in (*CONTAINERS, *_BUILTINS, *things)}

    def find(self, name: str) -> Any:
        """The class or function of this name."""
        if name in self.known:
            return self.known[name]
        module, _, attribute = PARTS.get(name, name).partition(":")
        # A script's classes are in __main__ when it runs, and in its module when it is imported.
        for thing in self.trusted:
            if getattr(thing, "__qualname__", None) == attribute and "__main__" in (
                module,
                thing.__module__,
            ):
                return thing
        if module == "skorch.utils" and attribute in _SKORCH:
            return getattr(importlib.import_module(module), attribute)
        if module == "numpy" or f"{module}.".startswith(_CLASSES + _FUNCTIONS):
            thing = getattr(importlib.import_module(module), attribute, None)
            if thing is not None and _harmless(thing):
                return thing
        raise UntrustedError(name)

    def constructor(self, name: str) -> Any:
        """As :meth:`find`, for something that will be called."""
        thing = self.find(name)
        if thing not in (*CONTAINERS, *self.trusted) and not thing.__module__.startswith(_LOSSES):
            raise UntrustedError(name)
        return thing


def _harmless(thing: Any) -> bool:
    """Judged by where it is defined, since a module also holds whatever it imports."""
    home = f"{getattr(thing, '__module__', '')}."
    if isinstance(thing, type):
        return home.startswith(_CLASSES) or issubclass(thing, np.number)
    return isinstance(thing, np.ufunc) or (callable(thing) and home.startswith(_FUNCTIONS))
