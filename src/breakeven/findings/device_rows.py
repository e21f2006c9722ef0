"""These helpers select from one device's rows the ones that a finding compares."""

from collections.abc import Callable, Iterable, Sequence

from breakeven import workloads
from breakeven.core.cases import Shape, parse_shape
from breakeven.core.dtypes import parse_dtype
from breakeven.results import rates
from breakeven.results.conditions import contenders
from breakeven.results.row import Key, Row, grouped, seconds


def shape(row: Row) -> Shape:
    return parse_shape(row.shape)


def flops(row: Row) -> int:
    return rates.counts(row)[0]


def bytes_moved(row: Row) -> int:
    return rates.counts(row)[1]


def fastest(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, Row]:
    """Return the fastest row for each value of `key`. Whichever library does best stands for the device."""
    return {value: min(group, key=seconds) for value, group in grouped(rows, key).items()}


def largest_case(rows: Iterable[Row], is_complete: Callable[[list[Row]], bool]) -> list[Row]:
    """Return the rows of the largest case that `is_complete` accepts, or no rows if it accepts none.

    A case is a shape and a dtype. Among cases of the same size, the narrowest dtype is chosen.
    """
    cases = filter(is_complete, grouped(rows, lambda row: (row.shape, row.dtype)).values())
    return max(cases, key=lambda case: (case[0].size, -parse_dtype(case[0].dtype).itemsize), default=[])


class DeviceRows:
    """This class holds one device's rows, and looks up by workload those that a finding may use.

    A usable row can win a ranking, and times one launch with its data already in place.
    """

    def __init__(self, name: str, rows: Sequence[Row]) -> None:
        self.name, self.rows, self.is_cpu = name, rows, name == "cpu"
        known = workloads.installed()
        usable = (
            row
            for row in contenders(rows)
            if row.can_win and row.median_s and row.repeat == 1 and row.scope in ("kernel", "resident")
            if row.workload in known and known[row.workload].takes(shape(row))
        )
        self._by_workload = grouped(usable, lambda row: row.workload)

    def resident(self, *names: str, with_threads: bool = False) -> list[Row]:
        """Return these workloads' `resident` rows, which the host's clock timed.

        Rows with a `threads` param are left out. If `with_threads` is true, only those rows are returned.
        """
        return [row for row in self._select(names, with_threads) if row.scope == "resident"]

    def select(self, *names: str, where: Callable[[Row], object] = bool) -> list[Row]:
        """Return these workloads' `kernel` rows that satisfy `where`, or else such `resident` rows."""
        rows = list(filter(where, self._select(names, with_threads=False)))
        return [row for row in rows if row.scope == "kernel"] or rows

    def _select(self, names: Iterable[str], with_threads: bool) -> list[Row]:
        rows = (row for name in names for row in self._by_workload.get(name, []))
        return [row for row in rows if bool(row.axes.count("threads")) == with_threads]
