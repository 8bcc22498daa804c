"""Reading ``mne.Epochs``: their channels, their projectors, and how they were prepared."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riemspd.estimators.layout import Layout

#: Gives the trials at some indices, ``(trials, channels, samples)``.
Reader = Callable[[list[int]], NDArray]

# MNE's channel types. Each group is used only where those before it are absent.
_KINDS = (
    ("meg", "eeg", "csd", "seeg", "ecog", "dbs", "fnirs"),
    ("emg",),
    ("eog", "ecg", "bio", "misc"),
)


def read_epochs(
    parts: Sequence[Any],
    fitted: Layout | None,
    timed: bool,
    band: tuple[float, float] | None,
    y: Any,
) -> tuple[Layout, list[Any], list[Reader]]:
    """The layout that these ``Epochs`` share, each without its bad trials, and a reader for each.

    The arguments are those of ``open_trials``.
    """
    layout = _pick_channels(parts[0], fitted, band)[1]
    layout = layout if timed else layout._replace(tmin=None)
    # An estimator that was fitted on arrays cannot know whether its projectors had been applied.
    project = fitted is None or fitted.passband is not None
    picks = [_pick_channels(part, layout, band)[0] for part in parts]
    kept = [_without_bad(part, copy=y is not None) for part in parts]
    before, after = (sum(len(part.events) for part in some) for some in (parts, kept))
    if y is not None and after != before == len(y):
        raise ValueError(
            f"{before - after} of the {before} Epochs are rejected once they are read, but y has a "
            "target for each. Call epochs.drop_bad() before taking y from their events."
        )
    return layout, kept, [_reader(*pair, project) for pair in zip(kept, picks, strict=True)]


def _without_bad(epochs: Any, copy: bool) -> Any:
    """Drop the rejected epochs, since ``Epochs`` that are not loaded have no length before."""
    return epochs if epochs.preload else (epochs.copy() if copy else epochs).drop_bad(verbose=False)


def _reader(epochs: Any, picks: list[int], project: bool) -> Reader:
    from mne import EvokedArray

    if not project or all(projector["active"] for projector in epochs.info["projs"]):
        return lambda items: epochs.get_data(picks, item=items, verbose=False)
    # MNE has no public projection matrix, but projecting the identity gives it.
    identity = EvokedArray(np.eye(epochs.info["nchan"]), epochs.info, verbose=False)
    matrix = identity.apply_proj(verbose=False).data[picks]
    sources = np.flatnonzero(matrix.any(0))
    return lambda items: matrix[:, sources] @ epochs.get_data(sources, item=items, verbose=False)


def _pick_channels(
    epochs: Any, fitted: Layout | None, band: tuple[float, float] | None
) -> tuple[list[int], Layout]:
    """The places of the ``fitted`` channels, found by name; without names, of the data channels."""
    from mne import BaseEpochs

    if not isinstance(epochs, BaseEpochs):
        raise TypeError(
            f"X is MNE's {type(epochs).__name__}, which holds no trials of signals. Pass Epochs, "
            "or an array shaped (trials, channels, samples)."
        )
    info = epochs.info
    picks = _by_name(info, fitted.ch_names) if fitted and fitted.ch_names else _good_data(info)
    names = tuple(epochs.ch_names[pick] for pick in picks)
    low, high = np.clip([info["highpass"], info["lowpass"]], *band or (0, np.inf)).tolist()
    averages = [
        "Average" in projector["desc"]
        for projector in info["projs"]
        if not set(names).isdisjoint(projector["data"]["col_names"])
    ]
    layout = Layout(
        (len(picks),),
        names,
        float(info["sfreq"]),
        float(epochs.tmin),
        (low, high),
        referenced=bool(any(averages) or info["custom_ref_applied"]),
        projected=not all(averages),
    )
    if fitted is not None:
        fitted.check(layout)
    return picks, layout


def _good_data(info: Any) -> list[int]:
    from mne import pick_types

    for kinds in _KINDS:
        picks = pick_types(info, ref_meg=False, **dict.fromkeys(kinds, True))
        if len(picks):
            return picks.tolist()
    raise ValueError("X has no data channel that is not marked bad. Check its types and bads.")


def _by_name(info: Any, names: tuple[str, ...]) -> list[int]:
    places = {name: place for place, name in enumerate(info["ch_names"])}
    if missing := [name for name in names if name not in places]:
        raise ValueError(
            f"X lacks the channel(s) {missing}, which the estimator was fitted on. Restore them, "
            "or fit on the channels that all recordings share."
        )
    if bad := [name for name in names if name in info["bads"]]:
        raise ValueError(
            f"X marks the channel(s) {bad} as bad, but the estimator was fitted on them. Call "
            "epochs.interpolate_bads(), or fit without them."
        )
    return [places[name] for name in names]
