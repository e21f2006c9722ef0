"""This module holds the version of breakeven, so that any layer can record it."""

__version__ = "0.2.0"
