"""Find what differs between the rows of two machines or two runs."""
