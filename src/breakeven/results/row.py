"""One line of a result file. The fields of `Row`, in order, are its columns."""

from dataclasses import dataclass, fields
from typing import get_args

FORMAT = 1
STATUSES = ("ok", "inaccurate", "unsupported", "out_of_memory", "timeout", "failed")
SOURCES = ("measured", "published", "estimated")
REQUIRED = ("workload", "shape", "dtype", "target", "scope", "median_s")
IDENTITY = (
    "machine",
    "workload",
    "shape",
    "dtype",
    "target",
    "requested_target",
    "impl",
    "params",
    "repeat",
    "scope",
)


@dataclass(frozen=True, kw_only=True)
class Row:
    machine: str
    workload: str
    shape: str
    dtype: str
    target: str
    requested_target: str
    impl: str = "default"
    params: str = ""
    repeat: int = 1
    scope: str
    status: str = "ok"
    median_s: float | None = None
    ci_low_s: float | None = None
    ci_high_s: float | None = None
    min_s: float | None = None
    p95_s: float | None = None
    samples: int | None = None
    passes: int | None = None
    pass_medians_s: str = ""
    error: float | None = None
    error_limit: float | None = None
    note: str = ""
    suspect: str = ""
    flops: int | None = None
    bytes: int | None = None
    bytes_in: int | None = None
    bytes_out: int | None = None
    threads: int | None = None
    device_name: str = ""
    device_memory_bytes: int | None = None
    device_cache_bytes: int | None = None
    cpu_name: str = ""
    cpu_cores: int | None = None
    system: str = ""
    versions: str = ""
    blas: str = ""
    settings: str = ""
    options: str = ""
    source: str = ""
    run_id: str = ""
    started_at: str = ""
    format: int = FORMAT

    @property
    def identity(self) -> tuple[object, ...]:
        return tuple(getattr(self, column) for column in IDENTITY)

    def identity_without(self, left_out: str) -> tuple[object, ...]:
        return tuple(getattr(self, column) for column in IDENTITY if column != left_out)

    @property
    def can_win(self) -> bool:
        return self.status == "ok" and not self.suspect

    @property
    def label(self) -> str:
        return f"{self.workload} {self.shape} {self.dtype} {self.scope} on {self.target}"

    @property
    def pass_medians(self) -> list[float]:
        return [float(median) for median in self.pass_medians_s.split()]

    @property
    def is_fault(self) -> bool:
        """A check failed, as opposed to a target that could not take the case."""
        return self.status in ("inaccurate", "failed")

    @property
    def is_given_up(self) -> bool:
        return self.status not in ("ok", "inaccurate")


# column -> str, int or float
COLUMNS: dict[str, type] = {field.name: (get_args(field.type) or [field.type])[0] for field in fields(Row)}  # type: ignore[misc]


def join_pairs(pairs: dict[str, str]) -> str:
    return ";".join(f"{key}={value}" for key, value in sorted(pairs.items()))
