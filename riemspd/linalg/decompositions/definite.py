"""Eigenvalues that are known to be positive, even where the solver's rounding would hide them."""

import torch
from torch import Tensor

from riemspd import _torch, checks
from riemspd.backends import primitives
from riemspd.backends.table import choose, on_capable_device, relative_svd, widest
from riemspd.backends.tolerances import graded_resolution, solver_noise
from riemspd.linalg.calculus.graphs import opaque
from riemspd.linalg.errors import indefinite, refuse_matrices
from riemspd.linalg.tensors import extent


@opaque
def eigenpairs(x: Tensor, *, positive: bool) -> tuple[Tensor, Tensor]:
    """Unsorted eigenvalues and eigenvectors as constants, of matrices that may be ``positive``."""
    if positive:
        values, vectors, failed = _definite(x.detach())
    else:
        values, vectors, failed = primitives.eigh(x.detach(), True, False)
    refuse_matrices(x, failed, positive=positive)
    return values, vectors


@on_capable_device
def _definite(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A matrix with eigenvalues in the solver's noise is singular, or only badly scaled.

    The second happens when channels differ in unit, and its eigenvalues can still be found.
    """
    eps = torch.finfo(x.dtype).eps
    noise, lowest = solver_noise(x.shape[-1], eps), graded_resolution(eps)
    single = x.dtype in (torch.float32, torch.complex64)
    relative = getattr(choose("eigh", x), "RELATIVE_ACCURACY", False)
    pick_out = checks.can_look(x) and not _torch.transformed() and not relative

    # Where the suspects cannot be picked out, all matrices get the careful treatment.
    careful = single and not (pick_out or relative)
    values, vectors, failed = primitives.eigh(widest(x) if careful else x, True, False)
    if careful:
        values, vectors = values.float(), vectors.to(x.dtype)
    low, high = extent(values)
    if low > noise * high:
        return values, vectors, failed
    suspect = ~(values.amin(-1) > noise * values.amax(-1))
    if not checks.maybe(suspect):
        return values, vectors, failed
    failed = failed | (suspect & indefinite(x))
    if pick_out and not checks.maybe(failed):
        if single:
            exact, basis, _ = primitives.eigh(widest(x[suspect]), True, False)
        else:
            basis, roots, _ = relative_svd(primitives.cholesky(x[suspect], False)[0])
            exact = roots.square()
        values[suspect], vectors[suspect] = exact.to(values), basis.to(vectors)
    elif not (pick_out or careful or relative):
        lowest = noise
    lost = ~(values.amin(-1) > lowest * values.amax(-1))
    return values, vectors, failed if pick_out and checks.maybe(failed) else failed | lost
