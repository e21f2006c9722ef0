"""An importable copy of the checkout, made with the standard library alone: no pip, no network.

As a program, it runs Python with the given arguments on such a copy.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


@contextlib.contextmanager
def staged():
    """Yields the copy's package folder, and an environment in which it is the one imported."""
    settings = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    with tempfile.TemporaryDirectory() as folder:
        for package, source in settings["tool"]["setuptools"]["package-dir"].items():
            shutil.copytree(CHECKOUT / source, Path(folder, *package.split(".")))
        record = Path(folder, "breakeven-0.dist-info")
        record.mkdir()
        (record / "METADATA").write_text("Metadata-Version: 2.1\nName: breakeven\nVersion: 0\n")
        with (record / "entry_points.txt").open("w") as file:
            groups = settings["project"]["entry-points"] | {"console_scripts": settings["project"]["scripts"]}
            for group, entries in groups.items():
                print(
                    f"[{group}]",
                    *(f"{name} = {value}" for name, value in entries.items()),
                    sep="\n",
                    file=file,
                )
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        yield Path(folder, "breakeven"), os.environ | {"PYTHONPATH": path}


if __name__ == "__main__":
    with staged() as (_, environment):
        sys.exit(subprocess.run([sys.executable, *sys.argv[1:]], env=environment, check=False).returncode)
