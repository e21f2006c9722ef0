"""This package runs collectives on several ranks, and whole runs across several nodes."""
