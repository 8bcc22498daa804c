"""The centred XXᵀ of signals, which BLAS is slow at for a few long rows."""

from typing import Any

import numba
import numpy as np
from torch import Tensor

from riemspd.backends.cpu.signals.trials import run_on_trials

_TILE = 512  # samples at a time: they stay in the cache, and their sums stay accurate
_PITCH = _TILE + 16  # so that rows do not compete for the same cache lines


def _scatters(flat: Any, steps: Any, length: int, trials: Any, means: Any, out: Any) -> None:
    n, zero = out.shape[1], flat.dtype.type(0)
    trial_step, channel_step, sample_step = steps
    rows = np.zeros((n + 2, _PITCH), flat.dtype)
    total, mean, gap = np.empty((n + 2, n + 2)), np.empty(n), np.empty(n)
    for trial in range(trials[0], trials[1]):
        total[:], mean[:] = 0, 0
        for start in range(0, length, _TILE):
            count = min(_TILE, length - start)
            for i in range(n):
                # The first sample takes any offset out exactly, so a flat channel gives zeros.
                channel, row = flat[trial * trial_step + i * channel_step :], rows[i]
                first, tile, level = channel[0], channel[start * sample_step :], zero
                if sample_step == 1:
                    for t in range(count):
                        row[t] = tile[t] - first
                else:
                    for t in range(count):
                        row[t] = tile[numba.uintp(t * sample_step)] - first
                for t in range(count):
                    level += row[t]
                level = flat.dtype.type(level / count)
                for t in range(count):
                    row[t] -= level
                gap[i] = level - mean[i]
                mean[i] += gap[i] * count / (start + count)

            # Nine dot products from six rows fill the registers.
            for i in range(0, n, 3):
                a, b, c = rows[i], rows[i + 1], rows[i + 2]
                for j in range(0, i + 1, 3):
                    u, v, w = rows[j], rows[j + 1], rows[j + 2]
                    au = av = aw = bu = bv = bw = cu = cv = cw = zero
                    for t in range(count):
                        au, av, aw = au + a[t] * u[t], av + a[t] * v[t], aw + a[t] * w[t]
                        bu, bv, bw = bu + b[t] * u[t], bv + b[t] * v[t], bw + b[t] * w[t]
                        cu, cv, cw = cu + c[t] * u[t], cv + c[t] * v[t], cw + c[t] * w[t]
                    for k, product in enumerate((au, av, aw, bu, bv, bw, cu, cv, cw)):
                        total[i + k // 3, j + k % 3] += product

            # The scatter between this tile's mean and that of the earlier ones (Chan's update).
            for i in range(n if start else 0):
                for j in range(i + 1):
                    total[i, j] += gap[i] * gap[j] * (start * count / (start + count))
        for i in range(n):
            means[trial, i, 0] = mean[i] + flat[trial * trial_step + i * channel_step]
            for j in range(i + 1):
                out[trial, i, j] = out[trial, j, i] = total[i, j]


def scatter(x: Tensor) -> tuple[Tensor, Tensor]:
    """The primitive, for real signals with any strides."""
    n = x.shape[-2]
    means, scatters = run_on_trials(_scatters, x, (n, 1), (n, n))
    return means, scatters
