"""Fill in the columns that are known before anything is timed."""

import platform
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

from breakeven.core import host
from breakeven.core.cases import format_shape
from breakeven.core.version import __version__
from breakeven.measure import privacy
from breakeven.measure.job import Job
from breakeven.measure.options import Options
from breakeven.results.caches import format_caches
from breakeven.results.row import Row, join_pairs


def blank_rows(jobs: Sequence[Job], options: Options) -> dict[Job, Row]:
    """Return a row per job, with its identity, its machine and software, and its FLOP and byte counts."""
    versions = {"breakeven": __version__, "python": platform.python_version()}
    run_id, started_at = str(uuid.uuid4()), datetime.now(UTC).isoformat(timespec="seconds")
    cores, system = host.usable_cores(), host.system()
    settings = join_pairs(privacy.settings(options.machine))

    def blank(job: Job) -> Row:
        workload, shape, dtype, device = job.workload, job.case.shape, job.case.dtype, job.device
        return Row(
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
            options=str(options),
            source="measured",
            run_id=run_id,
            started_at=started_at,
            **workload.columns(job.case),
        )

    return {job: blank(job) for job in jobs}
