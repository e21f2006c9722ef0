"""pytest's door to the engine: all selected jobs are measured together, then each test reports its own."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

import breakeven
from breakeven.errors import BadInput
from breakeven.experiments.design import Experiment
from breakeven.experiments.findings import Answer, answers
from breakeven.measure import discovery, engine, jobs, privacy
from breakeven.measure.job import Job
from breakeven.measure.ledger import Ledger
from breakeven.measure.options import parse_options, parse_params
from breakeven.report import terminal, warnings
from breakeven.report.layout import wrapped
from breakeven.report.progress import ProgressLine
from breakeven.results import benchmark_json, rates
from breakeven.results.row import Row
from breakeven.results.writer import parse_path

PARAMETER, EXPERIMENT = "breakeven_job", "breakeven_experiment"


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
    def __init__(self, config: pytest.Config, given: dict[str, Any]) -> None:
        self.config, self.replay = config, Replay()
        self.jobs: dict[str, Job] = {}
        self.ledger: Ledger | None = None
        self.path: Path | None = None
        self.finished = False
        self.cautions: list[str] = []
        self.problem: BadInput | None = None
        try:
            self.out = parse_path(given.pop("out", None))
            params = parse_params([given.pop("param")] if "param" in given else [])
            self.options = parse_options(params=params, **given)
            self.choices, self.skipped = discovery.choose(self.options.on, self.options.fallback)
            self.jobs = {str(job): job for job in jobs.plan(self.options, self.choices)}
        except BadInput as error:
            self.problem = error  # raised now, it would be shown as a traceback

    @property
    def untimed_because(self) -> str | None:
        if "PYTEST_XDIST_WORKER" in os.environ:
            return "xdist runs tests side by side"
        disabled = self.config.getoption("benchmark_disable") and not self.config.getoption(
            "benchmark_enable"
        )
        return "--benchmark-disable is set" if disabled else None

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        def mark(job: Job) -> pytest.MarkDecorator:
            return pytest.mark.benchmark(group=f"{job.case} {job.scope}", timer=self.replay.seconds)

        metafunc.parametrize(
            PARAMETER, [pytest.param(name, id=name, marks=mark(job)) for name, job in self.jobs.items()]
        )

    def parametrize_experiments(self, metafunc: pytest.Metafunc) -> None:
        explained = () if self.problem else self.options.explained
        none = pytest.param(None, id="all", marks=pytest.mark.skip(reason="add --breakeven-suite=full"))
        metafunc.parametrize(EXPERIMENT, [pytest.param(each, id=each.topic) for each in explained] or [none])

    def _jobs_of(self, experiment: Experiment) -> list[Job]:
        with contextlib.suppress(BadInput):  # no target has it
            planned = jobs.plan(replace(self.options, experiments=(experiment,)), self.choices)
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
        self.ledger = self._ledger(selected, experiments)
        if not self.untimed_because:
            try:
                self.path = self.ledger.create(self.out)
            except BadInput as error:
                raise pytest.UsageError(str(error)) from None
        self.cautions = [f"skipped {missing.driver}: {missing}" for missing in self.skipped]
        self.cautions += [f"warning: {warning}" for warning in warnings.about_machine()]
        with ProgressLine() as progress:
            engine.execute(self.ledger, progress)
        self.finished = True

    def _ledger(self, selected: Sequence[Job], experiments: Sequence[Experiment] = ()) -> Ledger:
        options = replace(self.options, passes=1 if self.untimed_because else self.options.passes)
        if len(selected) < len(self.jobs):
            options = replace(options, is_partial=True, experiments=tuple(experiments))
        return Ledger(selected, options)

    def _measured(self, wanted: Sequence[Job]) -> Ledger:
        ledger = self.ledger
        if not ledger:
            ledger = self._ledger(wanted)
            engine.execute(ledger, lambda step, done, left: None)
        return ledger

    def explain(self, experiment: Experiment) -> tuple[list[Row], Answer]:
        wanted = self._jobs_of(experiment)
        rows = list(map(self._measured(wanted).rows.__getitem__, wanted))
        return rows, answers(rows, [experiment])[0]

    def report(self, benchmark: Any, name: str) -> Row:
        """Hand the job's samples to pytest-benchmark, if they may be compared, and return its row."""
        job = self.jobs[name]
        ledger = self._measured([job])
        row, samples = ledger.rows[job], ledger.samples[job]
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
            "version": breakeven.__version__,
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
        if self.ledger:
            untimed = [row for row in self.ledger.rows.values() if not row.can_win]
            output_json[benchmark_json.UNTIMED_KEY] = list(map(benchmark_json.cells, untimed))

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.path and not self.finished:
            terminalreporter.write_line(
                f"breakeven was interrupted: {self.path} holds all that was measured."
            )
        elif self.ledger and self.path:
            terminalreporter.section("breakeven")
            terminalreporter.write_line(
                terminal.machine(self.options.machine, (job.device for job in self.ledger.rows))
            )
            for caution in self.cautions:
                terminalreporter.write_line(wrapped(caution))
            terminalreporter.write_line("\n" + self.ledger.summary(self.path))
