"""What placement concludes about one machine, for every workload and dtype of its rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from breakeven import workloads
from breakeven.errors import BadInput
from breakeven.placement import sizes
from breakeven.placement.catalogue import Catalogue
from breakeven.placement.question import Terms
from breakeven.placement.race import Race
from breakeven.results.row import Row


@dataclass(frozen=True)
class Sweep:
    workload: str
    series: str
    dtype: str
    races: list[Race]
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
        catalogue = Catalogue(rows)
        # An experiment's workload has that experiment's finding instead, unless its requests were timed.
        requested = {row.workload for row in rows if row.scope == "request"}
        self.probes = {name for name, each in workloads.installed().items() if not each.is_swept} - requested
        for workload in catalogue.known.values():
            # A transfer is charged, not placed.
            is_placed = "request" in workload.scopes and workload.name not in self.probes
            profiles = catalogue.profiles(workload.name) if is_placed else []
            for dtype in sorted({each.dtype for each in profiles}, key=lambda each: each.roundoff):
                try:
                    found = sizes.races(catalogue, workload, dtype.name, 1, Terms())
                except BadInput as error:
                    self.gaps.append(f"No verdict on {workload.name} in {dtype}: {error}")
                    continue
                for series, races in found.items():
                    turns = list(sizes.ranges(series, races)), sizes.crossovers(series, races)
                    self.sweeps.append(Sweep(workload.name, series, dtype.name, races, *turns))

    @property
    def headline(self) -> str:
        contests = [race for sweep in self.sweeps for race in sweep.races if race.standings[1:]]
        if not contests:
            return "No case has a request time on two targets, so there is no winner to name."
        wins = Counter(race.standings[0].profile.target for race in contests if race.is_decisive)
        parts = [f"{target} wins {count}" for target, count in wins.most_common()]
        if ties := len(contests) - wins.total():
            parts.append(f"{ties} {'is' if ties == 1 else 'are'} too close to call")
        return f"Of {len(contests)} case{'s' * (len(contests) > 1)}, by request time: {', '.join(parts)}."
