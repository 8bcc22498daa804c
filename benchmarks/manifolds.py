"""Correlation matrices, subspaces and frames, beside what users write with NumPy and SciPy."""

from functools import cache, partial

import numpy as np
import torch
from scipy.linalg import subspace_angles

from benchmarks.protocols import MORE_DATA
from benchmarks.timing import OURS, Case
from riemspd import Correlation, Grassmann, Stiefel, signal


@cache
def connectomes():
    """The correlations of 116 regions in 200 children's resting fMRI."""
    with np.load(MORE_DATA / "fmri_cni" / "all.npz") as data:
        series = [x[:, :length] for x, length in zip(data["X"], data["n_samples"], strict=True)]
    return signal.correlation([x.astype(np.float64) for x in series], "lwf").numpy()


def _numpy_olm(c):
    values, vectors = np.linalg.eigh(c)
    log = (vectors * np.log(values)[:, None]) @ vectors.swapaxes(-1, -2)
    return np.sqrt(2) * log[:, *np.triu_indices(c.shape[-1], 1)]


def _olm_vectors(device):
    c = connectomes()
    ours = partial(Correlation("OLM").to_vector, torch.from_numpy(c).to(device))
    return {OURS: ours, "NumPy": partial(_numpy_olm, c)}


def _scipy_cdist(x):
    table = np.zeros((len(x), len(x)))
    for i, j in zip(*np.triu_indices(len(x), 1), strict=True):
        table[i, j] = np.linalg.norm(subspace_angles(x[i], x[j]))
    return table + table.T


def _grassmann_cdist(count, n, p, device):
    x = Grassmann().random(count, n, p, dtype=torch.float64).data
    ours = partial(Grassmann().cdist, x.to(device))
    return {OURS: ours, "SciPy": partial(_scipy_cdist, x.numpy())}


def _stiefel_logmap(count, n, p, device):
    x, y = Stiefel().random(2, count, n, p, dtype=torch.float64).data.to(device)
    return {OURS: partial(Stiefel().logmap, x, y)}


def highlights():
    """No peer has the logarithm of Stiefel's embedded metric, so that is timed alone."""
    torch.manual_seed(0)
    if (MORE_DATA / "fmri_cni").is_dir():
        yield Case("OLM to_vector, 200 connectomes of 116×116", _olm_vectors)
    for count, n, p in (100, 22, 4), (40, 64, 16):
        yield Case(f"Grassmann cdist, {count} of {n}×{p}", partial(_grassmann_cdist, count, n, p))
    for count, n, p in (1, 22, 21), (64, 22, 4):
        yield Case(f"Stiefel logmap, {count} of {n}×{p}", partial(_stiefel_logmap, count, n, p))
