"""Set up a race between the checkout's workloads and those of a git revision."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from breakeven import workloads
from breakeven.core.errors import BadInput
from breakeven.core.source_tree import SourceTree, source_trees
from breakeven.measure.options import Options, Revision, check_time_limit
from breakeven.measure.selection import LOADING_TIME_FACTOR
from breakeven.user import files
from breakeven.user.workload import UserWorkload


class CheckoutBroken(Exception):
    """A file loads at the revision, but no longer in the checkout. The message says why."""


def _load(arguments: Sequence[str], tree: SourceTree, time_limit: float) -> list[UserWorkload]:
    """Return the workloads that the files declare in this tree. A revision's are named with its commit."""
    limit, suffix = (
        LOADING_TIME_FACTOR * check_time_limit(time_limit),
        f"@{tree.commit}" if tree.commit else "",
    )
    found = [each for text in arguments for each in files.with_file(text, files.packed, limit, tree)]
    return [replace(each, name=each.name + suffix, tree=tree) for each in found]


@contextlib.contextmanager
def racing(
    arguments: Sequence[str], name: str, threshold: float, time_limit: float, parse: Callable[..., Options]
) -> Iterator[Options]:
    """Yield the options of a race against the revision called `name`, while a copy of its files exists.

    `parse` returns the other options when it is given the checkout's workloads.
    """
    if not arguments or not all(map(files.is_file, arguments)):
        raise BadInput("--against races your own code: name only files, as in `run mine.py --against main`")
    with source_trees(files.path_of(arguments[0]).parent, name) as (checkout, revision):
        for text in arguments:
            if not checkout.counterpart(files.path_of(text)):
                raise BadInput(f"{text} is not in the repository {checkout.folder}")
        try:
            theirs = _load(arguments, revision, time_limit)
        except BadInput as error:
            raise BadInput(f"at {name}, {error}".replace(f"{revision.folder}/", "")) from None
        try:
            ours = _load(arguments, checkout, time_limit)
        except BadInput as error:
            raise CheckoutBroken(str(error)) from None
        options = parse(ours)
        for each in theirs:
            workloads.adopt(each)
        removed = sorted({each.plain_name for each in theirs} - {each.name for each in ours})
        against = Revision(name, revision.commit, tuple(theirs), tuple(removed), threshold)
        yield replace(options, against=against, scopes=options.scopes or ("request",))
