"""This package holds the code that runs inside a worker process: timing, energy and timelines."""
