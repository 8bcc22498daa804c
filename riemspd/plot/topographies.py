"""Spatial patterns on the scalp."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from riemspd import linalg
from riemspd._extras import requires_extra
from riemspd.linalg import TensorLike

_SHOWN = 4


def patterns(
    patterns: TensorLike,
    info: Any,
    *,
    titles: Sequence[str] | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> list[Axes]:
    """Draw the first four patterns as topographies, red above zero and blue below. Needs MNE.

    Args:
        patterns: ``(patterns, channels)`` or one of them, as from
            :func:`riemspd.estimators.patterns`.
        info: the ``mne.Info`` of the training epochs, or the names of EEG channels. Those without
            positions get the standard ones. Each type of sensor has a row of its own.
        titles: one for each pattern to draw.
        ax: one axes for each pattern to draw and type of sensor; by default a new figure.

    >>> len(patterns([[1.0, 0.2, 0.0, 0.1]], ["C3", "Cz", "C4", "Pz"]))
    1
    """
    with requires_extra("mne"):
        import mne

    values = np.atleast_2d(linalg.as_tensor(patterns).real.numpy(force=True))
    if not isinstance(info, mne.Info):
        info = mne.create_info(list(info), 1.0, "eeg")
    if values.shape[-1] != len(info["ch_names"]):  # the estimators leave out the rest
        data = mne.pick_types(info, meg=True, eeg=True, csd=True, fnirs=True, ref_meg=False)
        info = mne.pick_info(info, data)
    if values.ndim != 2 or values.shape[1] != len(info["ch_names"]):
        raise ValueError(
            f"Expected patterns shaped (patterns, {len(info['ch_names'])}), an entry for each good "
            f"data channel of info, got {values.shape}."
        )
    if info["dig"] is None and set(info.get_channel_types()) == {"eeg"}:
        renamed = "colin27_1005" in mne.channels.get_builtin_montages()  # by MNE 1.13
        info = info.copy().set_montage(
            "colin27_1005" if renamed else "standard_1005", match_case=False
        )
    kinds = [kind for kind in mne.channel_indices_by_type(info).items() if kind[1]]
    count = min(len(values), len(titles) if titles else _SHOWN)
    if ax is None:
        size = (1.9 * count, 2.1 * len(kinds))
        ax = plt.subplots(len(kinds), count, figsize=size, layout="constrained")[1]
    grid = np.reshape(np.array(ax, dtype=object), (len(kinds), -1))
    for row, (kind, picks) in zip(grid, kinds, strict=True):
        for index, (axes, pattern) in enumerate(zip(row, values[:, picks], strict=False)):
            limit = np.abs(pattern).max()
            look = {"cmap": "RdBu_r", "vlim": (-limit, limit), "extrapolate": "local"}
            mne.viz.plot_topomap(pattern, mne.pick_info(info, picks), axes=axes, show=False, **look)
            title = titles[index] if titles else f"pattern {index}"
            axes.set_title(f"{title}, {kind}" if len(kinds) > 1 else title)
    return grid.ravel().tolist()
