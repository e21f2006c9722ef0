# A GitHub Actions job for a runner with no GPU. Save it under .github/workflows/.
name: placement
on: [push, pull_request]

jobs:
  placement:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # In your own repository, install breakeven from its wheel or git URL, and name your own tests.
      - run: pip install .
      # -rs prints why a test was inconclusive.
      - run: pytest -rs examples/placement
