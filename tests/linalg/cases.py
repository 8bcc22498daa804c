"""Each public function of linalg, as a function of one batch of definite matrices."""

import torch

from riemspd import linalg


def definite(*shape, dtype=torch.float64):
    noise = torch.randn(*shape, 2 * shape[-1], dtype=dtype)
    return linalg.sym(noise @ noise.mH) / shape[-1]


def _projector(x):
    vectors = linalg.eigh(x).eigenvectors[..., :2]
    return vectors @ vectors.mH


FUNCTIONS = {
    "logm": linalg.logm,
    "floored logm": lambda x: linalg.logm(x, 1.0),
    "expm": linalg.expm,
    "sqrtm": linalg.sqrtm,
    "invsqrtm": linalg.invsqrtm,
    "powm": lambda x: linalg.powm(x, 0.3),
    "learned powm": lambda x: linalg.powm(x, linalg.mean_eigenvalue(x)),
    "rectify": lambda x: linalg.rectify(x, 1.0),
    "relative rectify": lambda x: linalg.rectify(x, linalg.mean_eigenvalue(x)),
    "eigh": _projector,
    "eigvalsh": linalg.eigvalsh,
    "generalized_eigh": lambda x: linalg.generalized_eigh(x, x.flip(-2, -1)).eigenvalues,
    "cholesky": linalg.cholesky,
    "congruence": lambda x: linalg.congruence(x[..., :2], x),
    "vech": lambda x: linalg.unvech(2 * linalg.vech(linalg.sqrtm(x))),
}
