"""Parse and check a run's options before any work. The command line, `be.run` and pytest all use this."""

import shlex
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from breakeven import workloads
from breakeven.backends.registry import TargetPattern
from breakeven.core import cases, host
from breakeven.core.cases import Shape, format_shape, parse_count
from breakeven.core.dtypes import DType, parse_dtype
from breakeven.core.errors import BadInput, unknown
from breakeven.core.params import Value
from breakeven.experiments.definitions import EXPERIMENTS, FAMILY, is_experiment, select_experiments
from breakeven.experiments.design import Experiment
from breakeven.measure import selection
from breakeven.results.row import Row
from breakeven.revisions.sides import Sides
from breakeven.workloads.axes import AXES
from breakeven.workloads.spec import Workload

T = TypeVar("T")
# An option takes one value, a comma list, or several of either. numpy's shapes and dtypes are values too.
Given: TypeAlias = Value | Shape | type | np.dtype[Any]
Values: TypeAlias = Given | Iterable[Given] | None

# This takes a race's rows and its threshold, and returns those that more passes could give a verdict.
Unsettled: TypeAlias = Callable[[Iterable[Row], float], Iterable[Row]]

SUITES = ("quick", "full")
MAX_PASSES = 1000
DEFAULT_TIME_LIMIT_S = 30.0


class Launch(NamedTuple):
    """This counts the nodes and ranks that torchrun has started, and the ranks on this node."""

    nodes: int
    ranks: int
    local_ranks: int


class Revision(NamedTuple):
    """This describes the git revision that the checkout's workloads are raced against."""

    name: str  # as the user gave it
    sides: Sides
    workloads: tuple[Workload, ...]
    removed: tuple[str, ...]  # its workloads and shapes that the checkout no longer has
    threshold: float  # a smaller change does not count as slower or faster
    unsettled: Unsettled

    @property
    def commit(self) -> str:
        return self.sides.theirs.commit


@dataclass(frozen=True)
class Options:
    """These are the checked options of a run. An empty tuple leaves that choice to the suite."""

    workloads: tuple[Workload, ...]
    experiments: tuple[Experiment, ...]
    on: tuple[TargetPattern, ...]
    shapes: tuple[Shape, ...]
    dtypes: tuple[DType, ...]
    scopes: tuple[str, ...]
    impls: tuple[str, ...]
    repeats: tuple[int, ...]
    params: dict[str, tuple[Value, ...]]  # by the name of their axis
    suite: str
    passes: int | None  # None lets the run decide how many passes each row needs
    fallback: bool
    time_limit: float
    machine: str
    energy: bool = False
    budget: float | None = None  # the most seconds that the whole run may take
    started: float = field(default_factory=time.monotonic)  # when the budget began to run
    against: Revision | None = None
    launch: Launch | None = None
    is_partial: bool = False  # pytest selected only some of the rows

    def counts(self, axis: str) -> list[int]:
        return list(map(int, self.params.get(axis, ())))

    @property
    def swept_workloads(self) -> tuple[Workload, ...]:
        """Return the workloads that are measured for their own sake, and not only for an experiment."""
        if self.workloads or self.experiments:
            return self.workloads
        installed, is_full = workloads.installed().values(), self.suite == "full"
        return tuple(each for each in installed if each.in_suite or (is_full and each.calibrates_models))

    @property
    def selected_experiments(self) -> tuple[Experiment, ...]:
        """Return the experiments to run: all of them in an unrestricted full suite, or else those named."""
        is_restricted = self.workloads or self.experiments or self.shapes or self.is_partial
        return EXPERIMENTS if self.suite == "full" and not is_restricted else self.experiments

    def __str__(self) -> str:
        """Return the arguments of `breakeven run` in a fixed form, so that a resumed run can compare them.

        The budget is left out, because a run may be resumed with any budget.
        """
        flags: dict[str, Iterable[object]] = {
            "--on ": self.on,
            "--shape ": map(format_shape, self.shapes),
            "--dtype ": self.dtypes,
            "--scope ": self.scopes,
            "--impl ": self.impls,
            "--repeat ": self.repeats,
            **{f"--param {key}=": self.params[key] for key in sorted(self.params)},
            "--fallback ": ["cpu"] if self.fallback else [],
            "--against ": [self.against.commit] if self.against else [],
        }
        names = [shlex.quote(each.argument) for each in self.workloads] + [x.name for x in self.experiments]
        lists = {flag: ",".join(sorted(map(str, values))) for flag, values in flags.items()}
        words = ["run", *sorted(names), *(flag + shlex.quote(text) for flag, text in lists.items() if text)]
        passes = f" --passes {self.passes}" if self.passes else ""
        words.append(f"--suite {self.suite}{passes} --time-limit {self.time_limit:g}")
        if self.energy:
            words.append("--energy")
        if self.is_partial:
            words.append("(the rows that pytest selected)")
        return " ".join(words)


