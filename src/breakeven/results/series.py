"""The cases that differ only in size."""

from typing import NamedTuple

from breakeven import workloads
from breakeven.core.cases import parse_shape
from breakeven.results.row import Row


class Series(NamedTuple):
    """Identifies the cases that differ only in size."""

    workload: str
    kind: str
    dtype: str
    repeat: int
    scope: str

    @classmethod
    def of(cls, row: Row) -> "Series":
        workload = workloads.counted().get(row.workload)
        kind = workload.series(parse_shape(row.shape)) if workload else ""
        if workload and workload.params:  # another stride is another case, and not a rival
            kind = str(row.axes.only(*workload.params))
        return cls(row.workload, kind, row.dtype, row.repeat, row.scope)
