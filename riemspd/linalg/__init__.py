"""Batched functions of symmetric and Hermitian matrices, with exact derivatives.

``__all__`` is the interface for users. The other names serve the rest of the package.
"""

from riemspd._torch import transformed
from riemspd.backends.entries import (
    add_identity,
    diagonal,
    identity_like,
    is_symmetric,
    magnitude,
    sym,
)
from riemspd.backends.shapes import batch_shape
from riemspd.backends.table import limited, on_capable_device, use_backend, widest
from riemspd.linalg.calculus.graphs import Describable, opaque
from riemspd.linalg.calculus.operation import Gradients, Operation, gradients
from riemspd.linalg.calculus.scalar import Exp, Log, Power
from riemspd.linalg.decompositions.eigen import eigh, eigvalsh, generalized_eigh
from riemspd.linalg.decompositions.factors import (
    cholesky,
    decompose_definite,
    inverse_cholesky,
    orthonormalize,
    polar,
)
from riemspd.linalg.decompositions.lyapunov import lyapunov_root, solve_lyapunov
from riemspd.linalg.decompositions.pairs import (
    mean_relative_logm,
    relative_log_spectrum,
    relative_logm,
    squared_log_norm,
)
from riemspd.linalg.decompositions.spectrum import Spectrum, decompose
from riemspd.linalg.entries import dot, frobenius, lower_half, mean_eigenvalue, weighted_sum
from riemspd.linalg.errors import (
    MatrixError,
    check_square,
    check_symmetric,
    first_fault,
    indefinite,
    refuse_matrices,
)
from riemspd.linalg.few import on_few
from riemspd.linalg.functions import expm, invsqrtm, logm, powm, rectify, sqrtm
from riemspd.linalg.memory import (
    detached,
    factored,
    name_of,
    rearranged,
    remembered,
    with_factors_of,
)
from riemspd.linalg.products import congruence, gram, matmul
from riemspd.linalg.tensors import (
    TensorLike,
    as_tensor,
    differentiable,
    extent,
    first_index,
    full_precision,
    map_pair,
    replace_where,
)
from riemspd.linalg.vectors import (
    coordinates,
    from_coordinates,
    note_if_hermitian,
    refuse_hermitian,
    triangle_size,
    unvech,
    vech,
)

__all__ = [
    "MatrixError",
    "Operation",
    "add_identity",
    "cholesky",
    "congruence",
    "eigh",
    "eigvalsh",
    "expm",
    "full_precision",
    "generalized_eigh",
    "invsqrtm",
    "logm",
    "mean_eigenvalue",
    "orthonormalize",
    "powm",
    "rectify",
    "sqrtm",
    "sym",
    "unvech",
    "use_backend",
    "vech",
]
