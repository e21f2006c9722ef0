"""The version of breakeven, which every layer may record."""

__version__ = "0.2.0"
