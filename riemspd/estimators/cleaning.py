"""The one policy for bad data: screen the trials, fill in what is missing, and say so."""

import threading
import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from riemspd import linalg
from riemspd.estimators.imputation import fill_matrices, fill_signals
from riemspd.estimators.inputs import Index, TrialReader, in_double
from riemspd.estimators.screen import Findings, Screen, incomplete
from riemspd.stats.domains import Groups, thinned
from riemspd.stats.moments import MIN_TRIALS

#: The mean covariance of each stored domain; None while its trials are too few to have one.
Stored = Mapping[Hashable, Tensor | None]

_SAMPLE = 64  # trials from which the covariance for filling in is measured
_STEPPED = 0.9  # a channel that repeats this share of its samples holds triggers, not a signal
_LISTED = 5  # channels or trials that a warning names

_thread = threading.local()


class BadDataWarning(UserWarning):
    """Some trials have a dead channel, are flat, or are far outside the range seen in training.

    Missing channels were filled in from the other channels and the training statistics. The other
    trials are not affected. Turn it into an error with ``warnings.simplefilter``.

    Attributes:
        missing: which channels were filled in, ``(trials, [bands,] C)``.
        extreme: which trials are far out, and were brought to the usual amplitude.

    >>> from riemspd.estimators import MDM
    >>> X = torch.tensor([[1.0, 1.0], [9.0, 1.0]]).diag_embed()
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", BadDataWarning)
    ...     MDM().fit(X, ["rest", "move"]).predict([[[8.0, 0.0], [0.0, 0.0]]])
    array(['move'], dtype='<U4')
    >>> caught[0].message.missing.tolist()
    [[False, True]]
    """

    missing: NDArray
    extreme: NDArray


@contextmanager
def already_warned() -> Iterator[None]:
    """A block that reads the same trials again, and so has nothing new to warn of."""
    before, _thread.quiet = getattr(_thread, "quiet", False), True
    try:
        yield
    finally:
        _thread.quiet = before


def find_triggers(trials: TrialReader, variances: NDArray) -> NDArray:
    """Which channels only step now and then, even where they move most. None, if all do."""
    if trials.matrices or trials.n_samples < 2:
        return np.zeros(variances.shape[1:], bool)
    rows, places = np.unique(variances.argmax(0).ravel(), return_inverse=True)
    repeats = trials.subset(torch.from_numpy(rows)).map(
        lambda x: (x[..., 1:] == x[..., :-1]).sum(-1) / (x.shape[-1] - 1)
    )
    own = repeats.flatten(1).numpy()[places, np.arange(len(places))]
    stepped = own.reshape(variances.shape[1:]) >= _STEPPED
    return stepped & ~stepped.all()


def fit_screen(
    trials: TrialReader,
    groups: Groups,
    counted: Tensor | None = None,
    *,
    one_unit: bool = True,
    triggers: NDArray | None = None,
) -> tuple[Screen, Findings]:
    """The screen of the ``counted`` training trials, and what is wrong with each trial."""
    variances, names = trials.variances(), trials.layout.ch_names
    triggers = find_triggers(trials, variances) if triggers is None else triggers
    if counted is None or counted.all():
        screen, findings = Screen.fit(variances, groups, triggers, names, one_unit)
        rows = np.arange(len(trials))
    else:
        rows = np.flatnonzero(counted.numpy())
        screen, found = Screen.fit(
            variances[rows], among(groups, counted), triggers, names, one_unit, rows
        )
        others = replace(screen, levels=None).inspect(variances, groups, {}, adapting=True)
        findings = others or Findings.none(variances)
        findings.missing[rows], findings.factors[rows] = found
    if not screen.amplitudes.any() and (variances >= 0).all():
        raise ValueError("Every channel of X is flat, so there is nothing to decode.")
    covariance = _typical_covariance(trials, rows, findings.missing, screen)
    return replace(screen, covariance=covariance.numpy()), findings


def clean_training(
    trials: TrialReader,
    groups: Groups,
    counted: Tensor | None = None,
    *,
    one_unit: bool = True,
    triggers: NDArray | None = None,
) -> tuple[Screen, TrialReader]:
    """:func:`fit_screen`, and the training trials with their missing channels filled in."""
    screen, findings = fit_screen(trials, groups, counted, one_unit=one_unit, triggers=triggers)
    _warn(screen, findings or None)
    return screen, filled(screen, trials, findings or None, groups, {})


def clean(
    screen: Screen, trials: TrialReader, groups: Groups, stored: Stored, adapting: bool = False
) -> TrialReader:
    """Later trials with their missing channels filled in. Another unit is an error."""
    usual = {
        label: None if mean is None else mean.numpy(force=True).diagonal(0, -2, -1).real
        for label, mean in stored.items()
    }
    findings = screen.inspect(trials.variances(), groups, usual, adapting)
    _warn(screen, findings)
    return filled(screen, trials, findings, groups, stored)


