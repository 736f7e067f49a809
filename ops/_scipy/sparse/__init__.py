"""Sparse matrices whose values are live, and their solvers."""
