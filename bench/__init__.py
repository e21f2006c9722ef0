"""The suite as pytest-benchmark tests: `pytest bench`, or `pytest --pyargs breakeven.bench`."""
