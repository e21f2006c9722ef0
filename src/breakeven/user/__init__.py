"""Make workloads of the user's functions and models.

Importing this package loads no array library but numpy.
"""
