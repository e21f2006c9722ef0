"""This module ranks everything in one machine's rows, for the summary of a run and for the report."""

import contextlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

from breakeven import workloads
from breakeven.core.dtypes import parse_dtype
from breakeven.core.errors import BadInput
from breakeven.core.targets import Location, Target
from breakeven.costmodel.index import ResultIndex
from breakeven.placement import cautions, staging
from breakeven.placement.question import PlacementOptions
from breakeven.placement.sizes import Sweep, sweeps
from breakeven.results.conditions import contenders, eligible
from breakeven.results.ranking import Ranking, Tally, deciding_scopes, rank_rows
from breakeven.results.row import Row, grouped, label
from breakeven.results.series import Series


def rank_by_size(rows: Iterable[Row], name: Callable[[Row], str]) -> dict[str, Ranking[Any]]:
    shapes = grouped(sorted(rows, key=lambda row: row.order), lambda row: row.shape)
    return {shape: rank_rows(members, name) for shape, members in shapes.items()}


class Survey:
    """Holds what `breakeven place` answers for each workload and dtype, and the reason where it cannot."""

    def __init__(self, name: str, rows: Sequence[Row]) -> None:
        order = {name: number for number, name in enumerate(workloads.installed())}

        def position(row: Row) -> tuple[Any, ...]:
            roundoff = parse_dtype(row.dtype).roundoff
            return order.get(row.workload, len(order)), row.workload, roundoff, row.order

        self.name, self.index = name, ResultIndex(rows)
        self.rows = sorted(self.index.all_rows, key=position)
        self.scopes = deciding_scopes((row.workload, row.scope) for row in self.rows)
        # An experiment's workload is reported in a finding and not placed, unless its requests were timed.
        probes = {name for name, each in workloads.installed().items() if not each.in_suite}
        self.probes = {name for name in probes if self.scopes.get(name) != "request"}
        self.gaps: dict[tuple[str, str], str] = {}  # (workload, dtype) -> why it cannot be placed
        cases = dict.fromkeys((x.workload, x.dtype) for x in self.rows if x.workload not in self.probes)
        self.sweeps = [sweep for case in cases for sweep in self._place(*case, repeat=1)]

    def _place(self, name: str, dtype: str, repeat: int) -> list[Sweep]:
        """Return the sweeps of one workload and dtype. If it cannot be placed, record why in `gaps`."""
        workload = self.index.known.get(name)
        # A transfer is charged to other work, and is not placed itself.
        if name in self.index.unplaceable or (workload and "request" in workload.scopes):
            try:
                return sweeps(self.index, self.index.workload(name), dtype, repeat, PlacementOptions())
            except BadInput as error:
                self.gaps.setdefault((name, dtype), str(error))
        return []

    def tuned(self) -> Iterator[tuple[str, Sweep]]:
        """Yield each sweep that has settings, and again for each accelerator with the data on it already."""
        swept = grouped(
            (row for row in self.index.rows if row.setting), lambda row: (row.workload, row.dtype)
        )
        for (name, dtype), rows in swept.items():
            yield from (("", x) for x in self.sweeps if (x.step.workload, x.step.dtype) == (name, dtype))
            for device in sorted({Target.parse(row.target).device for row in rows if not row.on_cpu}):
                options = PlacementOptions(Location(device), Location(device), among=(device,))
                with contextlib.suppress(BadInput):
                    yield from (
                        (device, x) for x in sweeps(self.index, self.index.workload(name), dtype, 1, options)
                    )

    def staging_advice(self) -> list[str]:
        """Return the sentences on the verdicts that pinned buffers would change."""
        return staging.advice(self.sweeps)

    def cautions(self) -> list[str]:
        """Return the sentences on skipped work, rare slow calls and cold caches."""
        return cautions.sentences(self.rows)

    def tally(self) -> Tally:
        """Count the outcomes of all the placed cases that had more than one target."""
        return Tally.of(each for sweep in self.sweeps for each in sweep.rankings.values() if each.rivals)

    def _deciding_rows(self, names: Container[str]) -> dict[Series, list[Row]]:
        """Return the valid rows of these workloads by series, in the deciding scope and in `cold`."""
        rows = (x for x in eligible(contenders(self.rows)) if x.workload in names)
        return grouped((x for x in rows if x.scope in (self.scopes[x.workload], "cold")), Series.of)

    def between_targets(self, names: Container[str]) -> Iterator[tuple[Series, dict[str, Ranking[Any]]]]:
        """Rank these workloads at each size. What cannot be placed is ranked by its rows alone."""
        for series, rows in self._deciding_rows(names).items():
            found = self.sweeps
            if series.repeat != 1:
                found = self._place(series.workload, series.dtype, series.repeat)
            placed = [x for x in found if (x.step.workload, x.series, x.step.dtype) == series[:3]]
            is_resident_on_cpu = series.scope == "resident" and all(row.on_cpu for row in rows)
            if placed and (series.scope == "request" or is_resident_on_cpu):
                shapes = placed[0].rankings if series.repeat == 1 else {row.shape for row in rows}
                yield series, {shape: each for shape, each in placed[0].rankings.items() if shape in shapes}
            else:
                yield series, rank_by_size(rows, lambda row: row.target)

    def within_targets(self, names: Container[str]) -> Iterator[tuple[Series, dict[str, Ranking[Any]]]]:
        """Rank the implementations and thread counts of each target that has several."""
        for series, rows in self._deciding_rows(names).items():
            for members in grouped(rows, lambda row: row.target).values():
                if rankings := {shape: x for shape, x in rank_by_size(members, label).items() if x.rivals}:
                    yield series, rankings
