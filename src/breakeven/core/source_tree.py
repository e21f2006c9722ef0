"""Make a worker import from one version of the user's repository, and list the files that it uses."""

import contextlib
import functools
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import util
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

import psutil

FILE_EVENTS = frozenset(["open", "ctypes.dlopen", "subprocess.Popen", "os.system", "os.posix_spawn"])


@dataclass(frozen=True)
class SourceTree:
    """A source tree is one version of the user's repository: the checkout's files, or a commit's."""

    checkouts: tuple[Path, ...]  # the working tree, and its copy if it was built in one
    folder: Path  # where this version's files are
    commit: str  # abbreviated, and empty for the checkout itself
    own: Path  # a temporary folder for this version alone
    installed: frozenset[str]  # the top-level modules that were installed from the repository

    @property
    def site(self) -> Path:
        """Return the folder with this version's copy of the installed packages."""
        return self.own / "site"

    def in_checkout(self, path: str | Path) -> Path | None:
        """Return the path's name within the checkout, or None if the path is not the checkout's."""
        real = Path(path).resolve()
        for root in self.checkouts:
            # A virtual environment may lie inside the checkout, and so may the temporary folder.
            others = (x for x in (Path(sys.prefix).resolve(), self.own.parent) if root in x.parents)
            if real.is_relative_to(root) and not any(map(real.is_relative_to, others)):
                return real.relative_to(root)
        return None

    def counterpart(self, path: str | Path) -> Path | None:
        """Return where this version has a path of the checkout, or None if the path is not the checkout's."""
        name = self.in_checkout(path)
        return name and self.folder / name

    def redirect_imports(self) -> None:
        """Make this process import the user's modules from this version, however they were installed.

        It also moves to this version's working folder, so that a relative path finds this version's data.
        """
        sys.dont_write_bytecode = True
        sys.path = [str(self.site), *(str(self.counterpart(each) or each) for each in sys.path)]
        sys.meta_path.insert(0, self)
        own = [each for each in sys.path if Path(each).is_relative_to(self.folder)]
        for_children = [str(self.site), *own, str(self.folder), os.environ.get("PYTHONPATH", "")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, for_children))
        os.environ["TORCH_EXTENSIONS_DIR"] = str(self.own / "torch")  # torch keeps one build under each name
        if (folder := self.counterpart(Path.cwd())) and folder.is_dir():
            os.chdir(folder)
        _list_of(self.own)  # opening it must not itself be heard
        sys.addaudithook(self._heard)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """Find a module for Python's import system. breakeven itself is never redirected."""
        if name.partition(".")[0] == "breakeven":
            return None
        if name in self.installed:
            spec = PathFinder.find_spec(name, [str(self.site)])
        else:
            specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
            if not ((spec := next(filter(None, specs), None)) and spec.has_location and spec.origin):
                return spec
            if (file := self.counterpart(spec.origin)) and file != Path(spec.origin).resolve():
                spec = util.spec_from_file_location(name, file) if file.exists() else None
        if not spec:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        self._record(spec.origin or "")
        return spec

    def _heard(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in FILE_EVENTS:
            return
        is_command = event == "subprocess.Popen" and isinstance(arguments[1], list | tuple)
        for each in arguments[1] if is_command else arguments[:1]:
            if isinstance(each, str | bytes | os.PathLike):
                text = os.fsdecode(each)
                for path in {text, *(text.split() if is_command or event == "os.system" else ())}:
                    self._record(path)

    def _record(self, path: str) -> None:
        descriptor, known = _list_of(self.own)
        if path not in known:
            known.add(path)
            with contextlib.suppress(OSError):  # this runs within the user's own calls
                os.write(descriptor, os.fsencode(Path(path).absolute()) + b"\0")

    def record_libraries(self) -> None:
        """List this process's native libraries, which Python may not have seen being loaded."""
        with contextlib.suppress(AttributeError, psutil.Error):  # macOS does not tell
            for each in psutil.Process().memory_maps():
                self._record(each.path)

    def used_files(self) -> set[Path]:
        """Return the real paths of the files that this version's workers have imported, read or run."""
        (listing := self.own / "used").touch()
        paths = map(os.path.realpath, set(os.fsdecode(listing.read_bytes()).split("\0")))
        files = filter(os.path.isfile, paths)  # Path raises for a word that is too long to be a name
        return {Path(each) for each in files if not each.startswith(("/proc/", "/sys/"))}


@functools.cache
def _list_of(own: Path) -> tuple[int, set[str]]:
    """Return the open file in which this process lists the paths that it uses, and those listed so far."""
    return os.open(own / "used", os.O_WRONLY | os.O_APPEND | os.O_CREAT), set()
