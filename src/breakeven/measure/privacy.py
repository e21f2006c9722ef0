"""Result files are passed on, so the text that goes into them says nothing of who ran it."""

import contextlib
import getpass
import os
import re
from pathlib import Path

from breakeven.core import host

SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|KEY", re.IGNORECASE)
# Anything shorter would also be found in innocent text.
SHORTEST_SECRET = 6


def _names(machine: str) -> dict[str, str]:
    """Each private name, and what stands in its place."""
    found = {} if host.name() in machine.split("-node") else {host.name(): machine}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        found[getpass.getuser()] = "<user>"
    with contextlib.suppress(RuntimeError):
        found[str(Path.home()).rstrip("/")] = "~"
    return found


def redact(text: str, machine: str) -> str:
    """A secret goes wherever it stands, and a name where it is a whole word."""
    if not text:
        return text
    secrets = {x for name, x in os.environ.items() if SECRET_NAME.search(name) and len(x) >= SHORTEST_SECRET}
    stand_ins = {"<user>": "<user>"} | _names(machine) | dict.fromkeys([*secrets, "<secret>"], "<secret>")
    patterns = [
        re.escape(each) if stand_ins[each] == "<secret>" else rf"(?<![^\W_]){re.escape(each)}(?![^\W_])"
        for each in sorted(filter(None, stand_ins), key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), lambda match: stand_ins[match[0]], text)


def settings(machine: str) -> dict[str, str]:
    return {name: redact(value, machine) for name, value in host.settings().items()}
