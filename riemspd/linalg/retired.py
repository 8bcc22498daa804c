"""Names that callers are leaving."""

import functools
import math
import sys
from typing import Any

import torch

from riemspd import _torch, checks
from riemspd.linalg.errors import indefinite
from riemspd.linalg.tensors import map_pair, replace_where

both, patch, peek = map_pair, replace_where, checks.unwrapped


def uncompiled(function: Any) -> Any:
    disabled: list = []

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and "torch._dynamo" not in sys.modules:
            return function(*args, **kwargs)
        if not disabled:
            disabled.append(torch.compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return checks.with_own_code(wrapper)


def anywhere(mask: Any) -> bool:
    return not mask.is_meta and bool(peek(mask).any())


def listed(integers: Any) -> list[int]:
    return [int(peek(value)) for value in integers] if _torch.transformed() else integers.tolist()


def smallest(x: Any) -> float:
    return math.inf if x.is_meta or x.numel() == 0 else peek(x).min().item()


def finite(x: Any) -> bool:
    return x.is_meta or math.isfinite(abs(peek(x).sum().item())) or not anywhere(~x.isfinite())


def not_definite(x: Any) -> Any:
    failed = indefinite(x)
    return failed if anywhere(failed) else None
