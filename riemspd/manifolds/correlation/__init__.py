"""Correlation matrices: the manifold, and a file for each metric."""

from riemspd.manifolds.correlation.manifold import Correlation

__all__ = ["Correlation"]
