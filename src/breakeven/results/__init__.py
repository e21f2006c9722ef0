"""Define the result row, read and write result files, and rank the targets in them."""
