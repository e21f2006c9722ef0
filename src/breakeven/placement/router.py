"""Turn the placements of one workload into a table of thresholds, for use at run time."""

import bisect
import functools
import itertools
import json
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from breakeven.core import files
from breakeven.core.cases import Shape, format_shape
from breakeven.core.errors import BadInput
from breakeven.core.files import user_path
from breakeven.core.params import Value

# A table is an answer, None where there is none, or a dict that looks at one size of the shape.
Table: TypeAlias = "str | Choice | dict[str, Any] | None"
# The sizes are tried from 1 to this many times the largest that was measured, in steps of a factor of 2.
REACH = 4
# Where several sizes vary, the shapes to try multiply. Those between the measured sizes are then limited.
MAX_LINES = 150


class Choice(NamedTuple):
    """Says where to run, which version, and with which params."""

    target: str
    impl: str
    params: dict[str, Value]


class Router:
    """Picks the best target for a shape, as `Machine.place` would, from a table of thresholds."""

    def __init__(self, name: str, axes: int, versions: Table) -> None:
        self.name, self.table, self.versions, self._axes = name, _of_targets(versions), versions, axes

    def __repr__(self) -> str:
        return f"<Router for {self.name}>"

    def __call__(self, shape: Shape | int) -> str:
        """Return the name of the best target. Raise ValueError if the rows say nothing of this shape."""
        return self._look_up(self.table, shape)

    def choose(self, shape: Shape | int) -> Choice:
        """Return the best target together with its best version and setting."""
        target, impl, params = self._look_up(self.versions, shape)
        return Choice(target, impl, params.copy())

    def _look_up(self, table: Table, shape: Shape | int) -> Any:
        sizes: Any = shape if isinstance(shape, tuple | list) else (shape,)
        if len(sizes) != self._axes or isinstance(shape, str) or min(sizes) < 1:
            raise BadInput(f"a shape of {self.name} is a tuple of {self._axes} positive sizes, not {shape!r}")
        while type(table) is dict:
            table = table["choices"][bisect.bisect_right(table["thresholds"], sizes[table["axis"]])]
        if table is None:
            raise BadInput(
                f"no target is known to take {self.name} at {format_shape(sizes)}: `place` says why"
            )
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the thresholds as JSON, which any program can follow."""
        document = {"workload": self.name, "table": self.table, "versions": self.versions}
        files.replace(user_path(path), f"{json.dumps(document, indent=1)}\n".encode())


def _of_targets(table: Table) -> Table:
    if not isinstance(table, dict):
        return table.target if isinstance(table, Choice) else table
    return _table(
        table["axis"], list(zip([1, *table["thresholds"]], map(_of_targets, table["choices"]), strict=True))
    )


def _table(axis: int, starts: Sequence[tuple[int, Table]]) -> Table:
    """Return the table in which each choice holds from its size on. Equal neighbours are joined."""
    kept = [next(members) for _, members in itertools.groupby(starts, key=lambda pair: pair[1])]
    if len(kept) == 1:
        return kept[0][1]
    return {"axis": axis, "thresholds": [size for size, _ in kept[1:]], "choices": [x for _, x in kept]}


def _with_steps(measured: Sequence[int], per_doubling: int) -> list[int]:
    """Return the measured sizes, with others between and around them."""
    count = math.ceil(per_doubling * math.log2(REACH * max(measured)))
    return sorted({*measured, *(round(2 ** (step / per_doubling)) for step in range(count + 1))})


def _exact_line(sizes: Sequence[int], best: Callable[[int], Choice | None]) -> list[tuple[int, Table]]:
    """Return each size at which the best target changes. Between the given sizes, bisection finds it."""
    starts: list[tuple[int, Table]] = [(sizes[0], best(sizes[0]))]
    for low, high in itertools.pairwise(sizes):
        while best(low) != best(high):
            before = best(low)
            low = bisect.bisect_left(range(high), True, lo=low + 1, key=lambda x: best(x) != before)
            starts.append((low, best(low)))
    return starts


def build(name: str, shapes: Sequence[Shape], place: Callable[[Shape], Choice | None]) -> Router:
    """Return the router for the measured `shapes`. `place` gives a shape's best choice, or None.

    Along the size that varies most, the thresholds are exact. Each other size takes the nearest that was
    tried.
    """
    measured = [sorted(set(sizes)) for sizes in zip(*shapes, strict=True)]
    *outer, inner = sorted(range(len(measured)), key=lambda axis: len(measured[axis]))
    grids = {axis: _with_steps(measured[axis], 2) for axis in outer if measured[axis][1:]}
    if math.prod(map(len, grids.values())) > MAX_LINES:
        grids = {axis: measured[axis] for axis in grids}
    line, best = _with_steps(measured[inner], 1 if grids else 4), functools.cache(place)

    def choose(axes: Sequence[int], fixed: dict[int, int]) -> Table:
        def best_at(size: int) -> Choice | None:
            return best(tuple(fixed.get(axis, size) for axis in range(len(measured))))

        if not axes:
            return _table(inner, _exact_line(line, best_at))
        axis, *rest = axes
        if axis not in grids:  # every row has the same size here, and most workloads refuse any other
            only = measured[axis][0]
            tables = [choose(rest, fixed | {axis: size}) for size in (max(1, only // 2), only, 2 * only)]
            return _table(axis, list(zip((1, only, only + 1), tables, strict=True)))
        borders = [1, *(math.floor(math.sqrt(a * b)) + 1 for a, b in itertools.pairwise(grids[axis]))]
        return _table(
            axis,
            [(x, choose(rest, fixed | {axis: size})) for x, size in zip(borders, grids[axis], strict=True)],
        )

    return Router(name, len(measured), choose(outer, {}))
