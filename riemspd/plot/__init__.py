"""Figures of SPD matrices, on matplotlib. Needs ``riemspd[plot]``.

Each function draws on the axes ``ax``, or on a new figure's, and returns them. Matrices may be
tensors on any device, NumPy arrays or nested lists, in any unit.
"""

from riemspd._extras import requires_extra

with requires_extra("plot"):
    from riemspd.plot.matrices import embedding, matrix, spectra
    from riemspd.plot.shapes import cone, ellipses
    from riemspd.plot.style import COLORS
    from riemspd.plot.time_frequency import graph
    from riemspd.plot.topographies import patterns
    from riemspd.plot.views import views

__all__ = [
    "COLORS",
    "cone",
    "ellipses",
    "embedding",
    "graph",
    "matrix",
    "patterns",
    "spectra",
    "views",
]
