"""Hypothesis strategies, and the laws that every metric must obey. Needs ``riemspd[testing]``."""

from riemspd._extras import requires_extra

with requires_extra("testing"):
    from riemspd.testing.laws import LAWS
    from riemspd.testing.run import check_law, check_laws, laws_for
    from riemspd.testing.sample import LawViolation
    from riemspd.testing.strategies import (
        batch_shapes,
        correlation_matrices,
        manifold_points,
        spd_matrices,
        stiefel_points,
        tangent_vectors,
    )

__all__ = [
    "LAWS",
    "LawViolation",
    "batch_shapes",
    "check_law",
    "check_laws",
    "correlation_matrices",
    "laws_for",
    "manifold_points",
    "spd_matrices",
    "stiefel_points",
    "tangent_vectors",
]
