"""The vocabulary that every other layer shares: cases, dtypes, targets, errors and facts about the host."""
