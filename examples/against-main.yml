# A GitHub Actions job that races a pull request against its base. Save it under .github/workflows/.
name: speed
on: pull_request

jobs:
  against-main:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the base branch must be in the clone
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # In your own repository, install breakeven from its wheel or git URL, and name your own file.
      - run: pip install .
      - run: breakeven run examples/score.py --against "origin/$GITHUB_BASE_REF" --fail-above 5%
