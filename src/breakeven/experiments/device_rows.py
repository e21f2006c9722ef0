"""One device's rows, and the words for comparing them."""

from collections.abc import Callable, Iterable, Sequence

from breakeven import workloads
from breakeven.core.cases import Shape, parse_shape
from breakeven.core.dtypes import parse_dtype
from breakeven.core.units import three_digits
from breakeven.results import rates
from breakeven.results.estimate import of_row, times
from breakeven.results.ranking import UNCLEAR, Entry, Ranking
from breakeven.results.row import Key, Row, grouped, seconds


def shape(row: Row) -> Shape:
    return parse_shape(row.shape)


def flops(row: Row) -> int:
    return rates.counts(row)[0]


def moved(row: Row) -> int:
    return rates.counts(row)[1]


def fastest(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, Row]:
    """Whichever library does best stands for the device."""
    return {value: min(own, key=seconds) for value, own in grouped(rows, key).items()}


def narrowest(rows: Sequence[Row]) -> list[Row]:
    """Those in the dtype that suits a matrix unit best."""
    dtype = min({row.dtype for row in rows}, key=lambda name: (parse_dtype(name).itemsize, name), default="")
    return [row for row in rows if row.dtype == dtype]


def largest_case(rows: Iterable[Row], is_complete: Callable[[list[Row]], bool]) -> list[Row]:
    """The rows of the largest shape and narrowest dtype that has all that a finding needs."""
    cases = filter(is_complete, grouped(rows, lambda row: (row.shape, row.dtype)).values())
    return max(cases, key=lambda own: (own[0].size, -parse_dtype(own[0].dtype).itemsize), default=[])


def speed(row: Row, reference: Row, work: Callable[[Row], float] = lambda row: 1) -> str:
    """Say how the row's speed compares with the reference's for the same work, as in "2.10x faster"."""
    sides = {"faster": row, "slower": reference}
    ranking = Ranking(Entry(word, times(1 / work(each), of_row(each)), each) for word, each in sides.items())
    said = f"{three_digits(ranking.margin or 1)}x {ranking.best.name}"
    if ranking.outcome == UNCLEAR:
        return f"perhaps {said}" if any(x.score.is_one_pass for x in ranking.entries) else "too close to call"
    return said if ranking.decisive else "about the same"


def listed(parts: Iterable[str]) -> str:
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last


class DeviceRows:
    def __init__(self, device: str, rows: Sequence[Row]) -> None:
        self.device, self.rows, self.is_cpu = device, rows, device == "cpu"
        known = workloads.installed()
        usable = (
            row
            for row in rows
            if row.can_win and row.median_s and row.repeat == 1 and row.scope in ("kernel", "resident")
            if row.workload in known and known[row.workload].takes(shape(row))
        )
        self._by_workload = grouped(usable, lambda row: row.workload)

    def on_host_clock(self, *names: str, with_pools: bool = False) -> list[Row]:
        return [row for row in self._of(names, with_pools) if row.scope == "resident"]

    def of(self, *names: str, where: Callable[[Row], object] = bool) -> list[Row]:
        """By the device's own clock, where it has such rows."""
        rows = list(filter(where, self._of(names, with_pools=False)))
        return [row for row in rows if row.scope == "kernel"] or rows

    def _of(self, names: Iterable[str], with_pools: bool) -> list[Row]:
        rows = (row for name in names for row in self._by_workload.get(name, []))
        return [row for row in rows if bool(row.param("threads")) == with_pools]
