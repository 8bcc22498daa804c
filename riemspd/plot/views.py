"""What an automatic estimator's result rests on."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from riemspd.plot.style import COLORS, axes


def views(estimator: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each view's share in the result as a bar, and its own correlation with y as a dot.

    Args:
        estimator: a fitted :class:`~riemspd.estimators.AutoClassifier` or ``AutoRegressor``.
        ax: where to draw; by default a new figure.

    >>> from riemspd.estimators import AutoRegressor
    >>> X = np.random.randn(20, 2, 40)
    >>> ax = views(AutoRegressor(verbose=False).fit(X, X[:, 0].std(1)))
    """
    if not hasattr(estimator, "report_"):
        raise TypeError(
            f"estimator must be a fitted AutoClassifier or AutoRegressor, got {estimator!r}. Call "
            "fit first; of a pipeline, pass the last step."
        )
    report = estimator.report_
    shares, correlations = np.transpose(list(report.views.values()))
    names = list(report.views)

    ax = axes(ax)
    ax.barh(names, shares, color=COLORS[0], label="share in the result")
    ax.scatter(correlations, names, 18, COLORS[1], zorder=3, label="held-out correlation, alone")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_ylim(len(names) - 0.3, -0.7)
    ax.tick_params("y", labelsize="small")
    ax.set_title(report.verdict.replace(": ", ":\n"), fontsize="medium")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.06), ncols=2, frameon=False)
    return ax
