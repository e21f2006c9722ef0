"""The row and the result file."""
