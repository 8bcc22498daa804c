"""Derivatives: of functions of a matrix, of our operations, and in compiled graphs."""
