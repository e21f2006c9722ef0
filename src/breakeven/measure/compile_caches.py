"""Give a run its own caches of compiled code, and keep the built-in kernels from one run to the next."""

import contextlib
import hashlib
import os
import shutil
import sys
import time
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from breakeven import workloads
from breakeven.core import files, host
from breakeven.core.errors import BadInput
from breakeven.core.targets import Device
from breakeven.devices import installed_specs
from breakeven.measure.job import Job

VARIABLES = {name for spec in installed_specs() for name in spec.compile_caches}
# These libraries' caches hold no absolute paths of their own files, and so can move from run to run.
KEPT = {"numba": "NUMBA_CACHE_DIR", "jax": "JAX_COMPILATION_CACHE_DIR"}
MAX_KEPT_BYTES = 2**25  # jax compiles for each shape, and every run unpacks them all
MAX_AGE_S = 90 * 24 * 3600  # of another installation's kernels, as that may be gone
# The kept kernels only save time, so a run goes on without them.
UNAVAILABLE = OSError, RuntimeError, BadInput, zipfile.BadZipFile, zlib.error


def environment(folder: Path) -> dict[str, str]:
    return {name: str(folder / "cache" / name) for name in VARIABLES}


def point(folder: Path, cold: bool) -> None:
    """Point the link through which every worker finds its compile caches.

    A `cold` job gets empty caches. Any other job gets those that this run has filled so far.
    """
    link, empty, shared = folder / "cache", folder / "empty", folder / "shared"
    if empty.exists():  # a cold job has filled it
        with contextlib.suppress(shutil.Error):
            shutil.copytree(empty, shared, dirs_exist_ok=True)
    shutil.rmtree(empty, ignore_errors=True)
    for name in VARIABLES:
        ((empty if cold else shared) / name).mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(empty if cold else shared)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _archive(device: Device) -> Path:
    """Return the file for the kernels that this installation has compiled with the device's library.

    numba notices a change only in a kernel's own file, so the name covers all the source that it may call.
    """
    modules = (sys.modules[each.module] for each in metadata.entry_points(group="breakeven.workloads"))
    roots = {Path(__file__).parents[1], *(Path(x) for each in modules for x in getattr(each, "__path__", ()))}
    sources = sorted((str(x), x.stat().st_mtime_ns) for root in roots for x in root.rglob("*.py"))
    settings = sorted(pair for pair in os.environ.items() if pair[0].startswith("NUMBA_"))
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    owner = _digest(device.target.library, sys.prefix, __file__, host.cpu_name())
    return home / "breakeven" / f"{owner}-{_digest(sources, settings, sys.version, device.versions)}.zip"


def _size(cache: Path) -> int:
    return sum(each.stat().st_size for each in cache.rglob("*") if each.is_file())


def _remove_outdated(archive: Path) -> None:
    for each in archive.parent.glob("*-*.zip"):
        is_replaced = each.name.partition("-")[0] == archive.name.partition("-")[0]
        if is_replaced or time.time() - each.stat().st_mtime > MAX_AGE_S:
            each.unlink()


@contextlib.contextmanager
def _kept(device: Device, cache: Path, may_keep: bool) -> Iterator[None]:
    """Fill the cache from the archive, and store it again if it grows. Two runs never share numba's files."""
    archive = None
    try:
        shutil.unpack_archive(archive := _archive(device), cache)
    except UNAVAILABLE:
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir(parents=True, exist_ok=True)
    before = _size(cache)
    yield
    with contextlib.suppress(*UNAVAILABLE):
        if archive and may_keep and before < _size(cache) <= MAX_KEPT_BYTES:
            made = Path(shutil.make_archive(str(cache), "zip", cache))
            archive.parent.mkdir(0o700, parents=True, exist_ok=True)
            _remove_outdated(archive)
            files.replace(archive, made.read_bytes())


@contextlib.contextmanager
def with_kept_kernels(folder: Path, jobs: Sequence[Job]) -> Iterator[None]:
    """Lend the kept kernels to a run, and keep any new ones. Nothing is kept of a run of the user's code."""
    installed = [job for job in jobs if job.case.workload in workloads.installed()]
    devices = {job.target.library: job.device for job in installed if job.target.library in KEPT}
    with contextlib.ExitStack() as stack:
        for library, device in devices.items():
            stack.enter_context(_kept(device, folder / "shared" / KEPT[library], len(installed) == len(jobs)))
        yield
