"""This package holds the hand-written CPU kernels. Importing any of its modules loads numba."""
