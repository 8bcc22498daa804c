"""How an object differs from a new one that is built from the same arguments.

A file holds the arguments and these differences, and nothing else of what the constructor makes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from riemspd.nn.arguments import describe

_MEMBERS = ("_modules", "_parameters", "_buffers")
_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))  # the hooks are among them


def changed_attributes(value: Any, fresh: Any) -> Iterator[tuple[str, Any]]:
    """The attributes that ``fresh`` lacks or has with another value.

    Those that a class lists as ``tuned_constants`` always count, since a later release may differ.
    """
    for name in getattr(value, "tuned_constants", ()):
        yield name, getattr(value, name)
    for name, item in vars(value).items():
        if isinstance(value, nn.Module) and _is_excluded(fresh, name):
            continue
        if name not in vars(fresh) or not _same(item, vars(fresh)[name]):
            yield name, item


def _is_excluded(module: nn.Module, name: str) -> bool:
    """Whether the attribute is stored in another way, or is the class's own bookkeeping."""
    if name in _TORCH_ATTRIBUTES:
        return name in (*_MEMBERS, "training")
    return name.startswith("_") and hasattr(module, name)


def _same(one: Any, other: Any) -> bool:
    return one is other or describe(one) == describe(other)


@dataclass
class ModuleChanges:
    """What became of a module after it was built. Keys are paths, such as ``"bimaps.0.bias"``."""

    members: dict[str, Any] = field(default_factory=dict)  # new layers, parameters and buffers
    attributes: dict[str, Any] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    rebuilt: dict[str, nn.Module] = field(default_factory=dict)  # what the constructor makes again

    def compare(self, module: nn.Module, fresh: nn.Module, prefix: str = "") -> "ModuleChanges":
        """Add the differences of ``module`` and of all its layers."""
        self.attributes |= {prefix + k: item for k, item in changed_attributes(module, fresh)}
        now, before = _members(module), _members(fresh)
        self.removed += [prefix + name for name in before if name not in now]
        for name, member in now.items():
            other = before.get(name)
            if name in before and member is other:  # None, or a layer among the arguments
                continue
            if _outline(member) != _outline(other) or name not in before:
                self.members[prefix + name] = member
            elif isinstance(member, nn.Module):
                self.rebuilt[prefix + name] = member
                self.compare(member, before[name], f"{prefix}{name}.")
        return self


def _members(module: nn.Module) -> dict[str, Any]:
    return {name: member for table in _MEMBERS for name, member in vars(module)[table].items()}


def _outline(member: Any) -> Any:
    """Members with equal outlines differ at most in their attributes and their tensors' values."""
    if isinstance(member, nn.Module):
        return type(member), member.extra_repr(), list(member._modules)
    return member is None
