"""Fill in the columns that are known before anything is timed."""

import platform
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

from breakeven.core import host
from breakeven.core.cases import format_shape
from breakeven.core.version import __version__
from breakeven.measure import privacy
from breakeven.measure.job import Job
from breakeven.measure.options import Options
from breakeven.results.caches import format_caches
from breakeven.results.row import HEALTH_CHECK, Row, join_notes, join_pairs

CHECK_NOTE = "only a short check, as an earlier device is of the same model. Name this one with --on for more"


def row_maker(options: Options) -> Callable[..., Row]:
    """Return a function that gives a job its row: its identity, its machine and software, and its counts."""
    versions = {"breakeven": __version__, "python": platform.python_version()}
    run_id, started_at = str(uuid.uuid4()), datetime.now(UTC).isoformat(timespec="seconds")
    cores, system = host.usable_cores(), host.system()
    settings, arguments = join_pairs(privacy.settings(options.machine)), str(options)

    def blank(job: Job, run_id: str = run_id, started_at: str = started_at) -> Row:
        workload, shape, dtype, device = job.workload, job.case.shape, job.case.dtype, job.device
        columns = workload.columns(job.case) | workload.impl_columns(job.case, job.impl)
        columns["role"] = job.role or columns.get("role", "")
        if job.role == HEALTH_CHECK:
            columns["note"] = join_notes(CHECK_NOTE, columns.get("note", ""))
        return Row(
            machine=options.machine,
            workload=workload.name,
            shape=format_shape(shape),
            dtype=dtype.name,
            target=str(job.target),
            requested_target=job.requested,
            impl=job.impl,
            params=str(job.params),
            repeat=job.repeat,
            scope=job.scope,
            passes=0,
            device_name=device.name,
            device_memory_bytes=device.memory_bytes,
            device_cache_bytes=device.cache_bytes,
            device_caches=format_caches(device.caches),
            cpu_name=host.cpu_name(),
            cpu_cores=cores,
            system=system,
            versions=join_pairs(versions | device.versions | workload.versions),
            blas=device.blas,
            settings=settings,
            options=arguments,
            source="measured",
            run_id=run_id,
            started_at=started_at,
            **columns,
        )

    return blank
