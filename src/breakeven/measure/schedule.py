"""Decide which rows get another pass.

Every row gets enough passes for its interval. Further ones go only to the contests that are still open.
Looking at a contest after each pass gives chance several tries, so a contest is closed early only on far
stronger evidence than a verdict needs (the Haybittle-Peto rule).
"""

from collections.abc import Callable, Iterable, Mapping

from breakeven.measure.job import Job
from breakeven.measure.options import Options, Revision
from breakeven.measure.result_log import ResultLog
from breakeven.measure.samples import Samples
from breakeven.results.estimate import ratio_interval
from breakeven.results.ranking import UNCLEAR, Entry, Ranking, deciding_scopes
from breakeven.results.row import DROPPED, PROBE, SCREENED, Row, grouped
from breakeven.workloads.axes import of_contest

MIN_PASSES, MAX_PASSES = 3, 40
# Two passes give an interval. That is all for a probe. Unless they lead, it is also all for a size that
# only locates a crossover, and for a built-in call that is this slow, or that an accelerator times steadily.
FEW_PASSES, SLOW_CALL_S = 2, 0.002
DISAGREEMENT = 1.5  # two passes that differ by more need a third, as one of them may have stalled
COLLECTIVE_PASSES = 5  # the ranks must agree on a number beforehand
CLOSING_COVERAGE = 0.997
HEAD_START_S = 0.5  # how much more time a contest may have had than twice that of the cheapest open one


def passes_owed(job: Job, row: Row, options: Options) -> int:
    """Return how many more passes the row must get, whatever its rivals do."""
    if row.is_abandoned or (row.is_fault and not options.passes):
        return 0
    if row.role in (SCREENED, DROPPED):
        return MIN_PASSES if row.role == SCREENED else 0
    wanted, is_quick = options.passes or MIN_PASSES, options.suite == "quick"
    if job.is_distributed:
        wanted = options.passes or COLLECTIVE_PASSES
    elif job.role == PROBE:
        wanted = min(FEW_PASSES, wanted)
    elif job.scope == "cold" and is_quick:  # each pass costs a fresh process, and changes no verdict
        is_asked_for = options.passes or options.scopes
        wanted = wanted if is_asked_for and (row.median_s or 0) <= job.runnable.max_repeated_cold_s else 1
    elif is_quick and not (options.passes or options.shapes):
        is_steady = job.target.is_accelerator and job.scope != "request"
        needs_few = ((row.median_s or 0) > SLOW_CALL_S or is_steady) and not job.runnable.is_users
        wanted = FEW_PASSES if needs_few or job.is_added else wanted
        if row.passes == FEW_PASSES and max(row.pass_medians or [0]) > DISAGREEMENT * min(
            row.pass_medians or [1]
        ):
            wanted = MIN_PASSES
    return max(0, wanted - (row.passes or 0))


def measurements_owed(rows: Mapping[Job, Row], options: Options) -> int:
    return sum(passes_owed(job, row, options) for job, row in rows.items())


def _compiled_version(job: Job) -> object:
    """Return a key for a version of the user's code whose one program serves all its rows, or else None."""
    is_once = (
        job.runnable.is_users and job.workload.compiles(job.target, job.impl) and job.target.library != "jax"
    )
    return (job.case.workload, job.case.dtype, job.target, job.impl) if is_once else None


def _decides(job: Job) -> bool:
    is_deciding = job.scope == ("request" if "request" in job.workload.scopes else "resident")
    return is_deciding and job.repeat == 1 and not job.role and not of_contest(job.variant)