def filled(
    screen: Screen, trials: TrialReader, findings: Findings | None, groups: Groups, stored: Stored
) -> TrialReader:
    """The trials, filled in as they are read. A domain's own covariance is used if known."""
    if findings is None and screen.amplitudes.all():
        return trials
    assert screen.covariance is not None
    unused = screen.amplitudes == 0
    missing = np.zeros((len(trials), *unused.shape), bool) if findings is None else findings.missing
    covariances, owners = [torch.from_numpy(screen.covariance)], np.zeros(len(trials), int)
    for label, rows in groups.items():
        complete = ~incomplete(missing[rows.numpy()])
        own = stored.get(label)
        if own is None and MIN_TRIALS <= complete.sum() < len(rows):
            own = _typical_covariance(trials, rows.numpy(), missing, screen)
        if own is not None:
            owners[rows.numpy()] = len(covariances)
            covariances.append(_without_dead(in_double(own)))
    # A matrix must stay positive definite, but a signal that was never live can stay flat.
    missing = missing | unused if trials.matrices else missing

    def fill(x: Tensor, index: Index) -> Tensor:
        rows = index if isinstance(index, slice) else index.numpy()
        if not trials.matrices and unused.any():
            x = x * torch.from_numpy(~unused[..., None]).to(x.device)
        if findings is not None and (findings.factors[rows] != 1).any():
            factors = torch.from_numpy(findings.factors[rows] ** (1 + trials.matrices))
            x = x * factors.view(-1, *[1] * (x.ndim - 1)).to(x.device, x.real.dtype)
        if not missing[rows].any():
            return x
        result = in_double(x).clone()
        _fill(result, missing[rows], owners[rows], covariances, screen, trials)
        return result.to(x.dtype).to(x.device)

    return trials.then(fill)


def _fill(
    x: Tensor,
    missing: NDArray,
    owners: NDArray,
    covariances: list[Tensor],
    screen: Screen,
    trials: TrialReader,
) -> None:
    """Fill x in place, band by band, and together where trials lack the same channels."""
    for band in np.ndindex(screen.watched.shape[:-1]):
        lacking, part = missing[:, *band], x[:, *band]
        wanted = lacking.any(1)
        if trials.matrices:
            wanted &= could_be_covariances(part)
        rows = np.flatnonzero(wanted)
        kinds, places = np.unique(np.c_[owners, lacking][rows], axis=0, return_inverse=True)
        for place, (owner, *pattern) in enumerate(kinds):
            alike, lost = torch.from_numpy(rows[places == place]), np.array(pattern, bool)
            dead = torch.from_numpy(np.flatnonzero(lost))
            observed = torch.from_numpy(np.flatnonzero(screen.watched[band] & ~lost))
            given = part[alike], covariances[owner][band], dead, observed, screen.limits.ridge
            part[alike] = (
                fill_matrices(*given) if trials.matrices else fill_signals(*given, trials.spectral)
            )


def could_be_covariances(x: Tensor) -> NDArray:
    """A zero variance beside a large covariance is no dead channel, but an error to report."""
    sizes = linalg.diagonal(x).real.sqrt()
    return (x.abs() <= 2 * sizes[:, None] * sizes[..., None]).flatten(1).all(1).numpy()


def _typical_covariance(
    trials: TrialReader, rows: NDArray, missing: NDArray, screen: Screen
) -> Tensor:
    """The mean covariance of some of these trials, each brought to their median power first."""
    complete = rows[~incomplete(missing[rows])] if missing.any() else rows
    rows = complete if len(complete) >= min(MIN_TRIALS, len(rows)) else rows
    rows = rows[thinned(len(rows), _SAMPLE)]
    x = trials.covariances(torch.from_numpy(rows)).numpy()
    live = ~missing[rows] & (screen.amplitudes > 0)
    with np.errstate(all="ignore"):
        ratios = np.where(live, x.diagonal(0, -2, -1).real / screen.amplitudes**2, 0)
        powers = ratios.reshape(len(rows), -1).mean(1)
        typical = np.sort(powers)[len(rows) // 2]
        factors = np.where(powers > 0, typical / powers, 0).reshape(-1, *[1] * (live.ndim - 1))
        if live.all():
            return torch.from_numpy(np.tensordot(factors.ravel() / len(x), x, 1))
        factors = np.sqrt(factors * live / live.sum(0).clip(min=1))
        mean = np.einsum("t...i,t...ij,t...j->...ij", factors, x, factors)
    return _without_dead(torch.from_numpy(mean))


def _without_dead(covariance: Tensor) -> Tensor:
    """With the smallest variance of the other channels for one that has none."""
    variances = linalg.diagonal(covariance).real
    if (live := variances > 0).all():
        return covariance
    smallest = variances.where(live, variances.max()).amin(-1, keepdim=True)
    return covariance + torch.diag_embed(~live * smallest)


def among(groups: Groups, kept: Tensor) -> dict[Hashable, Tensor]:
    """The same groups, with the ``kept`` trials alone and counted anew."""
    places = kept.cumsum(0) - 1
    return {label: places[rows[kept[rows]]] for label, rows in groups.items() if kept[rows].any()}


def _warn(screen: Screen, findings: Findings | None) -> None:
    if findings is None or getattr(_thread, "quiet", False):
        return
    missing, extreme = findings.missing, findings.factors != 1
    lost = missing.reshape(len(missing), -1)
    whole = lost[:, screen.watched.ravel()].all(1)
    partly, sentences = lost.any(1) & ~whole, []
    if partly.any():
        channels = dict.fromkeys(map(screen.name, np.flatnonzero(lost[partly].any(0)).tolist()))
        sentences.append(
            f"Channel(s) {_listed(list(channels))} of X are dead or saturated in "
            f"{_trials(partly)}, and were filled in from the other channels."
        )
    if whole.any():
        sentences.append(
            f"X is flat or saturated in every channel in {_trials(whole)}, so an average trial "
            "stands in."
        )
    if extreme.any():
        sentences.append(
            f"X is far outside the range seen in training in {_trials(extreme)}, which were "
            "scaled to the usual amplitude. Check their unit, or standardise each trial."
        )
    warning = BadDataWarning(" ".join(sentences))
    warning.missing, warning.extreme = missing, extreme
    warnings.warn(warning, stacklevel=2)


def _trials(mask: ArrayLike) -> str:
    return f"trial(s) {_listed(np.flatnonzero(mask).tolist())}"


def _listed(items: list) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(map(str, items[:_LISTED])) + more
