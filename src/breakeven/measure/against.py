"""Set up a race between the checkout's workloads and those of a git revision."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from breakeven import workloads
from breakeven.core.cases import format_shape
from breakeven.core.errors import BadInput
from breakeven.core.source_tree import SourceTree
from breakeven.measure.options import Options, Revision, Unsettled, check_time_limit
from breakeven.measure.selection import LOADING_TIME_FACTOR
from breakeven.revisions import git
from breakeven.revisions.review import review
from breakeven.revisions.sides import CheckoutBroken, two_sides
from breakeven.user import files
from breakeven.user.workload import UserWorkload


def _load(arguments: Sequence[str], tree: SourceTree, time_limit: float) -> list[UserWorkload]:
    """Return the workloads that the files declare in this tree."""
    limit = LOADING_TIME_FACTOR * check_time_limit(time_limit)
    found = [each for text in arguments for each in files.with_file(text, files.packed, limit, tree)]
    return [replace(each, tree=tree) for each in found]


def _with_their_cases(ours: UserWorkload, theirs: UserWorkload | None) -> UserWorkload:
    """Return the checkout's workload with the revision's shapes too, so that dropping one hides nothing."""
    shapes = [*ours.shapes, *filter(ours.takes, theirs.shapes if theirs else ())]
    return replace(ours, shapes=tuple(dict.fromkeys(shapes)))


def _removed(ours: Sequence[UserWorkload], theirs: Sequence[UserWorkload], options: Options) -> Iterator[str]:
    """Yield the workloads, shapes and values of params that the revision has, and the checkout lacks."""
    by_name = {each.name: each for each in ours}
    for old in theirs:
        if not (new := by_name.get(old.name)):
            yield old.name
            continue
        for shape in () if options.shapes else old.shapes:
            if not new.takes(shape):
                yield f"{new.name} at {format_shape(shape)}"
        for (library, impl), version in old.implementations.items():
            now = getattr(new.implementations.get((library, impl)), "choices", {})
            for key, values in getattr(version, "choices", {}).items():
                if key not in options.params and (
                    gone := [x for x in values if x not in now.get(key, values)]
                ):
                    yield f"{new.name} with {key}={','.join(map(str, gone))}"


@contextlib.contextmanager
def racing(
    arguments: Sequence[str],
    name: str,
    build: str | None,
    threshold: float,
    unsettled: Unsettled,
    time_limit: float,
    parse: Callable[..., Options],
) -> Iterator[Options]:
    """Yield the options of a race against the revision called `name`, while a copy of its files exists.

    `parse` returns the other options when it is given the checkout's workloads.
    """
    if not arguments or not all(map(files.is_file, arguments)):
        raise BadInput("--against races your own code: name only files, as in `run mine.py --against main`")
    if build is not None and not build.strip():
        raise BadInput("--build needs a command, such as make")
    check_time_limit(time_limit)
    checkout, started = git.top_folder(files.path_of(arguments[0]).parent), time.monotonic()
    for text in arguments:
        if not files.path_of(text).resolve().is_relative_to(checkout):
            raise BadInput(f"{text} is not in the repository {checkout}")
    with two_sides(checkout, name, build) as sides:
        building_s = time.monotonic() - started
        for text in arguments:
            if (
                files.path_of(text).is_file()
                and not Path(sides.theirs.counterpart(files.path_of(text)) or "").is_file()
            ):
                raise BadInput(
                    f"{name} does not have {text}: merge the file first, so that there is code to race"
                )
        try:
            theirs = _load(arguments, sides.theirs, time_limit)
        except BadInput as error:
            raise BadInput(f"at {name}, {error}".replace(f"{sides.theirs.folder}/", "")) from None
        try:
            ours = _load(arguments, sides.ours, time_limit)
        except BadInput as error:
            raise CheckoutBroken(str(error)) from None
        review(sides)  # most shared builds are known by now, and a race would be wasted
        by_name = {each.name: each for each in theirs}
        options = parse([_with_their_cases(each, by_name.get(each.name)) for each in ours])
        for each in theirs:
            workloads.adopt(each)
        against = Revision(
            name, sides, tuple(theirs), tuple(_removed(ours, theirs, options)), threshold, unsettled
        )
        started = options.started + (0 if options.budget else building_s)
        yield replace(options, against=against, scopes=options.scopes or ("request",), started=started)
