"""This package predicts times from one machine's rows, at measured shapes and at unmeasured ones."""
