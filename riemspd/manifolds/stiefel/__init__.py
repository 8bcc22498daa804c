"""Matrices with orthonormal columns: the manifold, its geodesics, and the search for one."""

from riemspd.manifolds.stiefel.manifold import Stiefel

__all__ = ["Stiefel"]
