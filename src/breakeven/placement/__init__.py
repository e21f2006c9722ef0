"""From rows to decisions."""
