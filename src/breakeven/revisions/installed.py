"""Give each side its own copy of the packages that were installed from the repository."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote, urlparse

PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
PROJECT_NAME = re.compile(r"""\bname\s*=\s*["']?([\w.-]+)""")


class Package(NamedTuple):
    """Describes an installed distribution of the repository's."""

    root: Path  # the folder that it was installed in
    files: list[PurePath]  # within that
    installed_at: int  # in nanoseconds
    is_editable: bool
    recorded: list[Path]  # all that the installer wrote, with its scripts and its metadata


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def project_names(folder: Path, files: Iterable[str]) -> set[str]:
    """Return the names that the packaging files of a side mention."""
    texts = ((folder / x).read_text(errors="replace") for x in files if PurePath(x).name in PROJECT_FILES)
    return {_normal(name) for text in texts for name in PROJECT_NAME.findall(text)}


def _source_root(files: Iterable[PurePath], sources: Collection[str]) -> str | None:
    """Return the folder of a side that holds these installed modules, such as `src/`, if there is one."""
    modules = tuple(f"/{each}" for each in files if each.suffix == ".py")
    matches = (f"/{name}" for name in sources if f"/{name}".endswith(modules))
    roots = [name.removesuffix(max(filter(name.endswith, modules), key=len)) for name in matches]
    return min(set(roots), key=lambda root: (-roots.count(root), len(root))).lstrip("/") if roots else None


def own_packages(
    folders: Collection[Path], names: Collection[str], sources: Collection[str]
) -> dict[str, Package]:
    """Return the distributions that came from one of these folders, or from a wheel of one of these names."""
    found: dict[str, Package] = {}
    for each in metadata.distributions():
        origin = json.loads(each.read_text("direct_url.json") or "{}")
        place = Path(unquote(urlparse(origin.get("url", "")).path)).resolve()
        is_local = origin.get("url", "").startswith("file:") and any(map(place.is_relative_to, folders))
        name = _normal(each.name or "")
        if name == "breakeven" or name in found or not (is_local or name in names) or not each.files:
            continue
        root = Path(str(each.locate_file(""))).resolve()
        listed = [PurePath(x) for x in each.files if ".." not in x.parts and (root / x).is_file()]
        files = [x for x in listed if x.suffix != ".pyc" and not x.parts[0].endswith("-info")]
        has_modules = any(x.suffix == ".py" for x in files)
        is_editable = origin.get("dir_info", {}).get("editable", False)
        # Another project's name or wheel may stand in the repository too, but then its modules do not.
        if root not in folders and (
            is_editable or not has_modules or _source_root(files, sources) is not None
        ):
            recorded = [Path(os.path.normpath(root / x)) for x in each.files if (root / x).is_file()]
            changed_at = max(((root / x).stat().st_ctime_ns for x in listed), default=0)
            found[name] = Package(root, files, changed_at, is_editable, recorded)
    return found


def top_names(packages: Mapping[str, Package]) -> Iterator[str]:
    """Yield the names of the top-level modules that `lay_out` provides."""
    for package in (each for each in packages.values() if not each.is_editable):
        for file in package.files:
            if file.parts[1:] == ("__init__.py",) or (not file.parts[1:] and file.suffix in (".py", ".so")):
                yield file.parts[0].partition(".")[0]


def copy(package: Package, site: Path) -> None:
    """Keep the package as it is installed now, which is as a side's build has left it."""
    for file in package.files:
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(package.root / file, site / file)


def lay_out(package: Package, site: Path, folder: Path, own: Collection[str], every: Collection[str]) -> None:
    """Put a side's source in `site`, with links to what only the installed package has, such as extensions.

    `own` are the names of that side's files, and `every` those of both sides.
    """
    if (root := _source_root(package.files, own)) is not None:
        for top in {file.parts[0] for file in package.files}:
            if (source := folder / root / top).is_dir():
                skipped = shutil.ignore_patterns("__pycache__")
                shutil.copytree(source, site / top, symlinks=True, ignore=skipped, dirs_exist_ok=True)
            elif source.is_file():
                shutil.copy2(source, site / top, follow_symlinks=False)
    endings = {
        "/".join(parts[at:]) for name in every for parts in [name.split("/")] for at in range(len(parts))
    }
    for file in package.files:
        if str(file) not in endings and not os.path.lexists(site / file):
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            (site / file).symlink_to(package.root / file)


def _uninstall(package: Package) -> None:
    for file in package.recorded:
        file.unlink(missing_ok=True)
    folders = {x for file in package.recorded for x in file.parents if package.root in x.parents}
    for folder in sorted(folders, reverse=True):
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        with contextlib.suppress(OSError):  # it has another package's files too
            folder.rmdir()


@contextlib.contextmanager
def restored(find: Callable[[], dict[str, Package]], store: Path) -> Iterator[None]:
    """Put these packages back as they were, as a build may have installed them from a temporary folder."""
    store.mkdir()
    before = find()
    files = [(name, file) for name, package in before.items() for file in package.recorded]
    saved = [shutil.copy2(file, store / str(number)) for number, (_, file) in enumerate(files)]
    try:
        yield
    finally:
        after = find()
        replaced = {name for name in before | after if before.get(name) != after.get(name)}
        for name in replaced & after.keys():
            _uninstall(after[name])
        for (name, file), kept in zip(files, saved, strict=True):
            if name in replaced:
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(kept, file)
