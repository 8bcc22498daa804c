"""Which trials to hold out: folds for cross-validation, or one validation set.

Groups of trials, such as subjects or runs, are never split between training and testing. Nothing
is shuffled, because neighbouring trials may overlap or drift together.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

#: The numbers of the blocks of trials that one fit leaves out.
Held = frozenset[int]

_N_FOLDS = 5  # the usual choice; nested cross-validation then takes 16 fits
_BLOCKS_A_GROUP = 3  # with two groups, an inner fit keeps two thirds of the training group
_QUANTILES = (1 / 3, 2 / 3)  # few strata, since each boundary separates neighbouring trials


class Folds(NamedTuple):
    """The folds of a cross-validation, which can be nested.

    The trials are divided into blocks, and a fold is usually one block. With only two groups, each
    group is a fold of several blocks, so that the remaining group can be cross-validated too.

    Attributes:
        blocks: each trial's block, counted from 0.
        folds: the blocks of each fold.
        by_groups: whether the folds are made of whole groups.
    """

    blocks: Tensor
    folds: list[Held]
    by_groups: bool

    @classmethod
    def make(cls, y: NDArray, groups: list[NDArray]) -> "Folds":
        """Stratified folds of whole groups if there are several, or else of consecutive trials.

        Args:
            y: integer classes ``(trials,)``, or continuous targets ``(trials, outputs)``.
            groups: the indices of each group's trials.

        >>> Folds.make(np.arange(10) % 2, []).blocks
        tensor([0, 0, 1, 1, 2, 2, 3, 3, 4, 4])
        """
        strata = _strata(y)
        if len(groups) == 2:
            blocks = np.empty(len(y), int)
            for side, rows in enumerate(groups):
                blocks[rows] = _divide(strata[rows], [], _BLOCKS_A_GROUP) + _BLOCKS_A_GROUP * side
            blocks = np.unique(blocks, return_inverse=True)[1]
            folds = [frozenset(blocks[rows].tolist()) for rows in groups]
        else:
            blocks = _divide(strata, groups, _N_FOLDS)
            folds = [frozenset([block]) for block in np.unique(blocks).tolist()]
        return cls(torch.from_numpy(blocks), folds, len(groups) > 1)

    def within(self, fold: Held) -> list[Held]:
        """The inner folds of the trials that remain when ``fold`` is left out."""
        others = [other for other in self.folds if other != fold]
        return others if len(others) > 1 else [frozenset([block]) for block in sorted(others[0])]

    def held_out(self) -> list[Held]:
        """What each fit leaves out: nothing, a fold, or a fold and one of its inner folds."""
        pairs = [fold | inner for fold in self.folds for inner in self.within(fold)]
        return list(dict.fromkeys([frozenset(), *self.folds, *pairs]))

    def mask(self, held: Held) -> Tensor:
        """Which trials are in these blocks."""
        return torch.isin(self.blocks, self.blocks.new_tensor(sorted(held)))


def validation_mask(y: NDArray, groups: list[NDArray], share: float) -> NDArray:
    """Which trials to hold out: about ``share``, by whole groups or else each class's first.

    ``y`` and ``groups`` are as for :meth:`Folds.make`. Every class keeps a training trial, so
    there may be fewer than asked, or none.

    >>> validation_mask(np.arange(8) // 4, [], 0.25).nonzero()
    (array([0, 4]),)
    """
    if len(groups) < 2:
        strata = _strata(y)
        held = _consecutive_trials(strata, len(y)) < min(max(round(share * len(y)), 1), len(y) - 1)
        return held & np.isin(strata, strata[~held]) if y.ndim == 1 else held
    most = len(groups)
    ratio = Fraction(min(max(share, 1 / most), 1 - 1 / most)).limit_denominator(most)
    blocks = _divide(_strata(y), groups, ratio.denominator)
    sizes, held, missing = np.bincount(blocks), np.zeros(len(y), bool), ratio.numerator
    # Groups make the blocks unequal. Those of average size come closest to the share.
    for block in abs(sizes - sizes.mean()).argsort(kind="stable"):
        more = held | (blocks == block)
        if missing and (y.ndim > 1 or np.isin(y[more], y[~more]).all()):
            held, missing = more, missing - 1
    return held


def _strata(y: NDArray) -> NDArray:
    """The classes, or the ranges of the first continuous target, that every block should share."""
    return y if y.ndim == 1 else np.digitize(y[:, 0], np.quantile(y[:, 0], _QUANTILES))


def _divide(strata: NDArray, groups: list[NDArray], count: int) -> NDArray:
    """Each trial's block, of at most ``count``."""
    if len(groups) > 1:
        return _whole_groups(strata, groups, min(count, len(groups)))
    return _consecutive_trials(strata, min(count, len(strata)))


def _consecutive_trials(strata: NDArray, count: int) -> NDArray:
    """Blocks of equal size, each with a run of consecutive trials from every stratum."""
    positions = np.empty(len(strata))
    for members in (strata == stratum for stratum in np.unique(strata)):
        positions[members] = (np.arange(members.sum()) + 0.5) / members.sum()
    ranks = positions.argsort(kind="stable").argsort()
    return ranks * count // len(strata)


def _whole_groups(strata: NDArray, groups: list[NDArray], count: int) -> NDArray:
    """Put each group, the largest first, in the block that has least of the group's strata."""
    blocks, totals = np.empty(len(strata), int), np.bincount(strata).clip(min=1)
    filled = np.zeros((count, len(totals)))
    for turn, rows in enumerate(sorted(groups, key=len, reverse=True)):
        shares = np.bincount(strata[rows], minlength=len(totals)) / totals
        block = turn if turn < count else (filled @ shares).argmin()
        blocks[rows] = block
        filled[block] += shares
    return blocks
