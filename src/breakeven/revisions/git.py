"""List the files of a checkout, and copy those of a commit, without touching the working tree."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from breakeven.core.errors import BadInput

SUBMODULE_MODE = "160000"
LFS_POINTER, MAX_POINTER_BYTES = b"version https://git-lfs", 1024


def git(folder: Path, *arguments: str, stdin: str = "", **environment: str) -> list[str]:
    """Run git in the folder, and return the items that it prints. Raise BadInput if it fails."""
    command, variables = ["git", "-C", str(folder), *arguments], os.environ | environment
    try:
        done = subprocess.run(
            command, env=variables, input=os.fsencode(stdin), capture_output=True, check=False
        )
    except FileNotFoundError:
        raise BadInput("--against needs git, which is not installed") from None
    if done.returncode:
        raise BadInput(f"git failed in {folder}: {' '.join(os.fsdecode(done.stderr).split())}")
    return list(filter(None, os.fsdecode(done.stdout).removesuffix("\n").split("\0")))


def top_folder(near: Path) -> Path:
    return Path(git(near, "rev-parse", "--show-toplevel")[0])


def commit_of(checkout: Path, revision: str) -> str:
    with contextlib.suppress(BadInput):
        return git(
            checkout, "rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^{{commit}}"
        )[0]
    raise BadInput(
        f"unknown revision {revision!r} in {checkout}. A clone made for CI may lack it: fetch it first, and "
        "name it with its remote, as in origin/main"
    )


def _index(repository: Path, **environment: str) -> tuple[list[str], dict[str, str]]:
    """Return the files of an index, and the commit of each of its submodules."""
    entries = [each.split("\t", 1) for each in git(repository, "ls-files", "-z", "--stage", **environment)]
    submodules = {name: facts.split()[1] for facts, name in entries if facts.startswith(SUBMODULE_MODE)}
    return [name for _, name in entries if name not in submodules], submodules


def working_files(repository: Path, are_ignored: bool = False) -> Iterator[str]:
    """Yield the files that are not ignored, or else the ignored files and folders, in submodules too."""
    tracked, submodules = _index(repository)
    flags = ["--ignored", "--directory"] if are_ignored else []
    yield from git(repository, "ls-files", "-z", "--others", "--exclude-standard", *flags)
    yield from () if are_ignored else (name for name in tracked if os.path.lexists(repository / name))
    for name in submodules:
        if (repository / name / ".git").exists():
            yield from (f"{name}/{each}" for each in working_files(repository / name, are_ignored))


def _is_lfs_pointer(path: Path) -> bool:
    return (
        path.is_file()
        and path.stat().st_size < MAX_POINTER_BYTES
        and path.read_bytes().startswith(LFS_POINTER)
    )


def _submodule(repository: Path, name: str, commit: str, recorded: str | None) -> Path | None:
    """Return the repository that has this commit of a submodule, or None if neither side has its files."""
    if (repository / name / ".git").exists():
        found = repository / name
        if recorded and git(found, "rev-parse", "HEAD") == [commit] != [recorded]:
            raise BadInput(
                f"the submodule {name} is not at the commit that the checkout records, so both sides would "
                "run the same code: run git submodule update --recursive"
            )
    elif recorded == commit:
        return None
    elif recorded:
        raise BadInput(
            f"the submodule {name} has changed, but is empty: run git submodule update --init --recursive"
        )
    else:  # the checkout has removed it, and git keeps its objects
        found = repository / git(repository, "rev-parse", "--git-path", f"modules/{name}")[0]
    with contextlib.suppress(BadInput):
        git(found, "cat-file", "-e", f"{commit}^{{commit}}", **_outside_work_tree(found))
        return found
    raise BadInput(
        f"the submodule {name} lacks the revision's commit: run git -C {name} fetch origin {commit}"
    )


def _outside_work_tree(repository: Path) -> dict[str, str]:
    """Return the variables with which git opens the objects of a submodule that has no folder any more."""
    return {} if (repository / ".git").exists() else {"GIT_DIR": ".", "GIT_WORK_TREE": "."}


def export(repository: Path, commit: str, folder: Path) -> list[str]:
    """Write the commit's files to the folder, with each submodule at its own commit. Return their names."""
    folder.mkdir(parents=True, exist_ok=True)
    own = _outside_work_tree(repository)
    with tempfile.TemporaryDirectory() as scratch:
        environment = own | {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        git(repository, "read-tree", commit, **environment)
        files, submodules = _index(repository, **environment)
        # A file of Git LFS that the checkout has not downloaded stays a pointer on both sides.
        pointers = {name for name in files if _is_lfs_pointer(repository / name)}
        for names, skip in ((pointers, "1"), (set(files) - pointers, "0")):
            command = "checkout-index", "--stdin", "-z", f"--prefix={folder}/"
            git(repository, *command, stdin="\0".join(names), GIT_LFS_SKIP_SMUDGE=skip, **environment)
    recorded = _index(repository, **own)[1]
    for name, wanted in submodules.items():
        if found := _submodule(repository, name, wanted, recorded.get(name)):
            files += [f"{name}/{each}" for each in export(found, wanted, folder / name)]
    return files
