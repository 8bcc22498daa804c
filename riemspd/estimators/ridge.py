"""Ridge regressions for several penalties, with any blocks of trials held out."""

from collections.abc import Sequence

import torch
from torch import Tensor

from riemspd.estimators.folds import Folds, Held

# With more trials and more features than this, only the leading subspace is used. It bounds the
# time of a Cholesky factorisation, and is enough for the 2,080 tangent features of 64 channels.
_MAX_RANK = 2304
# Above this many features a trial, the dual form is faster: a fit keeps 60 to 80% of the trials.
_DUAL_FROM = 0.7
_NEGLIGIBLE = 1e-12  # features and weights have no unit, so anything smaller is rounding
_ROUNDING = 4  # the error of the products is below this many eps times their trace


class Ridge:
    """Minimises Σᵢ wᵢ‖yᵢ − b − Bᵀxᵢ‖² + λ‖B‖² for penalties λ in units of the total variance.

    The products of the features are computed once and shared by all fits: between features (the
    primal form) or between trials (the dual form), whichever are fewer.

    Args:
        features: ``(trials, d)``, without a unit.
        targets: ``(trials, outputs)``.
        weights: each trial's, with a mean of 1.
        folds: the blocks of trials that can be held out.
        basis: a matrix ``(d, k)``, to regress on ``features @ basis`` instead.

    Attributes:
        mean: the weighted mean of the features, ``(d,)``.
    """

    def __init__(
        self,
        features: Tensor,
        targets: Tensor,
        weights: Tensor,
        folds: Folds,
        basis: Tensor | None = None,
    ) -> None:
        self.mean = weights @ features / len(weights)
        x = features - self.mean
        if basis is None and min(x.shape) > _MAX_RANK:
            some = torch.linspace(0, len(x) - 1, _MAX_RANK).long()
            basis = torch.linalg.qr(x.T @ (x @ x[some].T)).Q
        self.x, self.basis = x if basis is None else x @ basis, basis
        self.targets, self.weights, self.folds = targets, weights, folds
        self.squares = self.x.norm(dim=1).square()
        variance = float(weights @ self.squares) / len(x)
        # Constant features get a huge penalty, so that their rounding errors are not fitted.
        self.variance = variance if variance > _NEGLIGIBLE else 1 / _NEGLIGIBLE
        self.dual = self.x.shape[1] > _DUAL_FROM * len(x)
        if self.dual:
            self.kernel = self.x @ self.x.T
        else:
            blocks = (folds.blocks == block for block in range(int(folds.blocks.max()) + 1))
            parts = (self.x[rows].mul_(weights[rows].sqrt()[:, None]) for rows in blocks)
            self.scatters = [part.T @ part for part in parts]

    def outputs(self, held: Held, penalties: Sequence[float]) -> Tensor:
        """Bᵀ(x − ``mean``) for the held trials, from fits to the others: ``(trials, λ, outputs)``.

        The intercept is left out. It is the mean target of the other trials, which is low when the
        held targets are high, and so would count against every fold.
        """
        mask = self.folds.mask(held)
        rows = self.kernel[mask][:, ~mask] if self.dual else self.x[mask]
        return torch.einsum("td,pdk->tpk", rows, self._solve(held, penalties))

    def coefficients(self, penalties: Sequence[float]) -> Tensor:
        """B as fitted on all trials, ``(λ, d, outputs)``, for the features minus ``mean``."""
        solution = self._solve(frozenset(), penalties)
        solution = self.x.T @ solution if self.dual else solution
        return solution if self.basis is None else self.basis @ solution

    def _solve(self, held: Held, penalties: Sequence[float]) -> Tensor:
        """The weights of the features, or in the dual form those of the trials that are used."""
        used = ~self.folds.mask(held)
        weights = self.weights * used.to(self.weights)
        total = weights.sum()
        shares = weights / total.clamp(min=_NEGLIGIBLE)
        targets = self.targets - shares @ self.targets
        # Both forms are centred again, on the mean of the trials that are used.
        if self.dual:
            kernel, roots = self.kernel[used][:, used], weights[used].sqrt()[:, None]
            means = kernel @ shares[used]
            system = (kernel - means - means[:, None] + means @ shares[used]) * roots * roots.T
            right = roots * targets[used]
        else:
            mean = shares @ self.x
            kept = (scatter for block, scatter in enumerate(self.scatters) if block not in held)
            system = sum(kept, -total * mean.outer(mean))
            right = self.x.T @ (weights[:, None] * targets)
        # In proportion to the trials used, so that every fit shrinks its outputs alike.
        unit = self.variance * max(float(total), 1) / len(weights)
        # A smaller penalty could leave the system indefinite when a heavy outlier is held out.
        least = _ROUNDING * torch.finfo(system.dtype).eps * float(weights @ self.squares)
        solutions = []
        for penalty in penalties:
            shifted = system.clone()
            shifted.diagonal().add_(max(penalty * unit, least))
            solutions.append(torch.cholesky_solve(right, torch.linalg.cholesky(shifted)))
        return torch.stack(solutions) * (roots if self.dual else 1)
