"""What later trials must share with the training trials."""

import math
from typing import NamedTuple

# Filters whose edges are within this share of each other, or within so many Hz, count as the same.
_SAME_EDGE, _SAME_EDGE_HZ = 0.2, 0.5


class Layout(NamedTuple):
    """The bands, channels and sampling rate of trials. Only ``mne.Epochs`` give all of it."""

    shape: tuple[int, ...]  # of one trial, without its last dimension
    ch_names: tuple[str, ...] | None = None
    sfreq: float | None = None
    tmin: float | None = None  # in seconds; kept only by estimators that use the time course
    passband: tuple[float, float] | None = None  # in Hz, of the frequencies that are used
    referenced: bool | None = None  # whether the EEG was re-referenced; None for other input
    projected: bool | None = None  # whether they have projectors, other than for the reference

    def check(self, other: "Layout") -> None:
        """Raise unless ``other`` has as many channels, and was recorded and prepared alike."""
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
        if self.passband and other.passband and not _same_edges(self.passband, other.passband):
            low, high = self.passband
            edge = high if 2 * high < (self.sfreq or math.inf) else None  # MNE refuses Nyquist's
            raise ValueError(
                f"X is filtered to {other.passband[0]:g}-{other.passband[1]:g} Hz, but the first "
                f"training trial to {low:g}-{high:g} Hz. Filter all Epochs alike, as by "
                f"raw.filter({low or None}, {edge}). If only their info is wrong, pass arrays."
            )
        if {self.referenced, other.referenced} == {True, False}:
            raise ValueError(
                f"X was {'' if other.referenced else 'not '}re-referenced, but the first training "
                f"trial was{'' if self.referenced else ' not'}. Call set_eeg_reference on all "
                "Epochs alike. If only their info is wrong, pass arrays."
            )
        if {self.projected, other.projected} == {True, False}:
            raise ValueError(
                f"X has {'' if other.projected else 'no '}projectors, but the first training trial "
                f"had{'' if self.projected else ' none'}. Give them to all Epochs by add_proj, or "
                "to none. If only their info is wrong, pass arrays."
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


def _same_edges(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return all(
        math.isclose(a, b, rel_tol=_SAME_EDGE, abs_tol=_SAME_EDGE_HZ)
        for a, b in zip(first, second, strict=True)
    )
