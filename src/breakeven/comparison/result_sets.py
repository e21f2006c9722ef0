"""The sets of rows that are compared or reported: one machine's each, under a name that tells them apart."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from breakeven import workloads
from breakeven.comparison import setups
from breakeven.comparison.noise import Noise, noise_of
from breakeven.core.errors import BadInput
from breakeven.costmodel.index import ResultIndex
from breakeven.results.merge import merged, one_machine
from breakeven.results.reader import read_rows
from breakeven.results.row import Row, identity_without

Case = tuple[Any, ...]  # workload, shape, dtype, repeat, scope
case_of = identity_without("machine", "target", "requested_target", "impl", "params")
_variant = identity_without("scope", "repeat")


@dataclass
class ResultSet:
    name: str
    file: str
    rows: list[Row]

    @functools.cached_property
    def noise(self) -> Noise:
        return noise_of(self.rows)

    @functools.cached_property
    def identities(self) -> list[tuple[Any, ...]]:
        """Return each row's identity without its machine, by which rows are matched."""
        return list(map(identity_without("machine"), self.rows))

    @functools.cached_property
    def facts(self) -> dict[str, str]:
        return setups.facts(self.rows)

    @functools.cached_property
    def contests(self) -> dict[Case, list[int]]:
        """Return the positions of each case's rows that can win, fastest first.

        A fallback's row is no machine's best. Rows that differ in a parameter such as the stride are
        different cases and not rivals, so they are only compared one by one.
        """
        varied = {name for name, each in workloads.installed().items() if each.params}
        out = {_variant(row) for row in self.rows if not row.can_win and row.disqualifies}
        contests: dict[Case, list[int]] = {}
        for position, row in enumerate(self.rows):
            is_valid = row.can_win and not (out and _variant(row) in out)
            if is_valid and row.requested_target == row.target and row.workload not in varied:
                contests.setdefault(case_of(row), []).append(position)
        medians = self.noise.median.tolist()
        return {case: sorted(positions, key=medians.__getitem__) for case, positions in contests.items()}

    @functools.cached_property
    def index(self) -> ResultIndex:
        return ResultIndex(self.rows)


def named(sides: list[ResultSet]) -> list[ResultSet]:
    """By its machine where that is unique, and else with its file too."""
    for longer in (lambda file: Path(file).name, str):
        counts = Counter(side.name for side in sides)
        for side in sides:
            if side.rows and counts[side.name] > 1:
                side.name = f"{side.rows[0].machine} ({longer(side.file)})"
    for number, side in enumerate(sides, start=1):  # the same file may be given twice
        if side.name in (each.name for each in sides[: number - 1]):
            side.name += f" #{number}"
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
