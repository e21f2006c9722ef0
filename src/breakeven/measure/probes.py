"""Plan short rows for a device's two peaks, so that a sweep can say how near it comes to them."""

from collections.abc import Iterator, Sequence

from breakeven.core import host
from breakeven.core.cases import Case, Shape
from breakeven.core.dtypes import FLOAT32, DType
from breakeven.core.host import CACHE_MULTIPLE, LARGE_CACHE_BYTES
from breakeven.measure.job import Job
from breakeven.results.row import PROBE, grouped

# Of the libraries that are in the run anyway, the first of these that has a probe comes nearest to the peak.
LIBRARIES = ("cupy", "numba", "torch", "jax")
# Work of any size is within a factor of 2 of a probe's.
MIN_BYTES, STEP = 2**14, 4


def _first_possible(jobs: Sequence[Job], dtype: DType, *probes: tuple[str, Shape]) -> Iterator[Job]:
    """Yield the first of the probes that one of these jobs' targets can run."""
    targets = {job.target: job for job in jobs}
    order = sorted(
        targets, key=lambda x: LIBRARIES.index(x.library) if x.library in LIBRARIES else len(LIBRARIES)
    )
    for name, shape in probes:
        for like in map(targets.__getitem__, order):
            has_clock = like.target.is_accelerator and like.backend.has_events
            scope = "kernel" if has_clock else "resident"
            job = Job(Case(name, shape, dtype), like.device, like.requested, scope, "default", 1, role=PROBE)
            if not job.skip_reason:
                yield job
                return


def _of_device(jobs: Sequence[Job]) -> Iterator[Job]:
    device = jobs[0].device
    is_cpu = not device.target.is_accelerator
    for dtype in dict.fromkeys(job.case.dtype for job in jobs if job.setting):
        side = 4096 if not is_cpu else 256 if dtype.is_narrow else 1024
        lanes = 3 * 2**15 if is_cpu else 2**22
        yield from _first_possible(jobs, dtype, ("peak.fma", (lanes, 4096)), ("gemm", (side,) * 3))
    cache_bytes = host.swept_cache_bytes() if is_cpu else device.cache_bytes or LARGE_CACHE_BYTES
    size = CACHE_MULTIPLE * cache_bytes + MIN_BYTES
    passes = 1  # past the cache, where threads in different passes would share what they load
    while size >= MIN_BYTES // 2:
        count = size // FLOAT32.itemsize // 192 * 192
        yield from _first_possible(
            jobs, FLOAT32, ("peak.read", (count, passes)), ("elementwise.add", (count // 3,))
        )
        size //= STEP
        passes = max(1, 2**26 // size)


def for_sweeps(planned: Sequence[Job]) -> list[Job]:
    """Return the probes of each device that has a sweep, unless the run has those very rows."""
    possible = (job for job in planned if not (job.is_distributed or job.skip_reason))
    by_device = grouped(possible, lambda job: job.target.device).values()
    swept = (jobs for jobs in by_device if any(job.setting for job in jobs))
    known = set(planned)
    return [job for jobs in swept for job in _of_device(jobs) if job not in known]
