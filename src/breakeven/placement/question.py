"""What is to be placed, and on what terms. The command line, plan files and Python all come through here."""

import math
import numbers
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from breakeven import workloads
from breakeven.backends import registry
from breakeven.core.cases import (
    Shape,
    comma_items,
    format_shape,
    parse_count,
    parse_number,
    parse_shape,
    spelling,
)
from breakeven.core.dtypes import FLOAT32, parse_dtype
from breakeven.core.errors import BadInput, unknown
from breakeven.core.targets import HOST, Location, Target, location_of, selects
from breakeven.costmodel.index import ResultIndex
from breakeven.placement.goals import parse_latency, parse_measure, parse_prices, price_of
from breakeven.workloads import parse_shape_of, parse_workload
from breakeven.workloads.spec import CountedWorkload


def parse_location(what: str, given: object) -> Location:
    text = str(given).strip().lower()
    device = Target.parse(f":{text}")
    if device.kind in registry.device_kinds() or re.fullmatch(r"\w+:[0-9]+", text):
        return Location(device.device)
    if re.fullmatch(r"[^:]+:[a-z]\w*(:[0-9]+)?", text):
        return location_of(text)
    raise BadInput(f"{what} must be a device such as cpu, cuda:0 or torch:cuda:0, not {given!r}")


def parse_targets(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return tuple(each.lower() for each in comma_items(given))


@dataclass(frozen=True, init=False)
class Step:
    """`repeat` launches of one workload on the same inputs. Without a dtype, the question decides.

    A name that is not built in is looked up in the rows, when the step is placed.
    """

    workload: str
    shape: str
    dtype: str | None
    repeat: int

    def __init__(self, workload: Any, shape: str | int | Shape, dtype: Any = None, repeat: int = 1) -> None:
        name = str(workload).strip().lower()
        found = parse_workload(name) if workloads.is_installed(name) else None
        vars(self).update(
            workload=found.name if found else name,
            shape=format_shape(parse_shape_of(found, shape) if found else parse_shape(spelling(shape))),
            dtype=None if dtype is None else parse_dtype(spelling(dtype)).name,
            repeat=parse_count("repeat", repeat),
        )
        if found and found.has_ranks:
            raise BadInput(f"{found.name} is not placed: an all-reduce is charged to a step with --gradients")
        if found and found.family == "transfer":
            raise BadInput(f"{found.name} is not placed: transfers are charged wherever data changes device")
        if found and "request" not in found.scopes:
            raise BadInput(f"{found.name} is not placed: it probes a device, and `breakeven report` reads it")

    def resolve(self, index: ResultIndex) -> tuple[CountedWorkload, Shape]:
        workload = index.workload(self.workload)
        return workload, parse_shape_of(workload, self.shape)

    def __str__(self) -> str:
        repeats = f", {self.repeat} repeats" * (self.repeat > 1)
        return " ".join(filter(None, [self.workload, self.shape, self.dtype])) + repeats


@dataclass(frozen=True)
class PlacementOptions:
    data_on: Location = HOST
    result_on: Location = HOST
    max_error: float | None = None
    among: tuple[str, ...] = ()
    move_every_step: bool = False
    resident_weights: bool = False
    stream: int = 1
    rank_by: str = "time"
    max_latency: float | None = None
    prices: tuple[tuple[str, float], ...] = ()

    def __post_init__(self) -> None:
        if self.rank_by == "cost" and not self.prices:
            raise BadInput("ranking by cost needs prices an hour, such as --price cpu=0.40,cuda=2.50")

    def price(self, target: str) -> float | None:
        return price_of(target, {name: x for name, x in self.prices if selects(name.lower(), target)})

    def check(self, index: ResultIndex) -> None:
        for name, _ in self.prices:
            if not any(selects(name.lower(), target) for target in index.locations):
                raise BadInput(f"the price of {name!r} fits none of {', '.join(index.locations)}")
        for location in (self.data_on, self.result_on):
            if location != HOST and not index.holders(location):
                known = ", ".join(index.locations)
                raise index.missing(f"rows of the device {location}, only of {known}")

    def allow_only(self, situation: str, *allowed: str) -> None:
        for name, value in vars(self).items():
            if name not in allowed and value != getattr(PlacementOptions, name):
                raise BadInput(f"{name} does not go with {situation}")

    def refuse_goals(self, situation: str) -> None:
        self.allow_only(situation, *vars(self).keys() - {"rank_by", "max_latency", "prices"})

    def dtype_for(self, named: str | None) -> str | None:
        """Of one operation. None lets every dtype compete, under the error limit."""
        return named or (FLOAT32.name if self.max_error is None else None)


def _error_bound(given: object) -> float | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, numbers.Real) or not 0 <= float(given) < math.inf:
        raise BadInput(f"the largest error must be a number from 0 upwards, such as 1e-3, not {given!r}")
    return float(given)


def _switch(what: str, given: object) -> bool:
    if not isinstance(given, bool):
        raise BadInput(f"{what} must be true or false, not {given!r}")
    return given


def parse_placement_options(**given: Any) -> PlacementOptions:
    """What is None keeps its default."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "data_on": lambda value: parse_location("data_on", value),
        "result_on": lambda value: parse_location("result_on", value),
        "max_error": _error_bound,
        "among": parse_targets,
        "move_every_step": lambda value: _switch("move_every_step", value),
        "resident_weights": lambda value: _switch("resident_weights", value),
        "stream": lambda value: parse_count("stream", value),
        "rank_by": parse_measure,
        "max_latency": parse_latency,
        "prices": parse_prices,
    }
    for name in given.keys() - parsers.keys():
        raise unknown("option", name, parsers)
    return PlacementOptions(
        **{name: parsers[name](value) for name, value in given.items() if value is not None}
    )


def parse_gradients(given: object) -> int:
    """Parse a count of elements, which may be written as 7e9."""
    if not (1 <= (count := parse_number(given)) < 1e18 and count.is_integer()):
        raise BadInput(
            f"gradients must be a whole number of elements, such as 25000000 or 7e9, not {given!r}"
        )
    return int(count)
