"""Ordinary parameters go to torch's fused kernel, which can skip a step on the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from riemspd import checks


def fused(
    kernel: Callable[..., None], params: list[Tensor], *others: list[Tensor], skip: Tensor | None
) -> None:
    """Call a fused kernel, which reads real numbers in the order of memory."""
    columns = [params, *others]
    if skip is None and params[0].is_cpu and not all(_suits_kernel(t) for c in columns for t in c):
        return kernel(*columns)  # torch's loop needs no copies
    usable = [[t if _suits_kernel(t) else _as_real(t).contiguous() for t in c] for c in columns]
    if skip is not None and params[0].is_mps:  # whose kernels take no notice of found_inf
        for tensor in (tensor for column in columns for tensor in column):
            checks.write(tensor, tensor)
    kernel(*usable, fused=True, found_inf=None if skip is None else skip.float())
    for column, copies in zip(columns, usable, strict=True):
        for tensor, copy in zip(column, copies, strict=True):
            if copy is not tensor and not tensor.is_contiguous():
                _as_real(tensor).copy_(copy)
    torch.autograd.graph.increment_version(params)  # the kernel does not tell autograd


def _suits_kernel(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_complex()


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
