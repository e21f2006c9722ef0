"""Check that a race has seen the change: that each side ran its own code, and not one build or copy of it."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from breakeven.core.errors import BadInput
from breakeven.core.scratch import PREFIX
from breakeven.core.source_tree import SourceTree
from breakeven.revisions.sides import Sides

NATIVE = re.compile(r".*\.(so(\.[\d.]+)?|dylib|cubin|fatbin|ptx|hsaco|metallib)")
EXECUTABLE_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")
# Nothing is built from these: prose, pictures, tests, and the settings of git and of CI.
INERT = re.compile(
    r"(.*\.(md|rst|png|jpe?g|svg|pdf|ipynb)|(.*/)?(licen[cs]e|changelog|changes|news|readme|authors)(\.txt)?"
    r"|(docs?|tests?)/.*|(.*/)?(tests?/.*|test_[^/]*|conftest)\.py"
    r"|(.*/)?\.(git|pre-commit|readthedocs)[^/]*(/.*)?|mkdocs\.ya?ml)",
    re.IGNORECASE,
)
BUILD_SCRIPT_WORDS = frozenset(["build", "builder", "setup", "gen", "generate", "codegen", "ffi", "cffi"])
SYSTEM_FOLDERS = (
    "/usr/lib",
    "/usr/bin",
    "/lib",
    "/bin",
    "/sbin",
    "/opt",
    "/System",
    "/usr/local/cuda",
    "/nix",
)
MAX_NAMED = 3
BUILD_ADVICE = 'give --build the command that builds a side, such as --build make or --build "pip install ."'


class Review(NamedTuple):
    """Says what a race has seen of the change."""

    ran_other_code: bool  # a side used a file that the other has not, or has in another form
    unused: list[str]  # the changed files that might matter, but that neither side used


def listed(names: Iterable[object]) -> str:
    every = list(map(str, names))
    return ", ".join(every[:MAX_NAMED]) + (f" and {len(every) - MAX_NAMED} more" if every[MAX_NAMED:] else "")


def _is_native(path: Path) -> bool:
    if NATIVE.fullmatch(path.name):
        return True
    with path.open("rb") as file:
        return file.read(4) in EXECUTABLE_STARTS


def _is_system(path: Path) -> bool:
    """Return whether this is a file of Python, of another package, of the system or of a compile cache."""
    folders = (*SYSTEM_FOLDERS, *(str(Path(x).resolve()) for x in (sys.prefix, sys.base_prefix)))
    return str(path).startswith(folders) or "-packages" in str(path) or f"/{PREFIX}" in str(path)


def _is_installed_by_build(sides: Sides, path: Path) -> bool:
    """Return whether a build wrote this file, as `make install` does. pip also installs dependencies."""
    is_new = sides.built_at is not None and path.stat().st_ctime_ns >= sides.built_at
    return is_new and "-packages" not in str(path) and f"/{PREFIX}" not in str(path)


def _names(tree: SourceTree, used: Iterable[Path], files: Iterable[str]) -> set[str]:
    """Return those of a side's files that were used, in its own folder or as copies in its packages."""
    own = {str(x.relative_to(tree.folder)) for x in used if x.is_relative_to(tree.folder)}
    copies = tuple(f"/{x.relative_to(tree.site)}" for x in used if x.is_relative_to(tree.site))
    return {name for name in files if name in own or f"/{name}".endswith(copies)}


def _shared_builds(sides: Sides, ours: set[Path], theirs: set[Path]) -> Iterator[Path]:
    """Yield the built or generated code that the revision ran, although it was not made from the revision."""
    committed = (
        set() if sides.built_at else _names(sides.theirs, theirs, sides.their_files) - {*sides.changed}
    )
    yield from (Path(name) for name in sorted(committed) if _is_native(sides.theirs.folder / name))
    for path in sorted(theirs):
        in_checkout = sides.theirs.in_checkout(path)
        if in_checkout or path in sides.installed_files:
            is_generated = path.suffix == ".py" and str(in_checkout) not in sides.our_files
            if (is_generated and "version" not in path.stem.split("_")) or _is_native(path):
                yield in_checkout or path
        elif (
            path in ours
            and (not _is_system(path) or _is_installed_by_build(sides, path))
            and _is_native(path)
        ):
            yield path


def _names_a_build(name: str, builds: list[Path]) -> bool:
    return any(each.name.startswith(f"{PurePath(name).stem}.") for each in builds)


def _may_be_built(sides: Sides, name: str, builds: list[Path]) -> bool:
    """Return whether a build may depend on this unused file. An ordinary module of a package is none."""
    path = PurePath(name)
    is_module = path.suffix == ".py" and str(path.with_name("__init__.py")) in sides.our_files
    return not is_module or _names_a_build(name, builds) or bool(BUILD_SCRIPT_WORDS & {*path.stem.split("_")})


def _stray_copies(sides: Sides, unused: Iterable[str], used: set[Path]) -> Iterator[tuple[str, Path]]:
    """Yield each changed module of a package that was imported from somewhere else than either side."""
    for name in (PurePath(each) for each in unused if each.endswith(".py")):
        packages = [x for x in name.parents if str(x / "__init__.py") in sides.our_files | sides.their_files]
        ending = f"/{name.relative_to(packages[-1].parent) if packages else name.name}"
        versions = [
            x.read_bytes() for tree in (sides.ours, sides.theirs) if (x := tree.folder / name).is_file()
        ]
        for path in (
            x for x in used if str(x).endswith(ending) and not x.is_relative_to(sides.theirs.own.parent)
        ):
            is_elsewhere = not sides.ours.counterpart(path) and "/breakeven/" not in str(path)
            if is_elsewhere and (packages or path.read_bytes() in filter(None, versions)):
                yield str(name), path


def review(sides: Sides) -> Review:
    """Review what the sides have used so far. Raise BadInput if both ran one copy of changed code."""
    ours, theirs = sides.ours.used_files(), sides.theirs.used_files()
    # The revision can reach the checkout's files by their absolute paths, and then sees no change.
    seen = _names(sides.ours, ours - theirs, sides.changed) | _names(sides.theirs, theirs, sides.changed)
    unused = [name for name in sides.changed if name not in seen and not INERT.fullmatch(name)]
    builds = list(_shared_builds(sides, ours, theirs))
    sources = [name for name in unused if _may_be_built(sides, name, builds)]
    # Code that compiles a source on import reads it, and may still load the other side's cached build.
    sources += [name for name in sorted(seen) if not name.endswith(".py") and _names_a_build(name, builds)]
    if builds and sources:
        advice = "--build must make it in the folder that it runs in" if sides.built_at else BUILD_ADVICE
        raise BadInput(
            f"{listed(sources)} changed, but both sides would run the same build of {listed(builds)}: "
            + advice
        )
    for name, path in _stray_copies(sides, unused, ours | theirs):
        raise BadInput(f"{name} changed, but both sides import {path} instead: uninstall that copy")
    if sides.built_at and unused and _has_own_build(sides, theirs):
        return Review(True, [])
    return Review(bool(seen), unused)


def _has_own_build(sides: Sides, used: set[Path]) -> bool:
    """Return whether the revision ran native code that its build has made."""
    roots = sides.theirs.folder, sides.theirs.site
    return any(_is_native(path) for path in used if any(map(path.is_relative_to, roots)))
