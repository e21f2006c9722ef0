"""What one row of the result measures."""

from dataclasses import dataclass, field

from breakeven import workloads
from breakeven.core import host
from breakeven.core.cases import Case, format_shape
from breakeven.core.targets import Device, Target
from breakeven.workloads import Memory, Workload
from breakeven.workloads.collective import Collective, Layout

# More would time the scheduler, and exhaust the memory.
RANKS_A_CORE = 4


@dataclass(frozen=True)
class Job:
    case: Case
    target: Target
    requested: str
    scope: str
    impl: str
    repeat: int
    threads: int | None
    device: Device = field(compare=False)
    cores: int | None = None  # the physical ones that its threads are held to
    members: tuple[Target, ...] = field(default=(), compare=False)  # of a collective: this node's ranks
    competes: bool = field(default=True, compare=False)  # false for one that only serves an experiment

    def __str__(self) -> str:
        """Also the pytest id, so it holds only what `-k` can match."""
        case = self.case
        parts = [case.workload, format_shape(case.shape), case.dtype.name, str(self.target), self.scope]
        details = {
            f"for:{self.requested}": self.requested != str(self.target),
            self.impl: self.impl != "default",
            f"repeat{self.repeat}": self.repeat > 1,
            **{f"{key}{value}": True for key, value in self.params.items()},
        }
        return "-".join(parts + [text for text, shown in details.items() if shown])

    @property
    def params(self) -> dict[str, int]:
        pool = {"cores": self.cores, "threads": self.threads}
        return dict(self.case.params) | {key: value for key, value in pool.items() if value}

    @property
    def cpus(self) -> list[int]:
        return host.cpus_for(self.threads, self.cores) if self.threads and self.cores else []

    @property
    def workload(self) -> Workload:
        return workloads.find(self.case.workload)

    @property
    def size(self) -> tuple[int, ...]:
        if self.workload.own:
            return self.case.shape
        return self.workload.flops(self.case.shape), self.workload.elements_moved(self.case.shape)

    @property
    def skip_reason(self) -> str | None:
        """Why this cannot run, as far as is known without trying."""
        workload, dtype, on_cpu = self.workload, self.case.dtype, not self.target.is_accelerator
        if dtype not in workload.dtypes:
            return f"this workload has no {dtype} form"
        if on_cpu and Memory.PINNED in (workload.source, workload.destination):
            return "a CPU has no pinned memory"
        if not workload.implementation(self.target, self.impl):
            others = ", ".join(sorted(key for key, impl in workload.implementations if impl == self.impl))
            lack = f"{self.target.driver} has no {self.impl} implementation of this workload"
            return f"{lack} (try {others})" if others else lack
        if workload.collective and (hindrance := self._hindrance_to_ranks(workload.collective)):
            return hindrance
        if self.cores and not self.cpus:
            return f"this machine cannot spread {self.threads} threads over {self.cores} physical cores"
        if on_cpu and self.scope == "kernel":
            return "a CPU has no device clock: use the resident scope"
        if self.scope == "kernel" and not (workload.stays_on_device or self.target.driver.has_events):
            return f"{self.target.library} has no device clock for a transfer"
        return self.device.unsupported_dtypes.get(dtype.name)

    def _hindrance_to_ranks(self, collective: Collective) -> str | None:
        layout = Layout.of(self.case)
        if self.scope != "resident":
            return "ranks are timed in the resident scope only"
        if layout.ranks < 2:
            return f"it needs two ranks, and {self.target.driver} has one here"
        if not self.members:
            lack = "one device" if self.target.is_accelerator else f"1/{RANKS_A_CORE} of a core"
            return f"this machine does not have {lack} for each rank"
        if collective.is_chunked and layout.length % layout.ranks:
            return f"{layout.ranks} ranks do not divide {layout.length} elements"
        return None
