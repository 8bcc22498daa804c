"""Every private torch name that riemspd uses, with why there is no public way."""

from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn.modules.batchnorm import _BatchNorm

#: The base of torch's batch norms, which is the only class that ``update_bn`` looks for.
BatchNormBase = _BatchNorm

#: The compiled library, through which the OpenMP that torch itself uses is found.
LIBRARY = torch._C.__file__

#: Whether a tensor has memory of its own, which those batched by ``torch.autograd`` do not.
has_storage = torch._C._has_storage

#: Whether a ``torch.func`` transform is under way. It has no public state.
in_func_transform = torch._C._are_functorch_transforms_active

#: The norm of each tensor in a list. The public ``get_total_norm`` takes several times as long.
norms = torch._foreach_norm

_dispatch_modes = torch._C._len_torch_dispatch_stack
_AUTOGRAD = ("AutogradFunctionality", "AutogradOther", "ADInplaceOrView")
_LAZY = ("Conjugate", "Negative", "ZeroTensor")
_COARSE = ("tf32", "bf16")
_TRACERS = torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY


def autocasting() -> bool:
    """Whether autocast is on for any device. The public test takes a call for each."""
    return torch._C._is_any_autocast_enabled() or torch.is_autocast_enabled("mps")


def coarse_products() -> bool:
    """Whether float32 products may round to TF32 or bfloat16. The public getter can raise."""
    setting = torch._C._get_fp32_precision_getter
    return setting("cuda", "matmul") in _COARSE or setting("mkldnn", "matmul") in _COARSE


def dispatch_restored(autograd: bool) -> Any:
    """A block for an operator's code, in which ``.mH`` conjugates and, if asked, autograd works.

    A dispatch mode turns lazy conjugation off, and a compiled graph first runs under one.
    """
    excluded, keys = torch._C._dispatch_tls_local_exclude_set(), torch._C.DispatchKey
    for name in _LAZY + _AUTOGRAD if autograd else _LAZY:
        excluded = excluded.remove(getattr(keys, name))
    return torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded)


def transformed() -> bool:
    """Whether a ``torch.func`` transform or forward-mode differentiation is under way."""
    return in_func_transform() or torch.autograd.forward_ad._current_level >= 0


def derivative_levels() -> list[str]:
    """The derivatives that ``torch.func`` is taking, each "Jvp" or "Grad"."""
    kinds = (level.key().name for level in torch._C._functorch.get_interpreter_stack() or ())
    return [kind for kind in kinds if kind in ("Jvp", "Grad")]


def traced(x: Tensor) -> bool:
    """Whether x only stands for a tensor, as under ``torch.compile``, export or a fake mode."""
    if torch.compiler.is_compiling() or type(x) is FakeTensor:
        return True
    return _dispatch_modes() > 0 and any(torch._C._get_dispatch_mode(key) for key in _TRACERS)


def plain_eager() -> bool:
    """Whether nothing traces, transforms or watches the operations, so they may leave torch."""
    if torch.compiler.is_compiling():
        return False
    return not (_dispatch_modes() or transformed() or torch._C._get_tracing_state())


def version(x: Tensor) -> int:
    """A count of the changes made to x in place, which inference tensors do not keep."""
    return 0 if x.is_inference() else x._version


def keep_in_graphs(name: str) -> None:
    """Stop the compiler from dropping or reordering an operator of ours that returns nothing."""
    _register_effectful_op(getattr(torch.ops.riemspd, name).default, _EffectType.ORDERED)


def enclosing_ddp() -> tuple[Any, bool] | None:
    """Inside ``DistributedDataParallel``, its process group and whether it is under ``Join``."""
    wrapper = torch.nn.parallel.DistributedDataParallel._get_active_ddp_module()
    return None if wrapper is None else (wrapper.process_group, wrapper._join_config.enable)


def without_compilation(value: Any) -> Any:
    """The module inside what ``torch.compile`` returned; anything else as it is."""
    return getattr(value, "_orig_mod", value) if isinstance(value, torch.nn.Module) else value
