"""Kernels that run along time. They are apart from the lane kernels, and so is their cache."""
