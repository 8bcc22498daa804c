"""Empirical covariances of real and complex signals."""

from collections.abc import Sequence

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.signal.series import as_signals, center, check_finite, in_chunks, takes_unequal_lengths


class _Scatter(linalg.Operation):
    """Its gradient needs no centring of its own, being a product with centred signals."""

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        centered = center(inputs[0])
        return linalg.gram(centered), (centered,) if keep else ()

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> linalg.Gradients:
        twice, centered = grad + grad.mT, saved[1]
        if centered.stride(-2) == 1:  # in the layout of the signals, as a convolution wants it
            return (linalg.matmul(centered.mT, twice).mT,)
        return (linalg.matmul(twice, centered),)

    def reference(self, *inputs: Tensor) -> Tensor:
        return linalg.gram(center(inputs[0]))


def scatter(x: Tensor) -> Tensor:
    """XXᵀ of the centred signals, exactly symmetric."""
    return _Scatter()(x)


def average(total: Tensor, count: int | Tensor) -> Tensor:
    """Turn sums of ``count`` outer products into covariances, unless they are not finite."""
    check_finite(linalg.diagonal(total))
    return total / count


@takes_unequal_lengths
@checks.checked
@linalg.full_precision
def covariance(x: linalg.TensorLike) -> Tensor:
    """(X - m)(X - m)ᵀ / T, with m each channel's mean: ``(..., C, T)`` to ``(..., C, C)``.

    Like the other estimators, it also takes a list of trials of any lengths.

    >>> covariance([[1, 3], [4, 0]]).tolist()
    [[1.0, -2.0], [-2.0, 4.0]]
    """
    x = as_signals(x, min_samples=2)
    return average(in_chunks(scatter, x), x.shape[-1])


@takes_unequal_lengths
@checks.checked
@linalg.full_precision
def sample_covariance(x: linalg.TensorLike) -> Tensor:
    """The unbiased (X - m)(X - m)ᵀ / (T - 1): ``(..., C, T)`` to ``(..., C, C)``.

    >>> sample_covariance([[1, 3], [4, 0]]).tolist()
    [[2.0, -4.0], [-4.0, 8.0]]
    """
    x = as_signals(x, min_samples=2)
    return average(in_chunks(scatter, x), x.shape[-1] - 1)


@takes_unequal_lengths
@checks.checked
@linalg.full_precision
def real_covariance(x: linalg.TensorLike) -> Tensor:
    """Re(XXᴴ) / T, uncentred, of complex or real signals: ``(..., C, T)`` to ``(..., C, C)``.

    >>> real_covariance([[1j, 1], [2j, 0]]).tolist()
    [[1.0, 1.0], [1.0, 2.0]]
    """
    x = as_signals(x, real=False)
    parts = torch.view_as_real(x.resolve_conj()).flatten(-2) if x.is_complex() else x
    return average(linalg.gram(parts), x.shape[-1])


def cross_covariance(x: linalg.TensorLike) -> Tensor:
    """:func:`real_covariance` of stacked groups: ``(..., G, C, T)`` to ``(..., GC, GC)``.

    >>> cross_covariance(torch.randn(5, 2, 3, 100)).shape
    torch.Size([5, 6, 6])
    """
    x = linalg.as_tensor(x)
    if x.ndim < 3:
        raise ValueError(
            f"Expected x shaped (..., groups, channels, samples), got {tuple(x.shape)}."
        )
    return real_covariance(x.flatten(-3, -2))
