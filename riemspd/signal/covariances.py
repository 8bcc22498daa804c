"""Empirical covariances of real and complex signals."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from riemspd import checks, linalg
from riemspd.backends import primitives
from riemspd.signal.series import as_signals, center, check_finite, in_chunks, takes_unequal_lengths

_FAR = 4  # spreads from zero: so large a mean would cancel a digit of the gradient


@dataclass
class _Scatter(linalg.Operation):
    """XXᵀ of the centred signals, below a row of the channels' means if ``with_means``."""

    with_means: bool

    def forward(self, keep: bool, *inputs: Tensor) -> tuple[Tensor, tuple]:
        means, total = primitives.scatter(inputs[0])
        kept = (means, linalg.diagonal(total).clone()) if keep else ()
        return _below(means, total) if self.with_means else total, kept

    def pullback(self, grad: Tensor, needs: Sequence[bool], *saved: Tensor) -> linalg.Gradients:
        near, rest, energies = saved
        if checks.maybe(rest[..., 0].square() * (near.shape[-1] / _FAR**2) > energies):
            near, rest = center(near), torch.zeros_like(rest)
        to_total = grad[..., 1:, :] if self.with_means else grad
        twice = to_total + to_total.mT
        shift = (twice * rest).sum(-2, keepdim=True).neg_()
        if self.with_means:
            shift.add_(grad[..., :1, :], alpha=1 / near.shape[-1])
        if near.stride(-2) == 1:  # in the layout of the signals, as a convolution wants it
            return (linalg.matmul(near.mT, twice).add_(shift).mT,)
        return (linalg.matmul(twice, near).add_(shift.mT),)

    def reference(self, *inputs: Tensor) -> Tensor:
        total = linalg.gram(center(inputs[0]))
        return _below(inputs[0].mean(-1, keepdim=True), total) if self.with_means else total


def _below(means: Tensor, total: Tensor) -> Tensor:
    return torch.cat([means.mT, total], -2)


def scatter(x: Tensor, with_means: bool = False) -> Tensor:
    """XXᵀ of the centred signals, exactly symmetric; ``with_means`` puts the means above it."""
    return _Scatter(with_means)(x)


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
