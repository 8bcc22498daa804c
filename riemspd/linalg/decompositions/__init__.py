"""Decompositions, and what is computed from them."""
