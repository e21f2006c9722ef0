"""Lay out and build the two sides of a race."""

import contextlib
import filecmp
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from breakeven.core.errors import BadInput, printable
from breakeven.core.scratch import scratch_folder
from breakeven.core.source_tree import SourceTree
from breakeven.revisions import git, installed

QUOTED_LINES = 5  # of a build that fails
COMPILER_ERROR = re.compile(r"\d\)?: (fatal )?error|^\s*(error\[|fatal: |\w+Error: )")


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
    built_at: int | None  # when the builds began, in nanoseconds on the file system's clock


def _is_same(first: Path, second: Path) -> bool:
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and first.readlink() == second.readlink()
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _copy(checkout: Path, folder: Path, names: Iterable[str]) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):  # git lists another repository as a whole
            shutil.copytree(checkout / name, folder / name, symlinks=True)
        else:
            shutil.copy(checkout / name, folder / name, follow_symlinks=False)


def _share(checkout: Path, folder: Path, names: Iterable[str]) -> None:
    """Give a side links to these of the checkout's ignored files, unless it has its own."""
    for name in names:
        link = folder / name
        if link.name != "__pycache__" and link.parent.is_dir() and not os.path.lexists(link):
            link.symlink_to(checkout / name)


def _hides_module(path: Path) -> bool:
    """Return whether this is the name of an extension that Python would prefer to a module beside it."""
    return path.suffix == ".so" and path.with_name(f"{path.name.partition('.')[0]}.py").exists()


def _build(command: str, folder: Path, version: str) -> str | None:
    """Run the command in the folder, and return why it failed, if it did."""
    done = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env={"SETUPTOOLS_SCM_PRETEND_VERSION": version} | os.environ,  # there is no .git to take one from
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    if not done.returncode:
        return None
    lines = os.fsdecode(done.stdout).splitlines()
    # pip ends with lines of its own, far below the compiler's.
    quoted = list(filter(COMPILER_ERROR.search, lines))[:QUOTED_LINES] or lines[-QUOTED_LINES:]
    said = printable(" ".join(" ".join(quoted).split())) or "it printed nothing"
    return f"--build exited with status {done.returncode}: {said} (it ran in a clean copy, which has no .git)"


@contextlib.contextmanager
def two_sides(checkout: Path, revision: str, build: str | None) -> Iterator[Sides]:
    """Yield the checkout and a temporary copy of the revision, both built."""
    commit = git.commit_of(checkout, revision)
    with scratch_folder() as scratch, contextlib.ExitStack() as undo:
        scratch = scratch.resolve()
        # A build in the working tree could keep old objects, which the revision's build does not have.
        ours, theirs = scratch / "ours" if build else checkout, scratch / "base"
        files = {theirs: frozenset(git.export(checkout, commit, theirs))}
        files[ours] = frozenset(
            x for x in git.working_files(checkout) if not (checkout / x).is_relative_to(scratch)
        )
        every = files[theirs] | files[ours]
        changed = sorted(name for name in every if not _is_same(checkout / name, theirs / name))
        if build:
            _copy(checkout, ours, files[ours])
        names = {name for side in files for name in installed.project_names(side, files[side])}
        own_packages = functools.partial(installed.own_packages, [checkout, *files], names, every)
        if build:
            undo.enter_context(installed.restored(own_packages, scratch / "installed"))
        ignored, packages, trees = list(git.working_files(checkout, are_ignored=True)), own_packages(), {}
        built_at = scratch.stat().st_ctime_ns if build else None
        # The checkout is built last, so that the scripts which a build installs are its own.
        for side, label in ((theirs, commit), (ours, "")):
            before, own = packages, scratch / (label or "checkout")
            (own / "site").mkdir(parents=True)
            if build:
                # A build would write through a link into the checkout, so it sees only virtual environments.
                _share(checkout, side, (x for x in ignored if (checkout / x / "pyvenv.cfg").exists()))
                if failure := _build(build, side, f"0+{label or 'checkout'}"):
                    raise BadInput(f"at {revision}, {failure}") if label else CheckoutBroken(failure)
                packages = own_packages()
            _share(checkout, side, (x for x in ignored if not (build and _hides_module(side / x))))
            for name, package in packages.items():
                if package.is_editable:
                    continue
                if package != before.get(name):
                    installed.copy(package, own / "site")
                else:
                    installed.lay_out(package, own / "site", side, files[side], every)
            trees[side] = SourceTree(
                (checkout, ours), side, label, own, frozenset(installed.top_names(packages))
            )
        copies = frozenset(each.root / file for each in packages.values() for file in each.files)
        yield Sides(trees[ours], trees[theirs], files[theirs], files[ours], changed, copies, built_at)