def next_owed(log: ResultLog, waits: Callable[[Job], bool], with_afterthoughts: bool) -> list[Job]:
    """Return the most urgent of the jobs that are owed a pass.

    `cold` rows decide nothing, and are afterthoughts. But a version that is slow to compile waits for its
    `cold` row, which does that for it, while its rivals go ahead. A budget buys the rows that decide first.
    """
    options = log.options
    rows = {job: row for job, row in log.rows.items() if not (job.is_distributed or waits(job))}
    owed = [job for job, row in rows.items() if passes_owed(job, row, options)]
    cold, warm = ([job for job in owed if (job.scope == "cold") == is_cold] for is_cold in (True, False))
    unread = {_compiled_version(job) for job in cold if not rows[job].passes} - {None}
    compiling = unread & {_compiled_version(job) for job in warm}
    ready = [job for job in warm if _compiled_version(job) not in compiling]
    deciding = list(filter(_decides, ready)) if options.budget else ready
    compilers = [job for job in cold if _compiled_version(job) in compiling]
    explaining = [job for job in ready if job.role != PROBE]
    return deciding or compilers or explaining or (with_afterthoughts and (ready or cold)) or []


def _closing_interval(first: Entry[Job], second: Entry[Job]) -> tuple[float, float]:
    return ratio_interval(first.score, second.score, CLOSING_COVERAGE)


def _still_racing(jobs: Iterable[Job], rows: Mapping[Job, Row], samples: Mapping[Job, Samples]) -> list[Job]:
    """Return the leader of a contest and the rivals that it has neither beaten nor tied with.

    If there is no such rival, return the leader alone for as long as it has few passes.
    """
    entries = (
        Entry(f"{job.target} {number}", samples[job].estimate(), job) for number, job in enumerate(jobs)
    )
    ranking = Ranking(entries, _closing_interval)
    rivals = [each.subject for each in ranking.rivals if ranking.outcome_against(each.name) == UNCLEAR]
    racing = [ranking.best.subject, *rivals]
    return (
        racing if any((rows[x].passes or 0) < (MAX_PASSES if rivals else MIN_PASSES) for x in racing) else []
    )


def _unclear_against(revision: Revision, rows: Mapping[Job, Row]) -> list[Job]:
    """Return the pairs of jobs in which the checkout may or may not be slower than the revision."""
    wanted = {row.identity for row in revision.unsettled(rows.values(), revision.threshold)}
    return [job for job, row in rows.items() if row.identity in wanted and (row.passes or 0) < MAX_PASSES]


def open_contests(
    rows: Mapping[Job, Row], samples: Mapping[Job, Samples], options: Options
) -> list[list[Job]]:
    """Return for each open contest in the deciding scope the jobs whose further passes could settle it."""
    if options.against:
        return [jobs] if (jobs := _unclear_against(options.against, rows)) else []
    timed = [
        job
        for job, row in rows.items()
        if row.can_win and row.median_s and row.role not in (SCREENED, DROPPED)
    ]
    timed = [job for job in timed if not (job.is_distributed or job.role)]
    scopes = deciding_scopes((job.case.workload, job.scope) for job in timed if job.scope != "cold")
    deciding = (job for job in timed if job.scope == scopes.get(job.case.workload))
    contests = grouped(deciding, lambda job: job.contest)
    # A contest has two verdicts: that of its plain jobs, and that with the others too, such as pinned ones.
    views = [*contests.values()]
    plain = ([x for x in jobs if x.conditions == of_contest(x.variant)] for jobs in views)
    views += [ours for ours, jobs in zip(plain, views, strict=True) if ours != jobs]
    return [racing for jobs in views if jobs and (racing := _still_racing(jobs, rows, samples))]


def next_extra(log: ResultLog) -> list[Job]:
    """Return the jobs of a further pass. Open contests share the time, so a cheap one gets more passes."""
    contests = open_contests(log.rows, log.samples, log.options)
    spent = [sum(log.samples[job].spent_s for job in jobs) for jobs in contests]
    level_s = 2 * min(spent, default=0) + HEAD_START_S
    return [
        job
        for jobs, spent_s in zip(contests, spent, strict=True)
        if spent_s <= level_s or any((log.rows[x].passes or 0) < MIN_PASSES for x in jobs)
        for job in jobs
    ]
