"""pytest's door to the engine: all selected jobs are measured together, then each test reports its own."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from breakeven import measure
from breakeven.core.errors import BadInput, unknown
from breakeven.core.version import __version__
from breakeven.experiments.design import Experiment
from breakeven.experiments.findings import Answer, answers
from breakeven.measure import discovery, planning, privacy
from breakeven.measure.job import Job
from breakeven.measure.options import Options, parse_options, parse_params
from breakeven.measure.recorder import ResultRecorder
from breakeven.output import terminal, warnings
from breakeven.output.layout import wrapped
from breakeven.output.progress import ProgressLine
from breakeven.output.run_summary import summary
from breakeven.results import benchmark_json, rates
from breakeven.results.row import Row
from breakeven.results.writer import parse_path
from breakeven.user.workload import UserWorkload

PARAMETER, EXPERIMENT = "breakeven_job", "breakeven_experiment"
MARKER_OPTIONS = ("on", "shape", "dtype", "scope", "impl", "repeat", "fallback")
# These are checked against the workloads of each test.
CASE_OPTIONS = ("shape", "params")


class Replay:
    """pytest-benchmark takes no sample measured elsewhere, so this clock plays ours back to it."""

    def __init__(self) -> None:
        self.reading = 0.0

    def seconds(self) -> float:
        # Back to zero, so that each difference is the sample to the last bit.
        reading, self.reading = self.reading, 0.0
        return reading

    def play(self, benchmark: Any, samples: Sequence[float]) -> None:
        remaining = iter(samples)

        def advance() -> None:
            self.reading = next(remaining, 0.0)

        self.reading = 0.0
        benchmark.pedantic(advance, rounds=len(samples))


def _values(items: Sequence[pytest.Item], parameter: str) -> list[Any]:
    given = (item.callspec.params.get(parameter) for item in items if hasattr(item, "callspec"))
    return list(dict.fromkeys(filter(None, given)))


class Suite:
    """Holds the jobs of every test: those of the built-in suite, and of the user's marked ones."""

    def __init__(self, config: pytest.Config, given: dict[str, Any]) -> None:
        self.config, self.replay, self.given = config, Replay(), given
        self.jobs: dict[str, Job] = {}
        self.plans: list[Options] = []
        self.recorder: ResultRecorder | None = None
        self.path: Path | None = None
        self.finished = False
        self.cautions: list[str] = []
        self.problem: BadInput | None = None
        self._origins: dict[str, object] = {}
        self._choose = functools.cache(discovery.choose)
        with self._noting_problems():
            self.out = parse_path(given.pop("out", None))
            given["params"] = parse_params([given.pop("param")] if "param" in given else [])
            self.options = parse_options(**{key: x for key, x in given.items() if key not in CASE_OPTIONS})
            self.choices, self.skipped = self._choose(self.options.on, self.options.fallback)

    @contextlib.contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.problem = self.problem or error  # raised now, it would be shown as a traceback

    def _plan(self, wanted: Sequence[Any], defaults: Mapping[str, Any]) -> list[str]:
        """The command line's options override a marker's."""
        for key in defaults.keys() - set(MARKER_OPTIONS):
            raise unknown("option of the breakeven marker", key, MARKER_OPTIONS)
        options = parse_options(wanted or None, **{**defaults, **self.given})
        given = {each.name: each for each in wanted if isinstance(each, UserWorkload)}
        for each in options.workloads:
            origin = given.get(each.name) or each.versions
            if self._origins.setdefault(each.name, origin) != origin:
                raise BadInput(f"two workloads are called {each.name}: give one of them another name=")
        planned = planning.plan(options, self._choose(options.on, options.fallback)[0])
        self.plans.append(options)
        self.jobs |= {str(job): job for job in planned}
        return list(map(str, planned))

    @functools.cached_property
    def _built_in(self) -> list[str]:
        with self._noting_problems():
            if not self.problem:
                names = self._plan([], {})
                self.options = self.plans[-1]
                return names
        return []

    @property
    def untimed_because(self) -> str | None:
        if "PYTEST_XDIST_WORKER" in os.environ:
            return "xdist runs tests side by side"
        disabled = self.config.getoption("benchmark_disable") and not self.config.getoption(
            "benchmark_enable"
        )
        return "--benchmark-disable is set" if disabled else None

    def parametrize(self, metafunc: pytest.Metafunc, marker: pytest.Mark | None = None) -> None:
        def mark(job: Job) -> pytest.MarkDecorator:
            return pytest.mark.benchmark(group=f"{job.case} {job.scope}", timer=self.replay.seconds)

        names = [] if marker else self._built_in
        with self._noting_problems():
            if marker and not self.problem:
                names = self._plan(marker.args, marker.kwargs)
        metafunc.parametrize(PARAMETER, [pytest.param(x, id=x, marks=mark(self.jobs[x])) for x in names])

    def parametrize_experiments(self, metafunc: pytest.Metafunc) -> None:
        explained = self.options.explained if self._built_in else ()
        none = pytest.param(None, id="all", marks=pytest.mark.skip(reason="add --breakeven-suite=full"))
        metafunc.parametrize(EXPERIMENT, [pytest.param(each, id=each.topic) for each in explained] or [none])

    def _jobs_of(self, experiment: Experiment) -> list[Job]:
        with contextlib.suppress(BadInput):  # no target has it
            planned = planning.plan(replace(self.options, experiments=(experiment,)), self.choices)
            return [self.jobs[str(job)] for job in planned if str(job) in self.jobs]
        return []

    def pytest_collection_modifyitems(self) -> None:
        if self.problem:
            raise pytest.UsageError(str(self.problem))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        option = self.config.getoption
        experiments = _values(session.items, EXPERIMENT)
        named = [self.jobs[name] for name in _values(session.items, PARAMETER)]
        selected = list(
            dict.fromkeys([*named, *(job for each in experiments for job in self._jobs_of(each))])
        )
        stopping = session.testsfailed and not option("continue_on_collection_errors")
        if (
            not selected
            or stopping
            or any(map(option, ["collectonly", "setuponly", "setupplan", "benchmark_skip"]))
        ):
            return
        if "PYTEST_XDIST_WORKER" in os.environ:
            return  # it does not know yet which tests it will be given
        self.cautions = warnings.before_a_run(self.skipped)
        options, save = self._options_for(selected, experiments), not self.untimed_because
        try:
            with ProgressLine() as progress:
                recorder = measure.run(
                    options, progress, jobs=selected, save=save, out=self.out, on_start=self._started
                )
        except BadInput as error:
            raise pytest.UsageError(str(error)) from None
        recorder.warn_of_loss()
        self.finished = True

    def _started(self, recorder: ResultRecorder, inventory: discovery.Inventory) -> None:
        self.recorder, self.path = recorder, recorder.path

    def _options_for(self, selected: Sequence[Job], experiments: Sequence[Experiment] = ()) -> Options:
        named = {each.name: each for plan in self.plans for each in plan.workloads}
        passes = 1 if self.untimed_because else self.options.passes
        options = replace(self.plans[0], passes=passes, workloads=tuple(named.values()))
        if len(selected) < len(self.jobs) or self.plans[1:]:
            options = replace(options, is_partial=True, experiments=tuple(experiments))
        return options

    def _measured(self, wanted: Sequence[Job]) -> ResultRecorder:
        """Under xdist nothing was measured beforehand, so each test measures its own jobs."""
        return self.recorder or measure.run(self._options_for(wanted), jobs=wanted)

    def explain(self, experiment: Experiment) -> tuple[list[Row], Answer]:
        wanted = self._jobs_of(experiment)
        rows = list(map(self._measured(wanted).rows.__getitem__, wanted))
        return rows, answers(rows, [experiment])[0]

    def report(self, benchmark: Any, name: str) -> Row:
        """Hand the job's samples to pytest-benchmark, if they may be compared, and return its row."""
        job = self.jobs[name]
        recorder = self._measured([job])
        row, samples = recorder.rows[job], recorder.samples[job]
        if row.can_win:
            benchmark.extra_info.update(row._asdict())
            benchmark.extra_info.update(
                flops_per_s=rates.flops_per_second(row),
                bytes_per_s=rates.bytes_per_second(row),
                past_cache=rates.is_past_cache(row),
            )
            self.replay.play(benchmark, samples)
        return row

    def pytest_benchmark_update_machine_info(self, machine_info: dict[str, Any]) -> None:
        if self.problem:
            return
        machine_info["node"] = self.options.machine
        machine_info["breakeven"] = {
            "version": __version__,
            "settings": privacy.settings(self.options.machine),
        }
        machine_info["devices"] = {
            str(device.target): {
                "name": device.name,
                "memory_bytes": device.memory_bytes,
                "cache_bytes": device.cache_bytes,
                "versions": device.versions,
                "blas": device.blas,
            }
            for device in (choice.device for choice in self.choices)
        }

    def pytest_benchmark_update_json(self, output_json: dict[str, Any]) -> None:
        if self.recorder:
            untimed = [row for row in self.recorder.rows.values() if not row.can_win]
            output_json[benchmark_json.UNTIMED_KEY] = list(map(benchmark_json.cells, untimed))

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.path and not self.finished:
            terminalreporter.write_line(
                f"breakeven was interrupted: {self.path} holds all that was measured."
            )
        elif self.recorder and self.path:
            terminalreporter.section("breakeven")
            terminalreporter.write_line(
                terminal.machine(self.options.machine, (job.device for job in self.recorder.rows))
            )
            for caution in self.cautions:
                terminalreporter.write_line(wrapped(caution))
            rows = list(self.recorder.rows.values())
            terminalreporter.write_line("\n" + summary(rows, self.path, self.recorder.options))
