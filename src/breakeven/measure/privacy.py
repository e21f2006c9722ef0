"""Remove private names and secrets from the text that goes into result files, since people share them."""

import contextlib
import getpass
import os
import re
from pathlib import Path

from breakeven.core import host

SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|KEY", re.IGNORECASE)
# A shorter value would also match ordinary text.
MIN_SECRET_LENGTH = 6


def _private_names(machine: str) -> dict[str, str]:
    """Map the host name, the user name and the home folder to the text that replaces each."""
    found = {} if host.name() in machine.split("-node") else {host.name(): machine}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        found[getpass.getuser()] = "<user>"
    with contextlib.suppress(RuntimeError):
        found[str(Path.home()).rstrip("/")] = "~"
    return found


def redact(text: str, machine: str) -> str:
    """Replace each secret wherever it occurs, and each private name where it is a whole word."""
    if not text:
        return text
    secrets = {
        x for name, x in os.environ.items() if SECRET_NAME.search(name) and len(x) >= MIN_SECRET_LENGTH
    }
    replacements = (
        {"<user>": "<user>"} | _private_names(machine) | dict.fromkeys([*secrets, "<secret>"], "<secret>")
    )
    patterns = [
        re.escape(each) if replacements[each] == "<secret>" else rf"(?<![^\W_]){re.escape(each)}(?![^\W_])"
        for each in sorted(filter(None, replacements), key=len, reverse=True)
    ]
    return re.sub("|".join(patterns), lambda match: replacements[match[0]], text)


def settings(machine: str) -> dict[str, str]:
    """Return the environment variables that affect a measurement, with their values redacted."""
    return {name: redact(value, machine) for name, value in host.settings().items()}
