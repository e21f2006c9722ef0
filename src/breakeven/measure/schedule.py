"""Decide which rows get another pass.

Every row gets a few passes. Further ones go only to the contests that are still open. Looking at a contest
after each pass gives chance several tries, so a contest is closed early only on far stronger evidence than a
verdict needs (the Haybittle-Peto rule).
"""

from collections.abc import Iterable, Mapping

from breakeven.measure.job import Job
from breakeven.measure.options import Options, Revision
from breakeven.measure.samples import Samples
from breakeven.results.estimate import ratio_interval
from breakeven.results.ranking import UNCLEAR, Entry, Ranking, deciding_scopes
from breakeven.results.row import DROPPED, PROBE, SCREENED, Row, grouped
from breakeven.workloads.axes import of_contest

MIN_PASSES, MAX_PASSES, MAX_REVISION_PASSES = 3, 16, 40
PROBE_PASSES = 2
COLLECTIVE_PASSES = 5  # the ranks must agree on a number beforehand
CLOSING_COVERAGE = 0.997
# A `cold` row that takes longer than this is compiling. More passes would cost much and change no verdict.
MAX_REPEATED_COLD_S = 0.25


def passes_owed(job: Job, row: Row, options: Options) -> int:
    """Return how many more passes the row must get, whatever its rivals do."""
    if row.is_abandoned or (row.is_fault and not options.passes):
        return 0
    if row.role in (SCREENED, DROPPED):
        return MIN_PASSES if row.role == SCREENED else 0
    if job.scope == "cold" and options.suite == "quick":
        max_cold_s = job.runnable.max_repeated_cold_s if options.passes else MAX_REPEATED_COLD_S
        if (row.median_s or 0) > max_cold_s:
            return 0
    if job.role == PROBE:
        return max(0, min(PROBE_PASSES, options.passes or PROBE_PASSES) - (row.passes or 0))
    wanted = options.passes or (COLLECTIVE_PASSES if job.is_distributed else MIN_PASSES)
    if job.is_brief and not options.passes:
        wanted -= 1
    return max(0, wanted - (row.passes or 0))


def measurements_owed(rows: Mapping[Job, Row], options: Options) -> int:
    return sum(passes_owed(job, row, options) for job, row in rows.items())


def _closing_interval(first: Entry[Job], second: Entry[Job]) -> tuple[float, float]:
    return ratio_interval(first.score, second.score, CLOSING_COVERAGE)


def _undecided(jobs: Iterable[Job], samples: Mapping[Job, Samples]) -> list[Job]:
    """Return the leader of a contest and the rivals that it has neither beaten nor tied with, if any."""
    entries = (
        Entry(f"{job.target} {number}", samples[job].estimate(), job) for number, job in enumerate(jobs)
    )
    ranking = Ranking(entries, _closing_interval)
    rivals = [each.subject for each in ranking.rivals if ranking.outcome_against(each.name) == UNCLEAR]
    return [ranking.best.subject, *rivals] if rivals else []


def _unclear_against(revision: Revision, rows: Mapping[Job, Row]) -> list[Job]:
    """Return the pairs of jobs in which the checkout may or may not be slower than the revision."""
    wanted = {row.identity for row in revision.unsettled(rows.values(), revision.threshold)}
    return [
        job for job, row in rows.items() if row.identity in wanted and (row.passes or 0) < MAX_REVISION_PASSES
    ]


def in_open_contests(rows: Mapping[Job, Row], samples: Mapping[Job, Samples], options: Options) -> list[Job]:
    """Return the jobs whose further passes could still settle a contest in the deciding scope."""
    if options.against:
        return _unclear_against(options.against, rows)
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
    undecided = (_undecided(jobs, samples) for jobs in views if jobs)
    return [
        job for jobs in undecided if any((rows[x].passes or 0) < MAX_PASSES for x in jobs) for job in jobs
    ]
