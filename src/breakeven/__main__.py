"""Run the command line, for `python -m breakeven`."""

from breakeven.cli import main

main()
