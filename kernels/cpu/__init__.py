"""Hand-written CPU kernels. Importing a module from here loads numba."""
