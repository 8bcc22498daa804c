"""Ridge regressions on one view's features, with any cells of trials held out."""

import torch
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.auto.folds import Folds, Held

#: Over the features' total variance. None is chosen: each is offered to the stack.
PENALTIES = (0.03, 1.0, 30.0)

_MAX_RANK = 2304  # with more trials and more features than this, only the leading subspace is used
_CONSTANT = 1e-12  # features have no unit, so a smaller variance is rounding


class Ridge:
    """Solves for the features or for the trials, whichever are fewer.

    Args:
        features: ``(trials, d)``.
        basis: see :meth:`View.basis`.
        targets: ``(trials, outputs)``.
        weights: the trials', with a mean of 1.
        folds: the trials' cells.
    """

    def __init__(
        self, features: Tensor, basis: Tensor | None, targets: Tensor, weights: Tensor, folds: Folds
    ) -> None:
        self.mean = weights @ features / len(weights)
        x = features - self.mean
        if basis is None and min(x.shape) > _MAX_RANK:
            some = torch.linspace(0, len(x) - 1, _MAX_RANK).long()
            basis = torch.linalg.qr(x.T @ (x @ x[some].T)).Q
        self.x, self.basis = x if basis is None else x @ basis, basis
        self.targets, self.weights, self.folds = targets, weights, folds
        variance = float(weights @ self.x.norm(dim=1).square()) / len(x)
        self.variance = variance if variance > _CONSTANT else 1 / _CONSTANT
        self.dual = self.x.shape[1] > 0.7 * len(x)
        if self.dual:
            self.kernel = self.x @ self.x.T
        else:
            cells = (folds.cells == cell for cell in range(int(folds.cells.max()) + 1))
            parts = (self.x[rows].mul_(weights[rows].sqrt()[:, None]) for rows in cells)
            self.scatters = [part.T @ part for part in parts]

    def outputs(self, held: Held) -> Tensor:
        """``(held trials, penalties, outputs)``, as fitted on the others, about the mean of all."""
        mask = self.folds.mask(held)
        rows = self.kernel[mask][:, ~mask] if self.dual else self.x[mask]
        return torch.einsum("td,pdk->tpk", rows, self._solve(held))

    def coefficients(self) -> Tensor:
        """``(penalties, d, outputs)``, as fitted on all trials, for features minus ``mean``."""
        solution = self._solve(frozenset())
        solution = self.x.T @ solution if self.dual else solution
        return solution if self.basis is None else self.basis @ solution

    def _solve(self, held: Held) -> Tensor:
        used = ~self.folds.mask(held)
        weights = self.weights * used.to(self.weights)
        total = weights.sum()
        shares = weights / total.clamp(min=_CONSTANT)
        targets = self.targets - shares @ self.targets
        if self.dual:
            kernel, roots = self.kernel[used][:, used], weights[used].sqrt()[:, None]
            means = kernel @ shares[used]
            system = (kernel - means - means[:, None] + means @ shares[used]) * roots * roots.T
            right = roots * targets[used]
        else:
            mean = shares @ self.x
            kept = (scatter for cell, scatter in enumerate(self.scatters) if cell not in held)
            system = sum(kept, -total * mean.outer(mean))
            right = self.x.T @ (weights[:, None] * targets)
        # In proportion to the trials used, so that every fit shrinks its outputs alike.
        unit = self.variance * max(float(total), 1) / len(weights)
        solutions = []
        for penalty in PENALTIES:
            shifted = system.clone()
            linalg.diagonal(shifted).add_(penalty * unit)
            solutions.append(torch.cholesky_solve(right, torch.linalg.cholesky(shifted)))
        return torch.stack(solutions) * (roots if self.dual else 1)
