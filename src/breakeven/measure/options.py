"""What a run was asked to do, checked before any work. The CLI, `be.run` and pytest all come through here."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from breakeven import workloads
from breakeven.backends.registry import TargetPattern
from breakeven.core import host
from breakeven.core.cases import (
    Shape,
    comma_items,
    format_shape,
    is_shape,
    parse_count,
    parse_scope,
    parse_shape,
    spelling,
)
from breakeven.core.dtypes import DType, parse_dtype
from breakeven.core.errors import BadInput, unknown
from breakeven.experiments.definitions import EXPERIMENTS, FAMILY, is_experiment, select_experiments
from breakeven.experiments.design import Experiment
from breakeven.measure import selection
from breakeven.workloads.spec import Workload

T = TypeVar("T")
# One value, a comma list, or several of either. numpy's shapes and dtypes are values too.
Value: TypeAlias = str | int | Shape | type | np.dtype[Any]
Values: TypeAlias = Value | Iterable[Value] | None

SUITES = ("quick", "full")
DEFAULT_PASSES = 5
DEFAULT_TIME_LIMIT_S = 30.0


class Launch(NamedTuple):
    """What torchrun has started."""

    nodes: int
    ranks: int
    local_ranks: int


@dataclass(frozen=True)
class Options:
    """An empty tuple leaves the choice to the suite."""

    workloads: tuple[Workload, ...]
    experiments: tuple[Experiment, ...]
    on: tuple[TargetPattern, ...]
    shapes: tuple[Shape, ...]
    dtypes: tuple[DType, ...]
    scopes: tuple[str, ...]
    impls: tuple[str, ...]
    repeats: tuple[int, ...]
    params: dict[str, tuple[int, ...]]
    suite: str
    passes: int
    fallback: bool
    time_limit: float
    machine: str
    energy: bool = False
    launch: Launch | None = None
    is_partial: bool = False  # pytest selected only some of the rows

    @property
    def swept(self) -> tuple[Workload, ...]:
        """The workloads that run in their own right."""
        if self.workloads or self.experiments:
            return self.workloads
        return tuple(each for each in workloads.installed().values() if each.in_suite)

    @property
    def explained(self) -> tuple[Experiment, ...]:
        """The experiments that were named, or all of them in the whole full suite."""
        is_whole = self.suite == "full" and not any(
            [self.workloads, self.experiments, self.shapes, self.is_partial]
        )
        return EXPERIMENTS if is_whole else self.experiments

    def __str__(self) -> str:
        """As arguments of `breakeven run`, in one spelling, so that a resumed run can compare them."""
        flags: dict[str, Iterable[object]] = {
            "--on ": self.on,
            "--shape ": map(format_shape, self.shapes),
            "--dtype ": self.dtypes,
            "--scope ": self.scopes,
            "--impl ": self.impls,
            "--repeat ": self.repeats,
            **{f"--param {key}=": self.params[key] for key in sorted(self.params)},
            "--fallback ": ["cpu"] * self.fallback,
        }
        names = [each.argument for each in self.workloads]
        lists = {flag: ",".join(sorted(map(str, values))) for flag, values in flags.items()}
        return " ".join(
            [
                "run",
                *sorted([*map(shlex.quote, names), *(x.name for x in self.experiments)]),
                *(flag + shlex.quote(values) for flag, values in lists.items() if values),
                f"--suite {self.suite} --passes {self.passes} --time-limit {self.time_limit:g}",
                *["--energy"] * self.energy,
                *["(the rows that pytest selected)"] * self.is_partial,
            ]
        )


def _each(what: str, values: Values, parse: Callable[[str], T]) -> tuple[T, ...]:
    if values is None:
        return ()
    items = comma_items(values)
    if not items or not all(items):
        raise BadInput(f"an empty {what} in {values!r}")
    return tuple(dict.fromkeys(map(parse, items)))


def _param(key: str, text: str) -> int:
    return 0 if key in ("rank", "peer") and text == "0" else parse_count(key, text)


def _members(name: str, has_ranks: bool) -> list[Workload]:
    """A family of ordinary workloads starts several ranks only where some were asked for."""
    members = workloads.select([name], others=[FAMILY])
    return members if has_ranks else [each for each in members if not each.has_ranks] or members


def _params(given: Mapping[str, Values], chosen: Iterable[Workload]) -> dict[str, tuple[int, ...]]:
    if not isinstance(given, Mapping):
        raise BadInput(f"params must be a dict, such as {{'threads': [1, 2]}}, not {given!r}")
    own = dict.fromkeys(key for workload in chosen for key in workload.params if key != "nodes")
    if "ranks" in given and "ranks" not in own:
        raise BadInput("ranks are for collective and transfer.p2p: name one of those")
    for key in given.keys() - {*(valid := ["threads", "cores", *own])}:
        raise unknown("param", key, valid)
    params = {key: _each(f"value of {key}", given[key], partial(_param, key)) for key in given}
    most = {"threads": (host.visible_cores(), "cores"), "cores": (len(host.physical_cores()), "known cores")}
    for key, (count, what) in most.items():
        if (asked := max(params.get(key, ()), default=0)) > count:
            raise BadInput(f"{key}={asked} is more than this machine's {count} {what}")
    return {key: values for key, values in params.items() if values}


def _impls(impl: Values, chosen: Iterable[Workload]) -> tuple[str, ...]:
    valid = sorted({name for workload in chosen for _, name in workload.implementations})
    impls = _each("impl", impl, str)
    for name in impls:
        if name not in valid:
            raise unknown("impl", name, valid)
    return impls


def _fitting(
    groups: list[list[Workload]], shapes: tuple[Shape, ...], besides: list[Workload]
) -> list[Workload]:
    """The workloads that take one of the shapes. Every group and every shape must find a use."""
    fitting: dict[str, Workload] = {}
    for members in groups:
        takers = [each for each in members if not shapes or each.only_shape or any(map(each.takes, shapes))]
        if not takers:
            given = ", ".join(map(format_shape, shapes))
            raise BadInput(f"{members[0].name} takes a shape of the form {members[0].form}, not {given}")
        fitting |= {each.name: each for each in takers}
    candidates = [*fitting.values(), *besides] or [x for x in workloads.installed().values() if x.in_suite]
    for shape in shapes:
        if not any(each.takes(shape) for each in candidates):
            forms = " or ".join(dict.fromkeys(each.form for each in candidates))
            raise BadInput(
                f"shape {format_shape(shape)} fits no selected workload: theirs have the form {forms}"
            )
    return list(fitting.values())


def parse_params(texts: Iterable[str]) -> dict[str, Values]:
    """From `--param key=1,2`, given any number of times."""
    params: dict[str, list[str]] = {}
    for text in texts:
        key, equals, values = text.partition("=")
        if not equals:
            raise BadInput(f"malformed param {text!r}: write key=value, such as threads=1,2")
        params.setdefault(key.strip(), []).append(values)
    return dict(params)


def parse_options(
    workload: Any = None,
    *,
    on: Values = None,
    shape: Values = None,
    dtype: Values = None,
    scope: Values = None,
    impl: Values = None,
    repeat: Values = None,
    params: Mapping[str, Values] | None = None,
    suite: str = "quick",
    passes: int | str = DEFAULT_PASSES,
    fallback: str | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT_S,
    machine: str | None = None,
    ranks: Values = None,
    energy: bool = False,
    is_launched: bool = False,
) -> Options:
    shapes = _each("shape", spelling(shape) if is_shape(shape) else shape, parse_shape)
    if not (isinstance(time_limit, int | float) and 0 < time_limit <= 1e6):
        raise BadInput(f"the time limit must be above 0 and at most 1000000 seconds, not {time_limit!r}")
    own, others = ([], None) if workload is None else selection.split(workload, time_limit)
    names = _each("workload", others if others or not own else None, str)
    experiments = select_experiments(filter(is_experiment, names))
    used = [workloads.installed()[arm.workload] for each in experiments for arm in each.arms]
    if ranks is not None and isinstance(params or {}, Mapping):
        params = {**(params or {}), "ranks": ranks}
    has_ranks = is_launched or (isinstance(params, Mapping) and "ranks" in params)
    named = [_members(name, has_ranks) for name in names if not is_experiment(name)]
    chosen = _fitting([*([each] for each in own), *named], shapes, used)
    involved = [*chosen, *used] or [each for each in workloads.installed().values() if not each.has_ranks]
    if suite not in SUITES:
        raise unknown("suite", str(suite), SUITES)
    if fallback not in (None, "cpu"):
        raise unknown("fallback", str(fallback), ["cpu"])
    if machine is not None and not (isinstance(machine, str) and machine.strip() and machine.isprintable()):
        raise BadInput(f"the machine's name must be one line of printable text, not {machine!r}")
    return Options(
        workloads=tuple(chosen),
        experiments=experiments,
        on=_each("target", on, TargetPattern.parse),
        shapes=shapes,
        dtypes=_each("dtype", dtype, parse_dtype),
        scopes=_each("scope", scope, parse_scope),
        impls=_impls(impl, involved),
        repeats=_each("repeat", repeat, partial(parse_count, "repeat")),
        params=_params(params or {}, involved),
        suite=suite,
        passes=parse_count("passes", passes),
        fallback=fallback is not None,
        time_limit=float(time_limit),
        machine=(machine or host.name()).strip(),
        energy=bool(energy),
    )
