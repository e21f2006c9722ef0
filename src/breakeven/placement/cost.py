"""The complete time of one operation on one contender, and where that time goes."""

import math
from dataclasses import dataclass, replace

from breakeven.core.cases import Shape
from breakeven.core.targets import HOST, Location
from breakeven.costmodel.index import DOWNLOAD, UPLOAD, ResultIndex
from breakeven.costmodel.profile import Profile
from breakeven.placement.goals import MILLION_SECONDS_IN_HOURS
from breakeven.placement.question import PlacementOptions
from breakeven.results.estimate import BASES, ZERO, Estimate, as_estimated, in_joules, times, total


@dataclass(frozen=True)
class Parts:
    """Seconds. `launch` is None where the rows cannot tell it from `compute`."""

    upload: float
    launch: float | None
    compute: float
    download: float
    other: float  # allocation, page faults and a CPU library's own copies

    def scaled(self, factor: float) -> "Parts":
        return replace(self, **{name: value * factor for name, value in vars(self).items() if value})

    @property
    def seconds(self) -> float:
        return sum(filter(None, vars(self).values()))


class Transfers:
    """The copies that bring the inputs to a contender, and take its result away."""

    def __init__(self, index: ResultIndex, profile: Profile, shape: Shape, options: PlacementOptions) -> None:
        self.upload = self.download = ZERO
        self.unknown: set[Location] = set()
        workload, itemsize, here = profile.workload, profile.dtype.itemsize, profile.location
        if not options.data_on.holds(here):
            for each in workload.moving(shape)[: 1 if options.resident_weights else None]:
                self._move(index, options.data_on, here, math.prod(each) * itemsize)
        if not options.result_on.holds(here):
            self._move(index, here, options.result_on, workload.bytes_out(shape, profile.dtype))

    def _move(self, index: ResultIndex, source: Location, destination: Location, size: int) -> None:
        down, up = index.transfer(DOWNLOAD, source, size), index.transfer(UPLOAD, destination, size)
        self.download, self.upload = total(self.download, down or ZERO), total(self.upload, up or ZERO)
        self.unknown |= {place for place, copy in [(source, down), (destination, up)] if not copy}


