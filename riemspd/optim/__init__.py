"""Optimisers that keep each parameter on its manifold."""

from riemspd.optim.adam import RiemannianAdam
from riemspd.optim.projection import ProjectAverages, project_
from riemspd.optim.sgd import RiemannianSGD

__all__ = ["ProjectAverages", "RiemannianAdam", "RiemannianSGD", "project_"]
