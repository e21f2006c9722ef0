"""What a row says before anything is timed: its identity, its circumstances and its counts."""

import platform
import uuid
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from breakeven.core import host
from breakeven.core.cases import Case, format_shape
from breakeven.core.operands import Operand, format_operands
from breakeven.core.version import __version__
from breakeven.measure import privacy
from breakeven.measure.job import Job
from breakeven.measure.options import Options
from breakeven.results.caches import format_caches
from breakeven.results.row import Row, join_pairs
from breakeven.workloads.collective import Layout
from breakeven.workloads.store import CaseData


def _counts(job: Job) -> dict[str, Any]:
    workload, shape, dtype = job.workload, job.case.shape, job.case.dtype
    if workload.own:  # they come with its reference
        return {}
    if collective := workload.collective:
        layout = Layout.of(job.case)
        return {
            "error_limit": collective.error_limit(dtype, layout.ranks),
            "bytes": layout.length * dtype.itemsize,
            "bytes_in": collective.input_count(layout) * dtype.itemsize,
            "bytes_out": collective.output_count(layout) * dtype.itemsize,
        }
    return {
        "flops": workload.flops(shape),
        "bytes": workload.bytes_moved(shape, dtype),
        "bytes_in": workload.bytes_in(shape, dtype),
        "bytes_out": workload.bytes_out(shape, dtype),
    }


def own_counts(case: Case, data: CaseData, flops: int | None) -> dict[str, Any]:
    """Of the user's code. Its outputs are counted in the case's dtype, not in the reference's."""
    found, storage = data.findings, case.dtype.storage
    assert found
    operands = [Operand(x.shape, at in found.resident) for at, x in enumerate(data.streams)]
    operands += [Operand((found.weights,), True)] * bool(found.weights)
    outputs = (replace(x, storage=storage) if x.storage == "float64" else x for x in data.reference.parts)
    written = sum(each.nbytes for each in outputs)
    return {
        "flops": flops,
        "bytes": sum(x.nbytes for x in data.streams) + found.weights * case.dtype.itemsize + written,
        "bytes_in": sum(x.nbytes for at, x in enumerate(data.streams) if at not in found.resident),
        "bytes_out": written,
        "inputs": format_operands(operands),
    }


def blank_rows(jobs: Sequence[Job], options: Options) -> dict[Job, Row]:
    versions = {"breakeven": __version__, "python": platform.python_version()}
    run_id, started_at = str(uuid.uuid4()), datetime.now(UTC).isoformat(timespec="seconds")
    cores, system, settings = (
        host.usable_cores(),
        host.system(),
        join_pairs(privacy.settings(options.machine)),
    )

    def blank(job: Job) -> Row:
        workload, shape, dtype, device = job.workload, job.case.shape, job.case.dtype, job.device
        code = {f"{workload.name} code": workload.own.fingerprint} if workload.own else {}
        row = Row(
            machine=options.machine,
            workload=workload.name,
            shape=format_shape(shape),
            dtype=dtype.name,
            target=str(job.target),
            requested_target=job.requested,
            impl=job.impl,
            params=join_pairs({key: str(value) for key, value in job.params.items()}),
            repeat=job.repeat,
            scope=job.scope,
            passes=0,
            error_limit=workload.error_limit(shape, dtype) if dtype in workload.dtypes else None,
            device_name=device.name,
            device_memory_bytes=device.memory_bytes,
            device_cache_bytes=device.cache_bytes,
            device_caches=format_caches(device.caches),
            cpu_name=host.cpu_name(),
            cpu_cores=cores,
            system=system,
            versions=join_pairs(versions | device.versions | {key: x for key, x in code.items() if x}),
            blas=device.blas,
            settings=settings,
            options=str(options),
            source="measured",
            run_id=run_id,
            started_at=started_at,
        )
        return row._replace(**_counts(job))

    return {job: blank(job) for job in jobs}
