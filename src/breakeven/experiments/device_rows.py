"""One device's rows, and the words for comparing them."""

from collections.abc import Callable, Iterable, Sequence

from breakeven import workloads
from breakeven.core.cases import Shape, parse_shape
from breakeven.core.dtypes import parse_dtype
from breakeven.core.units import three_digits
from breakeven.results import rates
from breakeven.results.row import Key, Row, grouped, split_pairs
from breakeven.results.statistics import is_faster
from breakeven.results.winners import seconds

# Without passes to judge by, a smaller ratio gets no direction.
ALIKE = 1.05


def shape(row: Row) -> Shape:
    return parse_shape(row.shape)


def param(row: Row, key: str) -> int:
    """0 where the row has none."""
    value = split_pairs(row.params).get(key, "")
    return int(value) if value.isascii() and value.isdecimal() and len(value) < 10 else 0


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
    """How the row's speed compares, for the same work: "2.10x faster", or "too close to call"."""
    ours, theirs = ([each / work(x) for each in x.pass_medians] for x in (row, reference))
    ratio = (seconds(reference) / work(reference)) / (seconds(row) / work(row))
    said = f"{three_digits(ratio)}x faster" if ratio >= 1 else f"{three_digits(1 / ratio)}x slower"
    if min(len(ours), len(theirs)) < 2:
        return f"about {said}" if max(ratio, 1 / ratio) > ALIKE else "about the same"
    is_clear = is_faster(ours, theirs) if ratio >= 1 else is_faster(theirs, ours)
    return said if is_clear else "too close to call"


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
        return [row for row in rows if bool(param(row, "threads")) == with_pools]
