"""A model or a config as a list of operations."""
