"""What placement concludes about one machine, for every workload and dtype of its rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from breakeven import workloads
from breakeven.core.errors import BadInput
from breakeven.costmodel.index import ResultIndex
from breakeven.placement import sizes
from breakeven.placement.contest import Contest
from breakeven.placement.question import PlacementOptions
from breakeven.results.row import Row


@dataclass(frozen=True)
class Sweep:
    workload: str
    series: str
    dtype: str
    contests: list[Contest]
    ranges: list[sizes.Range]
    crossovers: list[sizes.Crossover]

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [self.workload, self.series, self.dtype]))


class Verdicts:
    def __init__(self, name: str, rows: Sequence[Row]) -> None:
        order = {name: number for number, name in enumerate(workloads.installed())}
        self.name, self.rows = (
            name,
            sorted(rows, key=lambda row: (order.get(row.workload, len(order)), row.order)),
        )
        self.sweeps: list[Sweep] = []
        self.gaps: list[str] = []
        index = ResultIndex(rows)
        # An experiment's workload has that experiment's finding instead, unless its requests were timed.
        requested = {row.workload for row in rows if row.scope == "request"}
        self.probes = {name for name, each in workloads.installed().items() if not each.in_suite} - requested
        for workload in index.known.values():
            # A transfer is charged, not placed.
            is_placed = "request" in workload.scopes and workload.name not in self.probes
            profiles = index.profiles(workload.name) if is_placed else []
            for dtype in sorted({each.dtype for each in profiles}, key=lambda each: each.roundoff):
                try:
                    found = sizes.contests(index, workload, dtype.name, 1, PlacementOptions())
                except BadInput as error:
                    self.gaps.append(f"No verdict on {workload.name} in {dtype}: {error}")
                    continue
                for series, contests in found.items():
                    turns = list(sizes.ranges(series, contests)), sizes.crossovers(series, contests)
                    self.sweeps.append(Sweep(workload.name, series, dtype.name, contests, *turns))

    @property
    def headline(self) -> str:
        contests = [contest for sweep in self.sweeps for contest in sweep.contests if contest.standings[1:]]
        if not contests:
            return "No case has a request time on two targets, so there is no winner to name."
        wins = Counter(contest.standings[0].profile.target for contest in contests if contest.is_decisive)
        parts = [f"{target} wins {count}" for target, count in wins.most_common()]
        if ties := len(contests) - wins.total():
            parts.append(f"{ties} {'is' if ties == 1 else 'are'} too close to call")
        return f"Of {len(contests)} case{'s' * (len(contests) > 1)}, by request time: {', '.join(parts)}."
