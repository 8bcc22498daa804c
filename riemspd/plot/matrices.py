"""Matrices of any size: their entries, their eigenvalues, and how they lie among each other."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from torch import Tensor

from riemspd import linalg
from riemspd.linalg import TensorLike
from riemspd.manifolds import MetricLike, as_manifold
from riemspd.plot.inputs import as_stack, semidefinite
from riemspd.plot.style import axes, groups, legend


def matrix(
    x: TensorLike,
    ch_names: Sequence[str] | None = None,
    *,
    limit: float | None = None,
    unit: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Draw the entries of a symmetric matrix, red above zero and blue below, with a colour bar.

    Args:
        x: ``(n, n)``.
        ch_names: the n names of its rows and columns.
        limit: the magnitude of the darkest colours; by default that of the largest entry.
        unit: the colour bar's label.
        ax: where to draw; by default a new figure.

    >>> ax = matrix([[2e-12, 1e-12], [1e-12, 3e-12]], ["C3", "C4"], unit="V²")
    >>> ax.images[0].get_clim()
    (-3e-12, 3e-12)
    """
    stack = as_stack(x)
    if len(stack) != 1:
        raise ValueError(f"x holds {len(stack)} matrices. Pass one, such as x[0] or their mean.")
    entries, n = stack[0].double().numpy(), stack.shape[-1]
    if ch_names is not None and len(ch_names) != n:
        raise ValueError(f"Expected {n} ch_names, one for each row, got {len(ch_names)}.")
    if limit is not None and not limit > 0:
        raise ValueError(f"limit must be positive, got {limit}.")
    limit = float(limit or np.abs(entries).max() or 1)

    ax = axes(ax)
    image = ax.imshow(entries, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, fraction=0.046, pad=0.04, label=unit)
    if ch_names is None:
        ax.locator_params(integer=True)
    else:
        size = min(10, 170 / n)
        ax.set_xticks(range(n), ch_names, fontsize=size, rotation=90)
        ax.set_yticks(range(n), ch_names, fontsize=size)
    return ax


def spectra(x: TensorLike, labels: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw each matrix's eigenvalues, largest first, on a logarithmic axis.

    Eigenvalues below eps times the largest are rounding error, and are drawn at that level. So a
    singular matrix shows as a cliff at its rank.

    Args:
        x: ``(n, n)`` or ``(count, n, n)``.
        labels: one for each matrix; they set the colours and the legend.
        ax: where to draw; by default a new figure.

    >>> spectra([[1.0, 0.0], [0.0, 4.0]]).collections[0].get_segments()[0].tolist()
    [[1.0, 4.0], [2.0, 1.0]]
    """
    x = as_stack(x)
    values = semidefinite(linalg.eigvalsh(x)).flip(-1).double().numpy()
    values = np.maximum(values, torch.finfo(x.dtype).eps * values[:, :1])
    lines = np.stack(np.broadcast_arrays(np.arange(1, x.shape[-1] + 1), values), -1)
    parts = groups(labels, len(x))

    ax = axes(ax)
    ax.set(yscale="log", xlabel="index", ylabel="eigenvalue")
    for label, members, (color, _, dashes) in parts:
        opacity = max(len(members) ** -0.25, 0.3)
        look = {"color": color, "linestyle": dashes, "alpha": opacity, "label": label}
        ax.add_collection(LineCollection(list(lines[members]), **look), autolim=False)
    ax.update_datalim(lines.reshape(-1, 2))  # matplotlib 3.8 misplaces a collection on a log axis
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    ax.autoscale_view()
    legend(ax)
    return ax


def embedding(
    x: TensorLike,
    labels: ArrayLike | None = None,
    *,
    metric: MetricLike = "AIRM",
    ax: Axes | None = None,
) -> Axes:
    """Draw matrices by the first two principal components of their tangent vectors at their mean.

    The labels play no part in it. Both axes are in the metric's unit of distance and state their
    share of the variance. Groups that overlap here may still differ along the other components.

    Args:
        x: positive definite matrices, ``(count, n, n)``.
        labels: one for each matrix; they set the colours and the legend.
        metric: a metric of :class:`riemspd.SPD`, or a :class:`riemspd.Correlation`.
        ax: where to draw; by default a new figure.

    >>> embedding([[[1.0]], [[2.0]], [[8.0]]], ["rest", "rest", "task"]).get_xlabel()
    'component 1 (100% of the variance)'
    """
    x, M = as_stack(x), as_manifold(metric)
    parts = groups(labels, len(x))
    points, shares = _principal_plane(M.to_vector(x, M.mean(x)).detach().double())

    ax = axes(ax)
    for label, members, (color, marker, _) in parts:
        ax.scatter(*points[members].T.numpy(), s=18, c=color, marker=marker, alpha=0.8, label=label)
    ax.set_xlabel(f"component 1 ({shares[0]:.0%} of the variance)")
    ax.set_ylabel(f"component 2 ({shares[1]:.0%})")
    ax.set_aspect("equal", adjustable="datalim")
    legend(ax)
    return ax


def _principal_plane(vectors: Tensor) -> tuple[Tensor, list[float]]:
    """Coordinates ``(count, 2)`` of centred vectors, and each one's share of the variance."""
    if len(vectors) < vectors.shape[1]:  # decompose the smaller of the two Gram matrices
        values, directions = linalg.eigh(linalg.sym(vectors @ vectors.T))
        points = directions[:, -2:] * values[-2:].clamp(min=0).sqrt()
    else:
        points = vectors @ linalg.eigh(linalg.sym(vectors.T @ vectors)).eigenvectors[:, -2:]
    points = torch.nn.functional.pad(points.flip(-1), (0, 2 - points.shape[1]))
    # Eigenvectors have no sign of their own; without one, the figure would flip with the unit.
    points = points * points.gather(0, points.abs().argmax(0, keepdim=True)).sign()
    return points, (points.square().sum(0) / vectors.square().sum()).nan_to_num().tolist()
