"""From the rows of two machines, or two runs, to what differs between them."""
