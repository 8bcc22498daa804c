"""Inner folds, and the folds within them that keep the estimate of the score honest."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

#: Cells that are held out together.
Held = frozenset[int]

_N_FOLDS = 5


class Folds(NamedTuple):
    """Trials fall into cells, and a fold is one cell, or several if there are only two groups."""

    cells: Tensor  # each trial's, counted from 0
    folds: list[Held]
    by_groups: bool

    @classmethod
    def make(cls, strata: NDArray, groups: list[NDArray]) -> "Folds":
        """Keep ``groups`` whole if there are several; else cut each stratum into runs of trials.

        Nothing is shuffled, because neighbouring trials may overlap or drift together.
        """
        cells = np.empty(len(strata), int)
        if len(groups) == 2:
            for side, rows in enumerate(groups):
                cells[rows] = _runs(strata[rows], 3) + 3 * side
            cells = np.unique(cells, return_inverse=True)[1]
            folds = [frozenset(cells[rows].tolist()) for rows in groups]
        else:
            cells = _dealt(strata, groups) if len(groups) > 2 else _runs(strata, _N_FOLDS)
            folds = [frozenset([cell]) for cell in np.unique(cells).tolist()]
        return cls(torch.from_numpy(cells), folds, len(groups) > 1)

    def within(self, fold: Held) -> list[Held]:
        """The folds of the trials that ``fold`` leaves."""
        others = [other for other in self.folds if other != fold]
        return others if len(others) > 1 else [frozenset([cell]) for cell in sorted(others[0])]

    def held_out(self) -> list[Held]:
        """What each fit leaves out: nothing, a fold, or a fold and one within the rest."""
        pairs = [fold | inner for fold in self.folds for inner in self.within(fold)]
        return list(dict.fromkeys([frozenset(), *self.folds, *pairs]))

    def mask(self, held: Held) -> Tensor:
        """Which trials are in these cells."""
        return torch.isin(self.cells, self.cells.new_tensor(sorted(held)))


def _runs(strata: NDArray, count: int) -> NDArray:
    """Cells of equal size, each with a run of consecutive trials from every stratum."""
    positions = np.empty(len(strata))
    for members in (strata == stratum for stratum in np.unique(strata)):
        positions[members] = (np.arange(members.sum()) + 0.5) / members.sum()
    ranks = positions.argsort(kind="stable").argsort()
    return ranks * min(count, len(strata)) // len(strata)


def _dealt(strata: NDArray, groups: list[NDArray]) -> NDArray:
    """Deal out whole groups, the largest first, each to the cell that lacks its strata most."""
    cells, totals = np.empty(len(strata), int), np.bincount(strata).clip(min=1)
    filled = np.zeros((min(_N_FOLDS, len(groups)), len(totals)))
    for turn, rows in enumerate(sorted(groups, key=len, reverse=True)):
        shares = np.bincount(strata[rows], minlength=len(totals)) / totals
        cell = turn if turn < len(filled) else (filled @ shares).argmin()
        cells[rows] = cell
        filled[cell] += shares
    return cells
