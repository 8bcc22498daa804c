"""Filling in missing channels with what the other channels predict, plus what they cannot.

For a covariance S and the observed channels O, the missing ones M are B = S_MO S_OO⁻¹ times the
observed, plus a residual whose covariance is S_MM - B S_OM. Leaving the residual out would make the
trial singular. With it, a trial whitened by S is ordinary in the missing directions, so a decoder
finds no evidence there.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import dct, idct
from torch import Tensor

from riemspd import linalg
from riemspd.signal.series import center


class _Regression(NamedTuple):
    whitener: Tensor  # of the observed channels
    loadings: Tensor  # of the missing channels on the whitened ones
    residual: Tensor  # the covariance of what these leave


def _regression(covariance: Tensor, missing: Tensor, observed: Tensor, ridge: float) -> _Regression:
    s = covariance + torch.diag(ridge * linalg.diagonal(covariance))
    whitener = s[observed][:, observed]
    if len(observed):
        whitener = linalg.inverse_cholesky(whitener)
    loadings = s[missing][:, observed] @ whitener.mH
    return _Regression(
        whitener, loadings, linalg.sym(s[missing][:, missing] - loadings @ loadings.mH)
    )


def _power(white: Tensor, ridge: float) -> Tensor:
    """How large whitened covariances are in a typical direction, ``(trials, 1, 1)``."""
    if not white.shape[-1]:
        return torch.ones(len(white), 1, 1, dtype=torch.float64, device=white.device)
    values = linalg.eigvalsh(linalg.sym(white))
    median, mean = values.median(-1).values, values.mean(-1)
    # With fewer samples than channels, most directions hold nothing.
    return median.where(median > ridge * mean, mean)[:, None, None]


def fill_matrices(
    x: Tensor, covariance: Tensor, missing: Tensor, observed: Tensor, ridge: float
) -> Tensor:
    """Covariances ``(trials, C, C)`` with new rows and columns at the indices ``missing``."""
    whitener, loadings, residual = _regression(covariance.to(x.dtype), missing, observed, ridge)
    seen, weights = x[:, observed][:, :, observed], loadings @ whitener
    across, filled = weights @ seen, x.clone()
    within = across @ weights.mH + _power(whitener @ seen @ whitener.mH, ridge) * residual
    filled[:, missing[:, None], observed] = across
    filled[:, observed[:, None], missing] = across.mH
    filled[:, missing[:, None], missing] = linalg.sym(within)
    return filled


def fill_signals(
    x: Tensor, covariance: Tensor, missing: Tensor, observed: Tensor, ridge: float, spectral: bool
) -> Tensor:
    """Signals ``(trials, C, T)``, or if ``spectral`` their cosine coefficients, with new rows.

    The residual is a whitened channel of the same trial, with the signs of its cosine coefficients
    scrambled. So it has a likely spectrum, and the result depends on no other trial.
    """
    whitener, loadings, residual = _regression(covariance, missing, observed, ridge)
    white, n_samples = whitener @ center(x[:, observed]), x.shape[-1]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (n_samples, len(missing))).T
    scrambled = np.tile(signs, (len(x), 1, 1))  # white noise, if no channel is left
    if len(observed):
        # The last rows are what the earlier channels do not explain, as a residual is.
        source = white[:, -1 - np.arange(len(missing)) % len(observed)].numpy()
        scrambled *= source if spectral else dct(source, norm="ortho")
        scrambled = scrambled if spectral else idct(scrambled, norm="ortho")
    noise = torch.nn.functional.normalize(center(torch.from_numpy(scrambled)), dim=-1, eps=1e-300)
    seen = linalg.gram(white) / n_samples if len(observed) else white[..., :0]
    size = _power(seen, ridge) * n_samples
    filled = x.clone()
    filled[:, missing] = loadings @ white + size.sqrt() * (linalg.cholesky(residual) @ noise)
    return filled
