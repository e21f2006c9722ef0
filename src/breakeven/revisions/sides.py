"""Lay out and build the two sides of a race."""

import contextlib
import filecmp
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from breakeven.core.errors import BadInput, printable
from breakeven.core.scratch import scratch_folder
from breakeven.core.source_tree import SourceTree
from breakeven.revisions import git, installed

QUOTED_LINES = 5  # of a build that fails


class CheckoutBroken(Exception):
    """The revision builds and loads, but the checkout does not. The message says why."""


@dataclass(frozen=True)
class Sides:
    """Holds the checkout and the revision, and how their files differ."""

    ours: SourceTree
    theirs: SourceTree
    their_files: frozenset[str]
    our_files: frozenset[str]  # without those that git ignores
    changed: list[str]
    installed_files: frozenset[Path]  # those of the repository's packages, in Python's own folders
    is_built: bool


def _is_same(first: Path, second: Path) -> bool:
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and first.readlink() == second.readlink()
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _share(checkout: Path, folder: Path, names: list[str]) -> None:
    """Give the revision links to these of the checkout's ignored files, unless it has its own."""
    for name in names:
        link = folder / name
        if link.name != "__pycache__" and link.parent.is_dir() and not os.path.lexists(link):
            link.symlink_to(checkout / name)


def _build(command: str, folder: Path, **environment: str) -> str | None:
    """Run the command in the folder, and return why it failed, if it did."""
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env=environment | os.environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    said = printable(" ".join(" ".join(os.fsdecode(done.stdout).splitlines()[-QUOTED_LINES:]).split()))
    return (
        f"--build exited with status {done.returncode}: {said or 'it printed nothing'}"
        if done.returncode
        else None
    )


@contextlib.contextmanager
def two_sides(checkout: Path, revision: str, build: str | None) -> Iterator[Sides]:
    """Yield the checkout and a temporary copy of the revision, both built."""
    commit = git.commit_of(checkout, revision)
    with scratch_folder() as scratch:
        scratch = scratch.resolve()
        folder = scratch / "tree"
        files = {folder: frozenset(git.export(checkout, commit, folder))}
        files[checkout] = frozenset(
            x for x in git.working_files(checkout) if not (checkout / x).is_relative_to(scratch)
        )
        every = files[folder] | files[checkout]
        changed = sorted(name for name in every if not _is_same(checkout / name, folder / name))
        names = {name for side in files for name in installed.project_names(side, files[side])}
        # A build would write through a link into the checkout, so it sees only virtual environments.
        ignored = list(git.working_files(checkout, are_ignored=True))
        _share(checkout, folder, [x for x in ignored if not build or (checkout / x / "pyvenv.cfg").exists()])
        packages, trees = installed.own_packages([*files], names, every), {}
        # The checkout is built last, so that a package which the build installs is left as the checkout's.
        for side, label in ((folder, commit), (checkout, "")):
            before, own = packages, scratch / (label or "checkout")
            (own / "site").mkdir(parents=True)
            if build:
                # The copy has no .git to take a version from.
                versions = {"SETUPTOOLS_SCM_PRETEND_VERSION": f"0+g{label}"} if label else {}
                if failure := _build(build, side, **versions):
                    raise BadInput(f"at {revision}, {failure}") if label else CheckoutBroken(failure)
                packages = installed.own_packages([*files], names, every)
                _share(checkout, folder, ignored)
            for name, package in packages.items():
                if package.is_editable:
                    continue
                if package != before.get(name):
                    installed.copy(package, own / "site")
                else:
                    installed.lay_out(package, own / "site", side, files[side], every)
            trees[side] = SourceTree(checkout, side, label, own, frozenset(installed.top_names(packages)))
        copies = frozenset(each.root / file for each in packages.values() for file in each.files)
        yield Sides(
            trees[checkout], trees[folder], files[folder], files[checkout], changed, copies, bool(build)
        )
