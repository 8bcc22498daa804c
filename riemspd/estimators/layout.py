"""What later trials must share with the training trials, and the channels of ``mne.Epochs``."""

import math
from typing import Any, NamedTuple

# MNE's channel types. Each group is used only where those before it are absent.
_KINDS = (
    ("meg", "eeg", "csd", "seeg", "ecog", "dbs", "fnirs"),
    ("emg",),
    ("eog", "ecg", "bio", "misc"),
)


class Layout(NamedTuple):
    """The bands, channels and sampling rate of trials. Only ``mne.Epochs`` give all of it."""

    shape: tuple[int, ...]  # of one trial, without its last dimension
    ch_names: tuple[str, ...] | None = None
    sfreq: float | None = None
    tmin: float | None = None  # in seconds; kept only by estimators that use the time course
    live: tuple[bool, ...] = ()  # for each band and channel, whether later trials must have it

    def check(self, other: "Layout") -> None:
        """Raise unless ``other`` has as many channels, at the same rate and times."""
        if other.shape != self.shape:
            raise ValueError(
                f"X has {other._describe()}, but the estimator was fitted on {self._describe()}. "
                "Pass the same channels as at fit."
            )
        if self.contradicts(other.sfreq):
            raise ValueError(
                f"X is sampled at {other.sfreq:g} Hz, but the estimator was fitted at "
                f"{self.sfreq:g} Hz. Resample X."
            )
        if self.tmin is None or other.tmin is None or other.sfreq is None:
            return
        if abs(self.tmin - other.tmin) * other.sfreq > 0.5:
            raise ValueError(
                f"X has Epochs with tmin={other.tmin:g}, but the first training trial has "
                f"tmin={self.tmin:g}. Cut all trials to the same times around the event."
            )

    def contradicts(self, sfreq: float | None) -> bool:
        """Whether both sampling rates are known, and differ by more than rounding."""
        return bool(self.sfreq and sfreq and not math.isclose(self.sfreq, sfreq, rel_tol=1e-3))

    def _describe(self) -> str:
        *bands, channels = self.shape
        return "".join(f"{count} band(s) of " for count in bands) + f"{channels} channel(s)"


def pick_channels(epochs: Any, fitted: Layout | None) -> tuple[list[int], Layout]:
    """The places of the ``fitted`` channels, found by name; without names, of the data channels."""
    from mne import BaseEpochs

    if not isinstance(epochs, BaseEpochs):
        raise TypeError(
            f"X is MNE's {type(epochs).__name__}, which holds no trials of signals. Pass Epochs, "
            "or an array shaped (trials, channels, samples)."
        )
    if fitted is not None and fitted.ch_names:
        picks = _by_name(epochs.info, fitted.ch_names)
    else:
        picks = _good_data(epochs.info)
    names = tuple(epochs.ch_names[pick] for pick in picks)
    layout = Layout((len(picks),), names, float(epochs.info["sfreq"]), float(epochs.tmin))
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
