"""The sets of rows that are compared or reported: one machine's each, under a name that tells them apart."""

import functools
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from breakeven import workloads
from breakeven.comparison import setups
from breakeven.comparison.noise import Noise, noise_of
from breakeven.core.errors import BadInput
from breakeven.results.merge import merged, one_machine
from breakeven.results.reader import read_rows
from breakeven.results.row import COLUMNS, IDENTITY, Row, identity_without

# All that comparing reads of a row, once its side is summarised.
CARRIED = (
    *IDENTITY,
    "status",
    "median_s",
    "note",
    "suspect",
    "joules_per_op",
    "energy_meters",
    "pass_medians_s",
)

Case = tuple[Any, ...]  # workload, shape, dtype, repeat, scope
case_of = identity_without("machine", "target", "requested_target", "impl", "params")


@dataclass
class ResultSet:
    name: str
    file: str
    rows: list[Row]

    @functools.cached_property
    def noise(self) -> Noise:
        return noise_of(self.rows)

    @functools.cached_property
    def facts(self) -> dict[str, str]:
        return setups.facts(self.rows)

    @functools.cached_property
    def contests(self) -> dict[Case, list[int]]:
        """The positions of each case's rows that can win, fastest first. A fallback is no machine's best."""
        contests: dict[Case, list[int]] = {}
        medians = self.noise.median.tolist()
        # Another stride is another case, not a rival. Such rows are compared one by one.
        varied = {name for name, each in workloads.installed().items() if each.params}
        for position, row in enumerate(self.rows):
            if row.can_win and row.requested_target == row.target and row.workload not in varied:
                contests.setdefault(case_of(row), []).append(position)
        for positions in contests.values():
            positions.sort(key=medians.__getitem__)
        return contests

    def summarised(self) -> "ResultSet":
        _ = self.facts, self.contests
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Whole rows would take longer to pass between processes than to read."""
        columns = {name: list(map(operator.attrgetter(name), self.rows)) for name in CARRIED}
        return vars(self.summarised()) | {"rows": columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        columns = (state["rows"].get(x, itertools.repeat(Row._field_defaults.get(x))) for x in COLUMNS)
        vars(self).update(state, rows=list(map(Row._make, zip(*columns, strict=False))))


def named(sides: list[ResultSet]) -> list[ResultSet]:
    """By its machine where that is unique, and else with its file too."""
    for longer in (lambda file: Path(file).name, str):
        counts = Counter(side.name for side in sides)
        for side in sides:
            if side.rows and counts[side.name] > 1:
                side.name = f"{side.rows[0].machine} ({longer(side.file)})"
    return sides


def _side(file: str, rows: list[Row]) -> ResultSet:
    return ResultSet(rows[0].machine if rows else file, file, merged(rows))


def of_file(file: str, machine: str | None) -> ResultSet:
    rows = read_rows(Path(file).expanduser())
    try:
        return _side(file, one_machine(rows, machine) if len({row.machine for row in rows}) > 1 else rows)
    except BadInput as error:
        raise BadInput(f"{file}: {error}") from None


def one_a_machine(files: Sequence[str]) -> list[ResultSet]:
    """A machine's files are joined if they complete each other, and kept apart if they repeat a row."""
    found: list[tuple[str, list[Row]]] = []
    for file in dict.fromkeys(files):
        by_machine = defaultdict(list)
        for row in read_rows(Path(file).expanduser()):
            by_machine[row.machine].append(row)
        if not by_machine:
            raise BadInput(f"{file} has no rows")
        for machine, rows in by_machine.items():
            earlier = next((each for _, each in reversed(found) if each[0].machine == machine), None)
            if earlier and {row.identity for row in earlier}.isdisjoint(row.identity for row in rows):
                earlier += rows
            else:
                found.append((file, rows))
    return named(list(itertools.starmap(_side, found)))
