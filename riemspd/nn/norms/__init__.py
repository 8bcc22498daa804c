"""Layers that keep statistics of their input."""
