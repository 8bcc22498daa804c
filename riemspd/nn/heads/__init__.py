"""Layers from matrices to vectors and logits."""
