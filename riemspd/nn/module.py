"""The base of every layer and model."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import geoopt
import numpy as np
import torch
from geoopt import ManifoldParameter
from torch import Tensor, nn

from riemspd import _torch
from riemspd.nn.arguments import binding, describe, from_record, to_record

_RECORD = "_extra_state"  # torch's key for what get_extra_state returns


class ManifoldModule(nn.Module):
    """A module whose ``ManifoldParameter`` weights stay on their manifolds.

    ``torch.nn.Module`` turns them into plain parameters in ``load_state_dict(assign=True)``,
    ``.to("meta")`` and ``to_empty``, after which an optimiser ignores their constraint. This class
    keeps them, and a failed ``load_state_dict`` changes nothing.

    riemspd's own subclasses also remember their :attr:`arguments`. These make their ``repr``, and
    go into the state dict, which then refuses to load into a module that computes something else.

    >>> from riemspd.manifolds import SPD
    >>> module = ManifoldModule()
    >>> module.point = ManifoldParameter(torch.eye(2), manifold=SPD())
    >>> type(module.to("meta").point).__name__
    'ManifoldParameter'
    """

    _given: dict[str, Any] = {}
    _defaults: dict[str, str] = {}
    _attributes: frozenset[str] = frozenset()  # the arguments that are kept under their own names
    _record: Tensor | None = None  # with the module's dtype and device, even if it has no weight
    _record_holds: tuple[int, dict[str, str]] | None = None  # its version and its text

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A user's arguments may be anything, such as a data set, and are not ours to keep.
        if "__init__" in vars(cls) and cls.__module__.startswith("riemspd."):
            cls.__init__ = _remembering(cls.__init__)  # type: ignore[method-assign]
            if cls.get_extra_state is nn.Module.get_extra_state:
                cls.get_extra_state = ManifoldModule._recorded  # type: ignore[assignment, method-assign]

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments but ``device`` and ``dtype``, with later changes to them."""
        return self._given | {name: getattr(self, name) for name in self._attributes}

    @property
    def recorded_dtype(self) -> torch.dtype:
        """The ``dtype`` that the module was built with, or has since been cast to."""
        return torch.get_default_dtype() if self._record is None else self._record.dtype

    def extra_repr(self) -> str:
        parts = [
            f"{name}={describe(value)}"
            for name, value in self._options().items()
            if describe(value) != self._defaults.get(name)
        ]
        if self._record is not None and self.recorded_dtype != torch.float32:
            parts.append(f"dtype={self.recorded_dtype}")
        return ", ".join(parts)

    def _options(self) -> dict[str, Any]:
        """The arguments that are not layers, which speak for themselves."""
        layers = [layer for layer in self.children() if not isinstance(layer, geoopt.Manifold)]
        return {
            name: value
            for name, value in self.arguments.items()
            if not any(value is layer for layer in layers)
        }

    def _binding(self) -> dict[str, str]:
        return binding({k: v for k, v in self._options().items() if k not in self._buffers})

    def _recorded(self) -> Tensor:
        """The record for the state dict: one tensor for as long as it is right, like a buffer."""
        old, descriptions = self._record, self._binding()
        if old is not None and self._record_holds == (_torch.version(old), descriptions):
            return old
        record = to_record(descriptions) if old is None else to_record(descriptions).to(old)
        if not (_torch.traced(record) or record.is_inference()):
            self._record, self._record_holds = record, (_torch.version(record), descriptions)
        return record

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__dict__.get("_parameters", {}).get(name)
        if isinstance(old, ManifoldParameter) and hasattr(value, "device_mesh"):
            raise TypeError(
                f"{type(self).__name__}.{name} lies on a manifold, so it cannot be sharded: its "
                "rows would be stepped apart, and leave it. Use DistributedDataParallel."
            )
        with self._keeping_manifolds() if old is not None else contextlib.nullcontext():
            super().__setattr__(name, value)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """As in ``torch.nn.Module``, but after a failure every tensor is as it was."""
        with unchanged_on_error(self):
            return super().load_state_dict(state_dict, strict=strict, assign=assign)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *lists: Any
    ) -> None:
        ours = type(self).get_extra_state is ManifoldModule._recorded
        record = state.pop(prefix + _RECORD, None) if ours else None
        if record is not None and not getattr(record, "is_meta", False):
            lists[-1].extend(self._objections(record, prefix + _RECORD))
        with self._keeping_manifolds():
            super()._load_from_state_dict(state, prefix, metadata, *lists)
        if metadata.get("assign_to_params_buffers") and isinstance(record, Tensor):
            self._place_record(record.device, record.dtype)

    def _objections(self, record: Any, key: str) -> list[str]:
        remedy = f"or to load the weights regardless, drop the keys that end in {_RECORD!r}."
        if getattr(record, "ndim", 1) != 1:
            return [f"size mismatch for {key}: expected a vector, got {tuple(record.shape)}."]
        if (stored := from_record(record)) is None:
            return [
                f"{key!r}, the record of the arguments, is unreadable, as after averaging states "
                f"of different models. Check where the state came from, {remedy}"
            ]
        return [
            f"The state of {type(self).__name__} was saved with {name}={stored[name]}, but this "
            f"one has {name}={value}. Build it with the stored value, {remedy}"
            for name, value in self._binding().items()
            if stored.get(name, value) != value
        ]

    def _place_record(self, device: Any, dtype: torch.dtype | None) -> None:
        like, old = torch.empty(0, device=device, dtype=dtype), self._record
        if old is None or (old.device, old.dtype) != (like.device, like.dtype):
            self._record, self._record_holds = like, None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if self._record is not None:
            moved = fn(self._record.new_empty(0))
            self._place_record(moved.device, moved.dtype)
        with self._keeping_manifolds():
            return super()._apply(fn, recurse)

    @contextlib.contextmanager
    def _keeping_manifolds(self) -> Iterator[None]:
        manifolds = {
            name: weight.manifold
            for name, weight in self._parameters.items()
            if isinstance(weight, ManifoldParameter)
        }
        try:
            yield
        finally:
            for name, manifold in manifolds.items():
                # In place, since torch may have swapped the contents of an object that an
                # optimiser still holds.
                weight: Any = self._parameters.get(name)
                if weight is not None and not hasattr(weight, "manifold"):
                    weight.manifold = manifold
                if type(weight) is nn.Parameter:
                    weight.__class__ = ManifoldParameter