class Cost:
    """If `is_complete` is false, the rows lack a term, and every time is only a lower bound."""

    def __init__(
        self, index: ResultIndex, profile: Profile, shape: Shape, options: PlacementOptions, repeat: int
    ) -> None:
        self.profile, self.shape, self.options = profile, shape, options
        self.transfers, self.resident_time = (
            Transfers(index, profile, shape, options),
            profile.resident_time(shape),
        )
        has_weights = len(profile.workload.moving(shape)) > 1
        self.spares_weights = options.resident_weights and profile.is_accelerator and has_weights
        added_up = total(self.transfers.upload, self.resident_time or ZERO, self.transfers.download)
        can_add_up = bool(self.resident_time) and not self.transfers.unknown
        on_host = options.data_on == options.result_on == HOST
        request = self._request(added_up if can_add_up else None) if on_host else None
        self.is_request = bool(request) or (on_host and not can_add_up)
        # A run with --repeat K alone says nothing of any other count.
        self.has_other_counts = bool(request) or can_add_up
        self.is_complete = self.has_other_counts or bool(self.measured_request(repeat))
        self.once = request or added_up
        if request and self.spares_weights:
            self.once = as_estimated(request)  # which uploads the weights too
        self.slope = profile.marginal_time(shape)
        self.is_marginal_time_known = bool(self.slope or self.resident_time) or options.move_every_step

    @property
    def error(self) -> float | None:
        return self.profile.error(self.shape)

    def _request(self, added_up: Estimate | None) -> Estimate | None:
        """The `request` time, unless the sum of its parts is the better answer."""
        if added_up and self.spares_weights:
            return None
        if measured := self.profile.measured("request", self.shape):
            return measured
        if added_up and self.profile.measured("resident", self.shape):
            return None
        predicted = self.profile.time("request", self.shape)
        is_weaker = predicted and added_up and BASES.index(predicted.basis) > BASES.index(added_up.basis)
        return None if is_weaker else predicted

    def computed_request(self, repeat: int) -> Estimate:
        if self.options.move_every_step:
            return times(repeat, self.once)
        return self.profile.repeated(self.shape, self.once, repeat)

    def measured_request(self, repeat: int) -> Estimate | None:
        applies = self.is_request and repeat > 1 and not self.options.move_every_step
        return self.profile.measured("request", self.shape, repeat) if applies else None

    def request(self, repeat: int) -> Estimate:
        return self.measured_request(repeat) or self.computed_request(repeat)

    def at(self, repeat: int) -> Estimate:
        """Of the whole stream: the first request passes every stage, and the slowest paces the rest."""
        request, later = self.request(repeat), self.options.stream - 1
        if not later or not (parts := self.parts(repeat)):
            return times(1 + later, request)
        busy = parts.compute + (parts.launch or 0)
        if self.profile.is_accelerator:  # the thread that downloads also allocates
            stages = parts.upload, busy, parts.download + parts.other
        else:
            stages = parts.upload, busy + parts.other, parts.download
        return times(1 + later * max(stages) / request.seconds, request)

    def cost_per_million(self, repeat: int) -> Estimate | None:
        """Requests, with the device kept busy."""
        price = self.options.price(self.profile.target)
        return (
            times(price * MILLION_SECONDS_IN_HOURS / self.options.stream, self.at(repeat)) if price else None
        )

    def joules(self, repeat: int) -> Estimate | None:
        """Of one request. Further operations draw what `resident` does."""
        first, later = (self.profile.watts(scope, self.shape) for scope in ("request", "resident"))
        if not (first and later):
            return None
        time = self.request(repeat)
        share = 1 if self.options.move_every_step else min(1, self.once.seconds / time.seconds)
        return in_joules(share * first + (1 - share) * later, time)

    def score(self, repeat: int) -> Estimate:
        """What the question ranks by, in the place of seconds."""
        if self.options.rank_by == "time":
            return self.at(repeat)
        found = (self.joules if self.options.rank_by == "energy" else self.cost_per_million)(repeat)
        assert found
        return found

    def exclusion_reason(self, repeat: int) -> str | None:
        options = self.options
        if options.max_latency and (seconds := self.request(repeat).seconds) > options.max_latency:
            return f"it takes {seconds:.3g} s, and the limit is {options.max_latency:g} s"
        if options.rank_by == "cost" and not options.price(self.profile.target):
            return "it has no price"
        if options.rank_by == "energy" and not self.profile.watts("request", self.shape):
            return "its energy was not measured: run it with --energy"
        return None

    def _moving(self, overhead: float) -> tuple[float, float]:
        """The upload and the download within what a request adds to `resident`."""
        if self.transfers.unknown:
            workload = self.profile.workload
            up = float(sum(map(math.prod, workload.moving(self.shape))))
            down = float(workload.elements_out(self.shape))
            factor = overhead / (up + down)
        else:
            up, down = self.transfers.upload.seconds, self.transfers.download.seconds
            factor = min(1, overhead / (up + down)) if up + down else 0
        return up * factor, down * factor

    def parts(self, repeat: int) -> Parts | None:
        """Of one request. None if only its total is known."""
        if not (self.resident_time and self.has_other_counts):
            return None
        launches = 1 if self.options.move_every_step else repeat
        first = min(self.resident_time.seconds, self.once.seconds)
        overhead = self.once.seconds - first
        upload, download = self._moving(overhead)
        busy = self.profile.repeated(self.shape, self.once, launches).seconds - overhead
        kernel, idle = self.profile.time("kernel", self.shape), self.profile.launch_times.get("resident")
        compute = min(busy, launches * (kernel.seconds if kernel else max(0.0, first - (idle or 0))))
        launch = busy - compute if kernel or idle else None
        other = overhead - upload - download
        parts = Parts(
            upload, launch, compute if kernel or idle else busy, download, other if other > 1e-15 else 0.0
        )
        return parts.scaled(self.request(repeat).seconds / parts.seconds)
