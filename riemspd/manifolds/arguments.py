"""Turn what users pass to a manifold into tensors that agree, and say which one is at fault."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.linalg import TensorLike


def together(
    given: dict[str, TensorLike], before_widening: Callable[[Tensor, str], object] | None = None
) -> dict[str, Tensor]:
    """Tensors of one dtype. Arrays and lists follow the tensors among them to their device."""
    tensors = {name: linalg.as_tensor(x) for name, x in given.items()}
    first, *others = tensors.values()
    if all(x.dtype is first.dtype and x.is_cpu for x in others) and first.is_cpu:
        return tensors
    like = next((x for x in tensors.values() if not x.is_cpu), first)
    for name, x in tensors.items():
        if x.is_cpu and not like.is_cpu and not isinstance(given[name], Tensor):
            tensors[name] = _beside(x, like)
    dtype = functools.reduce(torch.promote_types, [x.dtype for x in tensors.values()])
    for name, x in tensors.items():
        if before_widening is not None and torch.finfo(x.dtype).bits < torch.finfo(dtype).bits:
            before_widening(x, name)
    return {name: x.to(dtype) for name, x in tensors.items()}


def _beside(x: Tensor, like: Tensor) -> Tensor:
    """x on the device of ``like``, in single precision if that device has no other."""
    if linalg.limited(like):
        x = x.to(torch.complex64 if x.is_complex() else torch.float32)
    return x.to(like.device)


def check_agreement(given: dict[str, Tensor], stacked: int = 0) -> None:
    """Raise unless the matrices have one size, and batches that broadcast but for ``stacked``."""
    first, *others = (x.shape for x in given.values())
    if all(shape == first for shape in others):
        return
    if any(shape[-2:] != first[-2:] for shape in others):
        raise ValueError(f"The matrices must have one size, but {_shapes(given)}.")
    if not _broadcast([shape[: -2 - stacked] for shape in (first, *others)]):
        advice = "" if stacked else " For the distances between all pairs, use cdist."
        raise ValueError(f"The batch dimensions must broadcast, but {_shapes(given)}.{advice}")


def _broadcast(shapes: Sequence[Sequence[int]]) -> bool:
    for axis in range(1, max(len(shape) for shape in shapes) + 1):
        sizes = [shape[-axis] for shape in shapes if len(shape) >= axis and shape[-axis] != 1]
        if any(size != sizes[0] for size in sizes):
            return False
    return True


def _shapes(given: dict[str, Tensor]) -> str:
    return " and ".join(f"{name} has shape {tuple(x.shape)}" for name, x in given.items())


def refuse_argument(failed: Tensor, name: str, problem: str) -> None:
    """Refuse the matrices in a mask, ``(...)``, by a ``MatrixError`` that locates the first."""
    checks.refuse(
        failed,
        f"{name} {problem}",
        lambda: linalg.MatrixError(problem, linalg.first_index(failed), name),
    )


def _real(value: TensorLike, name: str) -> Tensor:
    numbers = linalg.as_tensor(value)
    if numbers.is_complex():
        raise TypeError(f"{name} must be real, but is {numbers.dtype}.")
    return numbers


def per_matrix(value: TensorLike, name: str, *matrices: Tensor) -> Tensor:
    """Real numbers, one for each of the matrices or one for all, shaped to multiply them."""
    like = matrices[0].real
    if isinstance(value, (int, float)):
        if not abs(value) <= torch.finfo(like.dtype).max:
            raise ValueError(f"{name} must be finite, but is {value}.")
        return like.new_full((1, 1), value)
    given = _real(value, name).to(like.dtype).to(like.device)
    checks.refuse(~given.isfinite(), f"{name} must be finite, but contains NaN or infinity.")
    shaped = given if given.shape[-2:] == (1, 1) else given[..., None, None]
    if not _broadcast([x.shape[:-2] for x in (shaped, *matrices)]):
        raise ValueError(
            f"{name} has shape {tuple(given.shape)}, which does not broadcast against the batch "
            f"{tuple(linalg.batch_shape(*matrices))}."
        )
    return shaped


def weighted_stack(x: Tensor, weights: TensorLike | None, dim: int) -> tuple[Tensor, Tensor]:
    """The points as ``(..., K, n, p)``, and weights ``(..., K)`` that sum to 1, along ``dim``."""
    axis, batch = dim + x.ndim if dim < 0 else dim, x.shape[:-2]
    if not 0 <= axis < len(batch):
        raise ValueError(
            f"dim must be a batch dimension of x, but dim={dim} and x has shape {tuple(x.shape)}. "
            "The last batch dimension is -3."
        )
    count, like = batch[axis], x.real
    if count == 0:
        raise ValueError(f"No matrices have no mean: x has shape {tuple(x.shape)} and dim={dim}.")
    moved = x if axis == len(batch) - 1 else linalg.rearranged(x, lambda t: t.movedim(axis, -3))
    if weights is None:
        return moved, like.new_full((1,), 1 / count).expand(count)

    w = _real(weights, "weights")
    shape = (count,) if w.ndim == 1 else (1,) * (len(batch) - w.ndim) + w.shape
    fits = len(shape) == len(batch) and shape[axis] == count and _broadcast([shape, batch])
    if not (w.shape == (count,) or (w.ndim > 1 and fits)):
        raise ValueError(
            f"weights must have shape ({count},) or broadcast against the batch {tuple(batch)}, "
            f"but has shape {tuple(w.shape)}."
        )
    w = w if w.ndim == 1 else w.reshape(shape).movedim(axis, -1)
    shares = w / w.sum(-1, keepdim=True)
    checks.refuse(
        ~(w.detach().minimum(shares.detach()) >= 0),
        "weights must be finite and not negative, and not all zero in any mean.",
    )
    return moved, shares.to(like.dtype).to(like.device)
