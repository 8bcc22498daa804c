"""Layers from matrices to matrices."""
