"""One basis in which several positive definite matrices are all nearly diagonal."""

import torch
from torch import Tensor

from riemspd import linalg

_MAX_STEPS = 500
_TOLERANCE = 1e-9  # of the criterion's gain in a step, which has no unit
_FLATTEST = 1e-9  # keeps the curvature positive for two sources that no matrix tells apart


def joint_diagonalizer(matrices: Tensor) -> Tensor:
    """The W that minimises Pham's criterion, the sum of log det diag(WᴴCW) - log det(WᴴCW).

    Each step solves a 2x2 Newton system for every pair of columns at once (Ablin et al. 2019).

    Args:
        matrices: the C, ``(K, n, n)``.

    >>> mixing = torch.tensor([[1.0, 0.5], [0.3, 1.0]], dtype=torch.float64)
    >>> powers = torch.tensor([[1.0, 2.0], [3.0, 1.0], [2.0, 2.0]], dtype=torch.float64)
    >>> matrices = mixing @ powers.diag_embed() @ mixing.T
    >>> w = joint_diagonalizer(matrices)
    >>> bool((w.T @ matrices @ w)[:, 0, 1].abs().max() < 1e-6)
    True
    """
    # This start, and so the result, follows any mixing of the channels.
    mean = matrices.mean(0)
    spread = (matrices @ torch.linalg.solve(mean, matrices)).mean(0)
    w = linalg.generalized_eigh(linalg.sym(spread), mean)[1]
    identity, rotated = torch.eye(len(w), dtype=w.dtype), w.mH @ matrices @ w
    for _ in range(_MAX_STEPS):
        powers, direction = linalg.diagonal(rotated).real, _newton_direction(rotated)
        for length in (0.5**halvings for halvings in range(20)):
            step = identity - length * direction
            trial = step @ rotated @ step.mH
            logs = (powers / linalg.diagonal(trial).real).log()
            gain = float(logs.sum(-1).mean() + 2 * torch.linalg.slogdet(step)[1])
            if gain > 0:
                w, rotated = w @ step.mH, trial
                break
        if not gain > _TOLERANCE:
            break
    return w


def _newton_direction(rotated: Tensor) -> Tensor:
    powers = linalg.diagonal(rotated).real
    gradient = (rotated / powers[..., None]).mean(0)
    curvature = (powers[:, None, :] / powers[:, :, None]).mean(0)
    determinant = (curvature * curvature.T - 1).clamp(min=_FLATTEST)
    return ((curvature.T * gradient - gradient.mH) / determinant).fill_diagonal_(0)
