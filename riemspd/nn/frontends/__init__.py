"""Layers from signals to matrices."""
