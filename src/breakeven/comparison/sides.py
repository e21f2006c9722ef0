"""The sets of rows that are compared or reported: one machine's each, under a name that tells them apart."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from breakeven.comparison import setups
from breakeven.comparison.noise import Noise, noise_of
from breakeven.errors import BadInput
from breakeven.results.merge import merged, one_machine
from breakeven.results.reader import read_rows
from breakeven.results.row import Row


@dataclass
class Side:
    name: str
    file: str
    rows: list[Row]

    @functools.cached_property
    def noise(self) -> Noise:
        return noise_of(self.rows)

    @functools.cached_property
    def facts(self) -> dict[str, str]:
        return setups.facts(self.rows)


def _named(found: Sequence[tuple[str, list[Row]]]) -> list[Side]:
    """By its machine where that is unique, and else with its file too."""
    names = [rows[0].machine if rows else file for file, rows in found]
    for longer in (lambda file: Path(file).name, str):
        counts = Counter(names)
        names = [
            f"{rows[0].machine} ({longer(file)})" if rows and counts[name] > 1 else name
            for name, (file, rows) in zip(names, found, strict=True)
        ]
    return [Side(name, file, merged(rows)) for name, (file, rows) in zip(names, found, strict=True)]


def one_a_file(files: Sequence[str], machine: str | None) -> list[Side]:
    """`machine` chooses within the files that hold several."""
    found = []
    for file in files:
        rows = read_rows(Path(file).expanduser())
        try:
            found.append((file, one_machine(rows, machine) if len({x.machine for x in rows}) > 1 else rows))
        except BadInput as error:
            raise BadInput(f"{file}: {error}") from None
    return _named(found)


def one_a_machine(files: Sequence[str]) -> list[Side]:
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
    return _named(found)