def _parse_each(what: str, values: Values, parse: Callable[[str], T]) -> tuple[T, ...]:
    """Parse each item of an option, and drop duplicates. `what` names the option in an error."""
    if values is None:
        return ()
    items = cases.comma_items(values)
    if not items or not all(items):
        raise BadInput(f"an empty {what} in {values!r}")
    return tuple({(type(x), x): x for x in map(parse, items)}.values())  # True and 1 are equal


def _members(name: str, has_ranks: bool) -> list[Workload]:
    """Return the workloads that a name stands for.

    In a family that also has ordinary workloads, those that need several ranks are left out unless ranks were
    asked for.
    """
    members = workloads.select([name], others=[FAMILY])
    return members if has_ranks else [each for each in members if not each.has_ranks] or members


def _check_params(given: Mapping[str, Values], chosen: Iterable[Workload]) -> dict[str, tuple[Value, ...]]:
    """Parse the values of each axis, which must be one of ours or of a chosen workload's."""
    if not isinstance(given, Mapping):
        raise BadInput(f"params must be a dict, such as {{'threads': [1, 2]}}, not {given!r}")
    valid = {axis.name: axis for workload in chosen for axis in workload.own_axes()} | AXES
    if "ranks" in given and "ranks" not in valid:
        raise BadInput("ranks are for collective and transfer.p2p: name one of those")
    for key in given.keys() - valid.keys():
        raise unknown("param", str(key), (name for name in valid if name != "revision"))
    params = {key: _parse_each(f"value of {key}", given[key], valid[key].parse) for key in given}
    return {key: values for key, values in params.items() if values}


def _parse_impls(impl: Values, chosen: Iterable[Workload]) -> tuple[str, ...]:
    valid = sorted({name for workload in chosen for _, name in workload.implementations})
    impls = _parse_each("impl", impl, str)
    for name in impls:
        if name not in valid:
            raise unknown("impl", name, valid)
    return impls


def _fitting(
    groups: list[list[Workload]], shapes: tuple[Shape, ...], besides: list[Workload]
) -> list[Workload]:
    """Return the workloads in the groups that take one of the shapes.

    Raise BadInput if a group has no such workload, or if a shape fits neither those nor the workloads in
    `besides`.
    """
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


def check_time_limit(seconds: float) -> float:
    if not (isinstance(seconds, int | float) and 0 < seconds <= 1e6):
        raise BadInput(f"--time-limit must be above 0 and at most 1000000 seconds, not {seconds!r}")
    return float(seconds)


def parse_params(texts: Iterable[str]) -> dict[str, Values]:
    """Split the texts of `--param key=1,2`, which may be given several times, into values by key."""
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
    passes: int | str | None = None,
    fallback: str | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT_S,
    machine: str | None = None,
    ranks: Values = None,
    energy: bool = False,
    budget: float | str | None = None,
    is_launched: bool = False,
    started: float | None = None,
) -> Options:
    """Check the arguments of `breakeven run`, or raise BadInput. `is_launched` is true under torchrun."""
    started = started or time.monotonic()
    if budget is not None and is_launched:
        raise BadInput("--budget is for one machine, without torchrun: bound the run with --passes")
    budget = None if budget is None else cases.parse_duration("--budget", budget, "90s or 5m", is_long=True)
    shape = cases.spelling(shape) if cases.is_shape(shape) else shape
    shapes = _parse_each("shape", shape, cases.parse_shape)
    time_limit = check_time_limit(time_limit)
    user_defined, others = ([], None) if workload is None else selection.split(workload, time_limit)
    names = _parse_each("workload", others if others or not user_defined else None, str)
    experiments = select_experiments(filter(is_experiment, names))
    used = [workloads.installed()[arm.workload] for each in experiments for arm in each.arms]
    if ranks is not None and isinstance(params or {}, Mapping):
        if "ranks" in (params or {}):
            raise BadInput("--ranks and --param ranks= are the same axis: give only one of them")
        params = {**(params or {}), "ranks": ranks}
    has_ranks = is_launched or (isinstance(params, Mapping) and "ranks" in params)
    named = [_members(name, has_ranks) for name in names if not is_experiment(name)]
    chosen = _fitting([*([each] for each in user_defined), *named], shapes, used)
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
        on=_parse_each("target", on, TargetPattern.parse),
        shapes=shapes,
        dtypes=_parse_each("dtype", dtype, parse_dtype),
        scopes=_parse_each("scope", scope, cases.parse_scope),
        impls=_parse_impls(impl, involved),
        repeats=_parse_each("repeat", repeat, partial(parse_count, "--repeat")),
        params=_check_params(params or {}, involved),
        suite=suite,
        passes=None if passes is None else parse_count("--passes", passes, MAX_PASSES),
        fallback=fallback is not None,
        time_limit=time_limit,
        machine=(machine or host.name()).strip(),
        energy=bool(energy),
        budget=budget,
        started=started,
    )
