"""Result files are passed on, so the text that goes into them says nothing of who ran it."""

import contextlib
import getpass
import os
import re
from pathlib import Path

from breakeven import host

SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|KEY", re.IGNORECASE)
# Anything shorter would also be found in innocent text.
SHORTEST_SECRET = 6


def _private(machine: str) -> dict[str, str]:
    """Each private text, and what stands in its place."""
    found = {host.name(): machine}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        found[getpass.getuser()] = "<user>"
    with contextlib.suppress(RuntimeError):
        found[str(Path.home()).rstrip("/")] = "~"
    secrets = [value for name, value in os.environ.items() if SECRET_NAME.search(name)]
    return found | {value: "<secret>" for value in secrets if len(value) >= SHORTEST_SECRET}


def redact(text: str, machine: str) -> str:
    if not text:
        return text
    private = _private(machine)
    longest_first = sorted(filter(None, private), key=len, reverse=True)
    whole = [rf"(?<![^\W_<]){re.escape(each)}(?![^\W_]|>)" for each in longest_first]
    return re.sub("|".join(whole), lambda match: private[match[0]], text)


def settings(machine: str) -> dict[str, str]:
    return {name: redact(value, machine) for name, value in host.settings().items()}
