"""The screen: what is ordinary for each channel in training, and which later values are not.

It works on each channel's variance in each trial, ``(trials, [bands,] C)``. A trial's *level* is
the median over its channels of their variance over their usual one. Comparing channels with that
level tells a bad channel from a loud trial, and neither depends on the unit.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from riemspd.stats import scale
from riemspd.stats.domains import Groups, thinned
from riemspd.stats.moments import MIN_TRIALS

_SAMPLE = 256  # trials whose medians and quantiles stand for all
_TRIMMED = 0.05  # the share of training trials, at each end, in which a channel may be faulty
_IDENTICAL = 1e-3  # live signals' variances differ by far more than this from trial to trial
_GAP = 10  # a tenfold gap in amplitude separates two clusters of trials
_CULPRIT = 10  # a channel with this much more excess power than the others is named in the error
_REMEDY = (
    "Convert X to the unit of the training data. For another recording, estimators that take "
    "domains= remove its unit and gains."
)
_DOMAIN_REMEDY = "Convert all of a domain's trials to one unit, or name them as a new domain."


class Limits(NamedTuple):
    """Factors of amplitude beyond the range that was seen in training.

    Attributes:
        level: a call whose median trial is this far out is in another unit, if nearly all its
            trials are outside the range.
        channel: a channel that is this much louder beside the others, in nearly all trials, is too.
        dead: a channel this much quieter is dead.
        far: a trial or a channel this far out is an artefact, unless many are.
        always_dead: a channel this far below its usual size is dead, whatever the range.
        rounding: what lies this far below the usual size is rounding noise.
        nearly_all: the share of a call's trials that rules out artefacts.
        ridge: the share of each variance that is added for filling in, since ``covariance`` may be
            singular, as after an average reference.
    """

    level: float = 6.0  # the farthest two of sixteen people's EEG are 5.7 apart
    channel: float = 20.0  # above what loose electrodes reach between people, and far below a unit
    dead: float = 30.0  # at 10, live channels of one person look dead to the screen of another
    far: float = 200.0  # a fifth of the step between two units
    always_dead: float = 1e4  # beyond the range between rest and a muscle's contraction
    rounding: float = 1e10  # a filter leaves some 1e-14 of a constant in double precision
    nearly_all: float = 0.9
    ridge: float = 1e-5


class Findings(NamedTuple):
    """What is wrong with some trials.

    Attributes:
        missing: the channels without a usable signal, ``(trials, [bands,] C)``.
        factors: what brings each far-out trial to the usual amplitude; 1 for the others.
    """

    missing: NDArray
    factors: NDArray

    @classmethod
    def none(cls, variances: NDArray) -> Self:
        """Findings to be filled in, for trials with these variances."""
        return cls(np.zeros(variances.shape, bool), np.ones(len(variances)))

    def __bool__(self) -> bool:
        return bool(self.missing.any() or (self.factors != 1).any())


def incomplete(missing: NDArray) -> NDArray:
    """Which trials have a missing channel."""
    return np.any(missing.reshape(len(missing), -1), axis=1)


@dataclass(frozen=True)
class Screen:
    """What ``fit`` saw of the channels.

    Attributes:
        amplitudes: each channel's median standard deviation, ``([bands,] C)``; 0 if it was dead
            throughout or is a trigger line, and so is ignored.
        watched: the channels that later trials must have.
        quietest, loudest: for each watched channel, the range of its variance over its usual one
            and the trial's level.
        levels: the range of the trials' levels; None if any unit is accepted.
        covariance: a typical training trial's, from which missing channels are filled in.
        names: the channels' names, if they have any.
        limits: how far beyond these ranges later trials may lie.
    """

    amplitudes: NDArray
    watched: NDArray
    quietest: NDArray
    loudest: NDArray
    levels: tuple[float, float] | None
    covariance: NDArray | None
    names: tuple[str, ...] | None
    limits: Limits

    @classmethod
    def fit(
        cls,
        variances: NDArray,
        groups: Groups,
        triggers: NDArray,
        names: tuple[str, ...] | None,
        one_unit: bool,
        numbers: NDArray | None = None,
    ) -> tuple[Self, Findings]:
        """Survey the training trials, and say what is wrong with them.

        With ``one_unit``, all trials of a domain must share a unit, but for lone ones.
        ``numbers`` are the trials' indices in X, if they are only some.
        """
        variances = without_residue(variances)
        amplitudes = measure_amplitudes(variances)
        amplitudes = amplitudes * ~triggers  # their codes may tell the label
        watched = amplitudes > 0
        size = int(watched.sum())
        screen = cls(
            amplitudes, watched, np.zeros(size), np.ones(size), None, None, names, Limits()
        )
        v, findings = screen._of_watched(variances), Findings.none(variances)
        if not size or not np.isfinite(v).all():  # the estimator's own checks will name the fault
            return screen, findings
        members = [rows.numpy() for rows in groups.values()] or [np.arange(len(v))]
        usual = np.empty_like(v) if groups else screen._usual
        for rows in members if groups else ():
            usual[rows] = screen._usual_in(v[rows])
        ratios, levels = screen._relative(v, usual)
        screen, bad = screen._with_channel_ranges(ratios, levels, one_unit)
        if one_unit:
            ranges = []
            for rows in members:
                rows = rows[~bad[rows].all(1)] if bad.any() else rows
                far = screen._other_unit(levels, ratios, rows, numbers)
                findings.factors[rows[far]] = levels[rows[far]] ** -0.5
                if len(found := levels[rows[~far]]):
                    ranges.append((float(found.min()), float(found.max())))
            if groups and ranges:  # a later domain's usual level may lie at either end of its range
                span = max(high / low for low, high in ranges)
                ranges = [(1 / span, span)]
            screen = replace(screen, levels=ranges[0] if ranges else None)
        if bad.any():
            findings.missing[:, watched] = bad
        return screen, findings

    @property
    def dead_below(self) -> NDArray:
        """For each channel, a variance above which it is surely not dead."""
        bounds = np.zeros(self.watched.shape)
        bounds[self.watched] = self._floors * self._usual
        return bounds

    def inspect(
        self,
        variances: NDArray,
        groups: Groups,
        stored: Mapping[Hashable, NDArray | None],
        adapting: bool = False,
    ) -> Findings | None:
        """What is wrong with later trials, or None if nothing is. Raises for another unit.

        Args:
            variances: ``(trials, [bands,] C)``.
            groups: the trials' domains, if the estimator has any.
            stored: the usual variances of those that are stored; None while their trials are few.
            adapting: whether the statistics are about to follow these trials.
        """
        v, findings = self._of_watched(variances), None
        for label, members in groups.items() or [(None, None)]:
            rows = slice(None) if len(groups) < 2 else members.numpy()  # type: ignore[union-attr]
            own, known = v[rows], stored.get(label)
            if known is not None:
                usual, judged = np.maximum(known[self.watched], np.finfo(float).tiny), True
            elif groups and len(own) >= MIN_TRIALS:
                usual, judged = self._usual_in(own), True
            else:  # the first trials of a new domain may be in any unit
                usual, judged = self._usual, not (groups and (adapting or label in stored))
            if self._is_ordinary(own / usual) or not np.isfinite(own).all():
                continue
            if findings is None:
                findings = Findings.none(variances)
            # A channel that was too loud in a domain's first trials is not dead once it recovers.
            expected = self._usual * self._relative(usual[None], self._usual)[1]
            bad = self._dead(*self._relative(own, np.minimum(usual, expected)))
            places = np.arange(len(v))[rows]
            if judged and self.levels:
                bad, findings.factors[rows] = self._judge(
                    *self._relative(own, usual), bad, places, bool(groups), adapting
                )
            findings.missing.reshape(len(v), -1)[places[:, None], self._places] = bad
        return findings or None

    def name(self, channel: int) -> str:
        """What a message calls a channel, which may be counted through the bands."""
        channel %= self.watched.shape[-1]
        return repr(self.names[channel]) if self.names else str(channel)

    @cached_property
    def _places(self) -> NDArray:
        return np.flatnonzero(self.watched)

    @cached_property
    def _usual(self) -> NDArray:
        return self.amplitudes[self.watched] ** 2

    @cached_property
    def _floors(self) -> NDArray:
        return np.maximum(self.quietest / self.limits.dead**2, self.limits.always_dead**-2)

    @cached_property
    def _bounds(self) -> tuple[NDArray, float]:
        """For :meth:`_is_ordinary`: the lowest ratio of each channel, and the widest range."""
        if self.levels is None:
            return self._floors, np.inf
        # Within this, no channel is further from its trial's level than the limit for a channel.
        room = min(self.limits.channel, self.limits.level**2)
        return np.maximum(self._floors, self.limits.far**-2), room

    def _is_ordinary(self, ratios: NDArray) -> bool:
        """Whether these variances over the usual ones plainly hold nothing to find."""
        floors, room = self._bounds
        if not (ratios > floors).all():
            return False
        largest = ratios.max(initial=1)
        if room == np.inf or (largest < room and ratios.min(initial=1) > 1 / room):
            return True
        # Another unit shows in nearly all trials, so a few ordinary ones rule it out.
        some = ratios[: len(ratios) // 2 + 1]
        ordinary = ((some > 1 / room) & (some < room)).all(1).sum()
        return largest < self.limits.far**2 and ordinary > (1 - self.limits.nearly_all) * len(
            ratios
        )

    def _of_watched(self, variances: NDArray) -> NDArray:
        v = variances.reshape(len(variances), self.watched.size)
        return v if len(self._places) == v.shape[1] else v[:, self._places]

    def _relative(self, v: NDArray, usual: NDArray) -> tuple[NDArray, NDArray]:
        """The variances over the usual ones, and each trial's level."""
        ratios = v / usual
        ordered = np.sort(ratios, 1)
        n_chans, noise = v.shape[1], ordered[:, -1:] / self.limits.rounding**2
        if (ordered[:, :1] > noise).all():
            return ratios, ordered[:, n_chans // 2]
        middle = np.minimum(((ordered <= noise).sum(1) + n_chans) // 2, n_chans - 1)
        return ratios, ordered[np.arange(len(v)), middle]

    def _usual_in(self, v: NDArray) -> NDArray:
        """A domain's usual variances. A channel that no gain explains gets the training's."""
        ratios, levels = self._relative(v[thinned(len(v), _SAMPLE)], self._usual)
        if not (live := levels > 0).any():
            return self._usual
        gains = _median(ratios[live] / levels[live, None])
        gains[~((gains > self.limits.always_dead**-2) & (gains < self.limits.always_dead**2))] = 1
        return self._usual * gains * _median(levels[live])

    def _dead(self, ratios: NDArray, levels: NDArray) -> NDArray:
        """Which channels are far too quiet, both beside their usual size and beside the others."""
        quiet = ratios < self._floors * np.minimum(levels, 1)[:, None]
        flat = levels <= self.limits.rounding**-2
        return (quiet | flat[:, None]) & (ratios >= 0)

    def _saturated(self, ratios: NDArray, levels: NDArray) -> NDArray:
        """Likewise, which are far too loud."""
        return ratios > self.loudest * self.limits.far**2 * np.maximum(levels, 1)[:, None]

    def _with_channel_ranges(
        self, ratios: NDArray, levels: NDArray, one_unit: bool
    ) -> tuple[Self, NDArray]:
        """The screen with ``quietest`` and ``loudest``, and the training values outside them."""
        some = thinned(len(ratios), _SAMPLE)
        live = ~self._dead(ratios[some], levels[some])
        with np.errstate(all="ignore"):
            relative = ratios / levels[:, None]
        ordered = np.sort(np.where(live, relative[some], 1), 0)
        edge = int(_TRIMMED * len(ordered))
        screen = replace(self, quietest=ordered[edge].clip(max=1), loudest=ordered[-1 - edge])
        bad = np.zeros(ratios.shape, bool)
        if not (ratios > screen._floors).all():
            bad = screen._dead(ratios, levels)
        if one_unit and not ratios.max() < screen.loudest.min() * self.limits.far**2:
            bad |= screen._saturated(ratios, levels)
        loudest = (np.where(bad, 1, relative) if bad.any() else relative).max(0, initial=1)
        return replace(screen, loudest=loudest), bad

    def _other_unit(
        self, levels: NDArray, ratios: NDArray, rows: NDArray, numbers: NDArray | None
    ) -> NDArray:
        """Which of the training ``rows`` are artefacts far from the rest. Many such are an error.

        Groups of trials are compared by their medians, so that the spread within a class does not
        add to the distance between classes.
        """
        far, levels = np.zeros(len(rows), bool), levels[rows]
        if not len(levels) or not levels.max() > scale.OTHER_UNIT**2 * levels.min() > 0:
            return far
        order = levels.argsort()
        cuts = np.flatnonzero(np.diff(np.log(levels[order])) > 2 * np.log(_GAP)) + 1
        parts = np.split(order, cuts)
        main = _median(levels[max(parts, key=len)])
        for part in parts:
            far[part] = abs(np.log(_median(levels[part]) / main)) > 2 * np.log(scale.OTHER_UNIT)
        if scale.too_many(far):
            remedy = "Convert all trials to one unit, or one for each of their domains."
            named = rows if numbers is None else numbers[rows]
            raise self._unit_error(far, named, ratios[rows] / main, levels / main, remedy)
        # What would pass in a later call is data, as in a study whose sites differ widely.
        while True:
            low, high = levels[~far].min(), levels[~far].max()
            beyond = np.maximum(levels / high, low / levels) > self.limits.far**2
            if (beyond == far).all():
                return far
            far = beyond

    def _judge(
        self,
        ratios: NDArray,
        levels: NDArray,
        dead: NDArray,
        rows: NDArray,
        in_domain: bool,
        adapting: bool,
    ) -> tuple[NDArray, NDArray]:
        """The two parts of :class:`Findings` for one domain, unless its unit is another."""
        assert self.levels is not None
        (low, high), limits, flat = self.levels, self.limits, dead.all(1)
        many, remedy = len(rows) >= MIN_TRIALS, _DOMAIN_REMEDY if in_domain else _REMEDY
        if many and flat.all():
            raise ValueError(
                f"All {len(rows)} trials are flat, or in another unit than the training data, one "
                "that is far too small. Check the recording."
            )
        with np.errstate(all="ignore"):
            channels = (ratios / levels[:, None] / self.loudest) ** 0.5
            trials = np.where(flat, 1, np.maximum(levels / high, low / levels)) ** 0.5
        far = trials > limits.far
        # A stored domain has shown its unit, so in a stream a lone trial is taken for an artefact.
        if scale.too_many(far) and (many or not in_domain or trials.max() > scale.NO_ARTEFACT):
            raise self._unit_error(far, rows, ratios, levels, remedy)
        if many:
            off, some = trials > 1, trials[~flat]
            if (
                not adapting
                and off[~flat].mean() >= limits.nearly_all
                and _median(some) > limits.level
            ):
                raise self._unit_error(off, rows, ratios, levels, remedy)
            shares = (channels[~flat] > (limits.far if adapting else limits.channel)).mean(0)
            if shares.max() >= limits.nearly_all:
                raise self._channel_error(int(shares.argmax()), ratios[~flat], remedy)
        return dead | self._saturated(ratios, levels), np.where(far, levels, 1) ** -0.5

    def _unit_error(
        self, off: NDArray, rows: NDArray, ratios: NDArray, levels: NDArray, remedy: str
    ) -> ValueError:
        # Shrinkage spreads a channel that is far too loud over the others, but it stays loudest.
        relative = _median(ratios[off] / levels[off, None]) / self.loudest
        if levels[off].min() > 1 and off.all() and relative.max() > _CULPRIT:
            return self._channel_error(int(relative.argmax()), ratios, remedy)
        first = off.argmax()
        return scale.unit_error(int(rows[first]), int(off.sum()), levels[first] ** 0.5, remedy)

    def _channel_error(self, column: int, ratios: NDArray, remedy: str) -> ValueError:
        return ValueError(
            f"Channel {self.name(self._places[column])} seems to be in another unit than the "
            f"training data: its amplitude is {_median(ratios[:, column]) ** 0.5:.2g} times its "
            f"usual one. {remedy} If the channel is broken, set it to zero to have it filled in."
        )


def without_residue(variances: NDArray) -> NDArray:
    """With 0 for what a filter in single precision leaves of a railed channel.

    That can be more than a small live channel holds. But it is the same in every trial.
    """
    v = variances.reshape(len(variances), -1)
    low = v < _median(v[thinned(len(v), _SAMPLE // 8)].ravel()) / Limits().dead ** 2
    if low.any():
        v = v.copy()
        for channel in np.flatnonzero(low.sum(0) >= MIN_TRIALS):
            values = v[low[:, channel], channel]
            same = abs(v[:, channel] - _median(values)) <= _IDENTICAL * _median(values)
            if same.sum() >= max(MIN_TRIALS, len(values) / 2):
                v[same, channel] = 0
    return v.reshape(variances.shape)


def measure_amplitudes(variances: NDArray) -> NDArray:
    """Each channel's median standard deviation, ``([bands,] C)``; 0 if it is always dead."""
    v = variances.reshape(len(variances), -1)
    some = v[thinned(len(v), _SAMPLE)]
    amplitudes = _channel_amplitudes(some)
    if not amplitudes.all():  # a trigger line may move only in other trials
        amplitudes = _channel_amplitudes(v)
    return amplitudes.reshape(variances.shape[1:])


def _channel_amplitudes(v: NDArray) -> NDArray:
    variances = torch.from_numpy(v)
    if v.min() > v.max() / Limits().always_dead ** 2:
        return np.sqrt(_median(v))
    if not scale.live_variances(variances).isnan().any():
        return scale.channel_amplitudes(variances).numpy()
    # Over different trials, one channel's median might come from a quiet class and another's not.
    amplitudes, levels = scale.amplitudes_and_levels(variances)
    return (amplitudes * scale.typical(levels)).nan_to_num(0).numpy()


def _median(values: NDArray) -> NDArray:
    """The lower median along axis 0, in a fifth of the time that NumPy's takes on few values."""
    return np.sort(values, 0)[(len(values) - 1) // 2]
