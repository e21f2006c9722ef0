# A GitHub Actions job that races a pull request against its base. Save it under .github/workflows/.
name: speed
on: pull_request

# The checkout is a merge of the pull request into its base, which is therefore HEAD^1. The base branch
# itself may have moved on by the time of a re-run, and its changes would then count as the pull request's.
jobs:
  against-main:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the base must be in the clone, and its commit of each submodule too
          submodules: recursive
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # In your own repository, install breakeven from its wheel or git URL, and name your own file.
      - run: pip install .
      - run: breakeven run examples/score.py --against HEAD^1 --fail-above 5%
