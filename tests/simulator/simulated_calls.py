"""Logs the form of each call that a fake library receives, for checking against the real one."""

import functools
import json
import os
from pathlib import Path


@functools.cache
def log(path, positional=None, keywords=()):
    if name := os.environ.get("SIMULATOR_CALL_LOG"):
        with Path(name).open("a") as file:
            file.write(json.dumps([path, positional, keywords]) + "\n")


def real(path):
    """Says what the decorated fake stands for. A method's `self` counts as a positional argument."""

    def decorate(fake):
        @functools.wraps(fake)
        def logged(*arguments, **keywords):
            log(path, len(arguments) - (fake.__name__ == "__init__"), tuple(keywords))
            return fake(*arguments, **keywords)

        return logged

    return decorate
