"""Symmetric and Hermitian matrices as vectors."""

import functools
import math
import weakref

import torch
from torch import Tensor

from riemspd import _torch, checks
from riemspd.linalg.tensors import TensorLike, as_tensor

# The n² coordinates of a Hermitian matrix can be as many as the triangle of a larger real one has:
# 6×6 and 8×8, 35×35 and 49×49, 204×204 and 288×288, 1189×1189 and 1681×1681.
_AMBIGUOUS_LENGTHS = (6**2, 35**2, 204**2, 1189**2)
# The storages that hold such coordinates, with their length. A tensor's slices share its storage.
_hermitian_storages: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()
_HERMITIAN_REMEDY = "give from_vector a complex base or like=, and ExpEig hermitian=True"


def _is_ambiguous(v: Tensor) -> bool:
    """Whether v has one of those lengths, and a storage of its own."""
    if torch.compiler.is_compiling() or v.shape[-1] not in _AMBIGUOUS_LENGTHS:
        return False
    return not (_torch.traced(v) or _torch.in_func_transform())


def note_if_hermitian(v: Tensor, *matrices: TensorLike | None) -> Tensor:
    """Return v, the coordinates of ``matrices``, noting if they could be mistaken for real ones."""
    if _is_ambiguous(v) and any(x is not None and as_tensor(x).is_complex() for x in matrices):
        _hermitian_storages[v.untyped_storage()] = v.shape[-1]
    return v


def refuse_hermitian(v: Tensor) -> None:
    """Raise if v, which is about to be read as real triangles, was noted to be Hermitian."""
    if _is_ambiguous(v) and _hermitian_storages.get(v.untyped_storage()) == v.shape[-1]:
        n = math.isqrt(v.shape[-1])
        raise ValueError(
            f"v holds the coordinates of {n}×{n} Hermitian matrices, not the triangles of real "
            f"ones. To get those matrices, {_HERMITIAN_REMEDY}."
        )


def triangle_size(length: int) -> int:
    """The n whose triangle has ``length`` entries."""
    n = int((2 * length) ** 0.5)
    if n * (n + 1) != 2 * length:
        raise ValueError(
            f"A vector of {length} entries is not the triangle of a matrix: expected n(n+1)/2 "
            f"entries, such as {n * (n + 1) // 2}. For the n² of a Hermitian matrix, "
            f"{_HERMITIAN_REMEDY}."
        )
    return n


def _new_layout(n: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    steps = torch.arange(n, device=device)
    rows, columns = torch.triu_indices(n, n, device=device).unbind()
    top, side = steps[:, None].minimum(steps), steps[:, None].maximum(steps)
    positions = top * (2 * n - 1 - top) // 2 + side
    return rows * n + columns, positions.flatten(), ((rows != columns).to(dtype) + 1).sqrt()


_cached_layout = functools.lru_cache(maxsize=32)(torch.inference_mode(False)(_new_layout))


def _layout(n: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Flat index of each upper entry, position in the triangle of each entry, and weights."""
    fleeting = _torch.traced(like) or _torch.in_func_transform()  # tensors made there die with it
    fleeting = fleeting or (like.is_cuda and checks.capturing())  # a graph may outlive the cache
    return (_new_layout if fleeting else _cached_layout)(n, like.device, like.real.dtype)


def _pick(v: Tensor, index: Tensor) -> Tensor:
    return v.gather(-1, index.expand(*v.shape[:-1], -1))


def vech(x: TensorLike, preserve_norm: bool = True) -> Tensor:
    """The upper triangle row by row: ``(..., n, n)`` to ``(..., n(n+1)/2)``, complex if x is.

    With ``preserve_norm``, off-diagonal entries are multiplied by √2.

    >>> vech(torch.tensor([[1.0, 2.0], [2.0, 3.0]]))
    tensor([1.0000, 2.8284, 3.0000])
    """
    x = as_tensor(x)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"x must hold square matrices, but has shape {tuple(x.shape)}.")
    index, _, weights = _layout(x.shape[-1], x)
    v = _pick(x.flatten(-2), index)
    return v * weights if preserve_norm else v


def unvech(v: TensorLike, preserve_norm: bool = True) -> Tensor:
    """The inverse of :func:`vech`: ``(..., n(n+1)/2)`` to symmetric or Hermitian ``(..., n, n)``.

    >>> unvech(torch.tensor([1.0, 2.0, 3.0]), preserve_norm=False).tolist()
    [[1.0, 2.0], [2.0, 3.0]]
    """
    v = as_tensor(v)
    refuse_hermitian(v)
    n = triangle_size(v.shape[-1])
    _, positions, weights = _layout(n, v)
    x = _pick(v / weights if preserve_norm else v, positions).unflatten(-1, (n, n))
    return x.triu() + x.conj().tril(-1) if x.is_complex() else x


def coordinates(x: Tensor) -> Tensor:
    """Real orthonormal coordinates: ``vech`` of the real part, then any imaginary parts.

    A Hermitian matrix has n² of them.
    """
    if not x.is_complex():
        return vech(x)
    above = vech(x.imag[..., :-1, 1:], preserve_norm=False)
    return note_if_hermitian(torch.cat([vech(x.real), math.sqrt(2) * above], -1), x)


def from_coordinates(v: Tensor, hermitian: bool) -> Tensor:
    """The inverse of :func:`coordinates`. The length of v does not tell if it is ``hermitian``."""
    if not hermitian:
        return unvech(v)
    n = round(v.shape[-1] ** 0.5)
    if n * n != v.shape[-1]:
        raise ValueError(f"A Hermitian matrix has n² coordinates, but there are {v.shape[-1]}.")
    real, imaginary = v.split([n * (n + 1) // 2, n * (n - 1) // 2], -1)
    above = unvech(imaginary / math.sqrt(2), preserve_norm=False).triu()
    above = torch.nn.functional.pad(above, (1, 0, 0, 1))
    return torch.complex(unvech(real), above - above.mT)
