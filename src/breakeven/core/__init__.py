"""This package defines what all layers share: cases, dtypes, targets, errors and facts about the host."""
