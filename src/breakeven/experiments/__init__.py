"""The experiments explain why a device wins or loses.

`definitions` says which rows each experiment measures, and `findings` draws conclusions from those rows.
"""
