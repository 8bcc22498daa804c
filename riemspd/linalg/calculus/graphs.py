"""Our operations in the graphs of ``torch.compile`` and ``torch.export``.

Each is one node, ``riemspd::forward``, whose first argument describes it in text. When the graph
runs, so does the eager code, with its kernels, shortcuts and errors.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from riemspd import _torch, checks

Function = TypeVar("Function", bound=Callable[..., tuple])

_CLASSES: dict[str, type] = {}
_FUNCTIONS: dict[str, Callable[..., tuple]] = {}


class Describable:
    """An object that a graph can hold, if its attributes are plain values or such objects."""

    graph_name: ClassVar[str]
    has_arguments: ClassVar[bool]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        name = f"{cls.__module__}.{cls.__qualname__}"
        cls.graph_name = f"{name}#{len(_CLASSES)}" if name in _CLASSES else name
        cls.has_arguments = cls.__init__ is not object.__init__
        _CLASSES[cls.graph_name] = cls

    def graph_state(self) -> dict[str, Any]:
        """The attributes that define this object."""
        # torch 2.9 cannot trace __dict__, so it is the last resort.
        if hasattr(self, "__match_args__"):  # a dataclass
            return {name: getattr(self, name) for name in self.__match_args__}
        return self.__dict__ if self.has_arguments else {}

    @classmethod
    def from_graph_state(cls, state: dict[str, Any]) -> Any:
        """The inverse of ``graph_state``."""
        instance = object.__new__(cls)
        instance.__dict__.update(state)
        return instance


def _describe(value: Any, numbers: list[float]) -> str:
    """A Python literal. Floats go to ``numbers``, since the compiler may make them symbolic."""
    if isinstance(value, Describable):
        return f"['{value.graph_name}', {_describe(value.graph_state(), numbers)}]"
    if isinstance(value, dict):
        return "{" + "".join([f"'{k}': {_describe(v, numbers)}, " for k, v in value.items()]) + "}"
    if isinstance(value, (tuple, list)):
        return "(" + "".join([f"{_describe(item, numbers)}, " for item in value]) + ")"
    if isinstance(value, float):
        numbers.append(value)
        return "..."
    if value is None or isinstance(value, (int, str)):
        return repr(value)
    raise TypeError(f"A compiled graph cannot hold a {type(value).__name__}. Use a number.")


@functools.lru_cache(maxsize=1024)
def _rebuild(description: str, *numbers: float) -> Any:
    floats = iter(numbers[1:])

    def build(literal: Any) -> Any:
        if isinstance(literal, list):
            return _CLASSES[literal[0]].from_graph_state(build(literal[1]))  # type: ignore[attr-defined]
        if isinstance(literal, dict):
            return {key: build(item) for key, item in literal.items()}
        if isinstance(literal, tuple):
            return tuple(map(build, literal))
        return next(floats) if literal is ... else literal

    return build(ast.literal_eval(description))


def _fresh(x: Tensor) -> Tensor:
    """An operator's results may share memory with nothing, and have the strides it promised."""
    return x.detach().clone(memory_format=torch.contiguous_format)


def _forward(description: str, numbers: list[float], keep: bool, inputs: list[Tensor]) -> list:
    with _torch.dispatch_restored(autograd=False), torch.no_grad():
        value, kept = _rebuild(description, *map(float, numbers)).forward(keep, *inputs)
        return [inputs[0].new_zeros((), dtype=torch.bool), _fresh(value), *map(_fresh, kept)]


def _pullback(
    description: str, numbers: list[float], needs: list[bool], grad: Tensor, saved: list[Tensor]
) -> list[Tensor]:
    with _torch.dispatch_restored(autograd=True), torch.no_grad():
        found = _rebuild(description, *numbers).pullback(grad, needs, *saved)
        return [
            x.new_zeros(x.shape) if g is None else _fresh(g.sum_to_size(x.shape).to(x.dtype))
            for g, x, need in zip(found, saved, needs, strict=False)
            if need
        ]


def _keep(ctx: Any, inputs: tuple, output: list[Tensor]) -> None:
    ctx.operation, ctx.count = inputs[:2], len(inputs[-1])
    ctx.needs = [x.requires_grad for x in inputs[-1]]
    ctx.mark_non_differentiable(output[0], *output[2:])
    ctx.save_for_backward(*inputs[-1], *output[2:])


def _backward(ctx: Any, grads: Sequence[Tensor]) -> tuple:
    saved = list(ctx.saved_tensors)
    found = iter(torch.ops.riemspd.pullback(*ctx.operation, ctx.needs, grads[1], saved))
    return None, None, None, [next(found) if need else None for need in ctx.needs]


for _name, _arguments, _function in (
    ("forward", "bool keep, Tensor[] inputs", _forward),
    ("pullback", "bool[] needs, Tensor grad, Tensor[] saved", _pullback),
):
    _schema = f"(str operation, Scalar[] numbers, {_arguments}) -> Tensor[]"
    checks.define_operator(_name, _schema, _function)
torch.library.register_fake("riemspd::forward", _forward)
torch.library.register_fake(
    "riemspd::pullback",
    lambda description, numbers, needs, grad, saved: [
        x.new_empty(x.shape) for x, need in zip(saved, needs, strict=False) if need
    ],
)
torch.library.register_autograd("riemspd::forward", _backward, setup_context=_keep)


def in_graph(operation: Describable, keep: bool, *inputs: Tensor) -> list[Tensor]:
    """The value of ``operation.forward``, and what it kept."""
    numbers = [0.0]  # an empty list has no type, and could not be saved
    description = _describe(operation, numbers)
    never, *outputs = torch.ops.riemspd.forward(description, numbers, keep, list(inputs))
    checks.refuse(never, "")  # or a call made only for its checks would be dropped
    return outputs


@dataclass
class _Call(Describable):
    function: str
    options: dict[str, Any]

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        return inputs[0].new_empty(0), _FUNCTIONS[self.function](*inputs, **self.options)


def opaque(function: Function) -> Function:
    """Decorate a function without a derivative, which a graph should call rather than trace.

    It takes tensors by position and plain values by keyword, and returns a tuple of tensors.
    """
    name = f"{function.__module__}.{function.__qualname__}"
    _FUNCTIONS[name] = function

    @functools.wraps(function)
    def wrapper(*tensors: Tensor, **options: Any) -> tuple:
        if not torch.compiler.is_compiling():
            return function(*tensors, **options)
        return tuple(in_graph(_Call(name, options), False, *[x.detach() for x in tensors])[1:])

    return checks.with_own_code(wrapper)
