import itertools
import tempfile
from pathlib import Path

import pandas as pd
import psutil

from breakeven import workloads
from breakeven.core.cases import Case, parse_shape
from breakeven.core.dtypes import parse_dtype
from breakeven.core.params import Params
from breakeven.core.targets import Device, Target
from breakeven.measure.discovery import SelectedDevice
from breakeven.measure.job import Job
from breakeven.measure.options import parse_options
from breakeven.measure.samples import Samples, TurnTime
from breakeven.measure.worker.sampling import SamplingBudget
from breakeven.measure.worker.state import WorkerState
from breakeven.output import run_summary
from breakeven.results.row import Row
from breakeven.workloads.store import ArrayStore

HASTY = SamplingBudget(stretch_s=0, sampling_s=0)


def case(workload, shape, dtype="float32", **params):
    return Case(workload, parse_shape(str(shape)), parse_dtype(dtype), Params(params))


def device(name, memory_bytes=2**36, unsupported_dtypes=None):
    target = Target.parse(name)
    unsupported_dtypes = unsupported_dtypes or ({"tf32": "not on a CPU"} if target.kind == "cpu" else {})
    return Device(
        target,
        "a device",
        memory_bytes,
        2**25,
        {},
        unsupported_dtypes=unsupported_dtypes,
    )


def choices(*names):
    return [SelectedDevice(device(name), name) for name in names]


def job(case, on="numpy:cpu", scope="resident", repeat=1, impl="default", **variant):
    return Job(case, device(on), on, scope, impl, repeat, Params(variant))


def case_data(file, case):
    workload, store = workloads.of(case), ArrayStore(file.fileno())
    return workload.refined(store, workload.prepare(store, case))


def own_job(own, on="numpy:cpu", scope="request", dtype="float32", **more):
    """At its first shape."""
    workloads.adopt(own)
    return job(Case(own.name, own.shapes[0], parse_dtype(dtype)), on, scope, **more)


def measure(job, budget=HASTY):
    """The first turn of one job, in this process."""
    with tempfile.TemporaryFile() as file:
        return WorkerState().first_turn(job, case_data(file, job.case), budget)


def trace(job):
    with tempfile.TemporaryFile() as file:
        return WorkerState().trace(job, case_data(file, job.case), HASTY)


def measure_peak_memory(job):
    with tempfile.TemporaryFile() as file:
        return WorkerState().measure_peak_memory(job, case_data(file, job.case), HASTY)


def judge(case):
    with tempfile.TemporaryFile() as file:
        each, data = job(case), case_data(file, case)
        return each.runnable.checker(data, WorkerState().load(each, data))


def summary(rows, *named, details=True):
    """What `breakeven run` prints at the end, for these rows."""
    blocks = run_summary.summary(rows := list(rows), parse_options(named or None))
    return run_summary.after_run(blocks, len(rows), Path("box.csv"), details)


def implement(monkeypatch, workload, operation, library="numpy"):
    implementations = workloads.installed()[workload].implementations
    monkeypatch.setitem(implementations, (library, "default"), lambda backend, case: operation)


OWN_SHAPES = {
    "chase": [(1, 1, 1), (1000, 1, 100), (5000, 131, 7)],
    "peak.read": [(1, 1), (7, 129), (9001, 3)],
}


def awkward_shapes(workload):
    """Sizes that no vector width, tile or thread count divides."""
    by_rank = [
        [(1,), (7,), (129,), (1023,)],
        [(1, 1), (7, 129), (129, 1023), (1023, 7)],
        [(1, 1, 1), (1, 7, 1), (7, 129, 1023), (1023, 7, 129), (129, 1023, 1)],
    ]
    if workload.name in OWN_SHAPES:
        return OWN_SHAPES[workload.name]
    if not workload.in_suite:
        by_rank = [[(1,), (7,), (2051,)], [(1, 1), (7, 129), (389, 5)], [(1, 1, 1), (3, 33, 17)]]
    rank = workload.axes.count("x") + 1
    by_rank.append([(1,) * rank, tuple(itertools.islice(itertools.cycle([3, 7, 33, 5]), rank))])
    found = list(filter(workload.takes, by_rank[min(rank, len(by_rank)) - 1]))
    assert found, f"no awkward shape fits {workload.name}, so its tests would check nothing"
    return found


def row(target="numpy:cpu", medians=(1.0, 1.01, 0.99), shape="1024", **columns):
    defaults = {
        "machine": "box",
        "workload": "elementwise.add",
        "dtype": "float32",
        "scope": "request",
        "requested_target": target,
        "median_s": sorted(medians)[len(medians) // 2],
        "pass_medians_s": " ".join(map(repr, medians)),
    }
    return Row(target=target, shape=shape, **defaults | columns)


def typed(text, **columns):
    """Rows from lines of `workload shape target scope seconds [column=value ...]`; float32 by default."""
    names = ("workload", "shape", "target", "scope", "median_s")
    lines = [line.split() for line in text.strip().splitlines()]
    return pd.DataFrame(
        {"dtype": "float32"}
        | columns
        | dict(zip(names, words, strict=False))
        | dict(word.split("=", 1) for word in words[len(names) :])
        for words in lines
    )


def marked_processes(mark):
    """Those that have it as MARK_OF_THIS_RUN in their environment."""
    found = psutil.process_iter(["environ", "cmdline"])
    return [each for each in found if (each.info["environ"] or {}).get("MARK_OF_THIS_RUN") == mark]


def survivors(mark):
    return psutil.wait_procs(marked_processes(mark), timeout=5)[1]


def raced(turns, target="numpy:cpu", **columns):
    """A row with these turns, which are a list of times for each pass. Equal positions are side by side."""
    races = {f"{number:x}": list(map(TurnTime, times)) for number, times in enumerate(turns)}
    blank = row(target, passes=len(turns), **columns)
    return Samples(races, [each for times in turns for each in times]).row(blank)