def _remembering(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap a constructor. A subclass's returns last, so its arguments are those that stay."""
    signature = inspect.signature(init)
    defaults = {k: p.default for k, p in signature.parameters.items() if p.default is not p.empty}

    @functools.wraps(init)
    def wrapper(self: ManifoldModule, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        call = signature.bind(self, *args, **kwargs)
        call.apply_defaults()
        given = dict(list(call.arguments.items())[1:])
        device, dtype = given.pop("device", None), given.pop("dtype", None)
        self._given = {
            name: copy.copy(value) if isinstance(value, (list, np.ndarray)) else value
            for name, value in given.items()
        }
        self._defaults = {name: describe(value) for name, value in defaults.items()}
        self._attributes = frozenset(k for k, v in given.items() if vars(self).get(k, self) is v)
        for module in self.modules():
            if isinstance(module, ManifoldModule) and (module is self or device or dtype):
                module._place_record(device, dtype)

    return wrapper


@contextlib.contextmanager
def unchanged_on_error(root: nn.Module) -> Iterator[None]:
    """If the block raises, give ``root`` back the same tensors with their old values."""
    saved = [
        (table, name, tensor, tensor.detach().clone())
        for module in root.modules()
        for table in (module._parameters, module._buffers)
        for name, tensor in table.items()
        if tensor is not None
    ]
    try:
        yield
    except BaseException:
        for table, name, tensor, value in saved:
            table[name] = tensor  # type: ignore[assignment]
            tensor.detach().copy_(value)
        raise
