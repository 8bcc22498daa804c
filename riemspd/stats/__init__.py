"""Statistics of points on any manifold."""
