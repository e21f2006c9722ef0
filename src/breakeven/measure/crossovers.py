"""Find the sizes that must be measured to locate each crossover, by bisecting between different leaders."""

import itertools
import math
from collections.abc import Iterator, Mapping

from breakeven.core.cases import Shape, format_shape
from breakeven.measure.job import Job
from breakeven.measure.options import Options
from breakeven.results.conditions import contenders
from breakeven.results.ranking import TIE_FACTOR, deciding_scopes, rank_rows
from breakeven.results.row import DROPPED, Row, grouped
from breakeven.results.series import Series
from breakeven.results.tuning import with_best_settings

# A crossover is located once no axis differs by more than this factor between the sizes on either side.
RESOLUTION = 1.5


def is_searched(options: Options) -> bool:
    """Return whether the run may add sizes. Naming the shapes, the passes or a revision fixes its rows."""
    return not (options.shapes or options.passes or options.against)


def _middle(small: int, large: int) -> int:
    """Return about the geometric mean, as a round number in binary, since odd sizes have slow paths."""
    mean = math.sqrt(small * large)
    step = 2 ** max(0, int(math.log2(mean)) - 2)
    nice = round(mean / step) * step
    return nice if small < nice < large else round(mean)


def between(small: Shape, large: Shape) -> Shape | None:
    """Return the shape halfway between two, or None if they are close, or if neither contains the other."""
    factors = [b / a for a, b in zip(small, large, strict=True)]
    middle = tuple(map(_middle, small, large))
    return (
        middle if min(factors) >= 1 and max(factors) > RESOLUTION and middle not in (small, large) else None
    )


def _leader(rows: list[Row]) -> str | None:
    """Return the target, or in a sweep the version, that leads at one size, if that is known and matters."""
    if not all(row.passes or row.is_abandoned for row in rows):
        return None
    valid, is_swept = [row for row in contenders(rows) if row.can_win], any(row.setting for row in rows)
    ranking = rank_rows(
        with_best_settings(valid), lambda row: f"{row.target} {row.impl if is_swept else ''}".strip()
    )
    return ranking.best.name if ranking.margin and (ranking.decisive or ranking.margin > TIE_FACTOR) else None


def sizes_to_add(rows: Mapping[Job, Row], options: Options) -> Iterator[list[Job]]:
    """Yield the jobs of one new case for each crossover that is not yet located."""
    placed = {each.name for each in options.swept_workloads if "request" in each.scopes}
    jobs = [job for job in rows if job.case.workload in placed and job.repeat == 1 and job.scope != "cold"]
    jobs = [job for job in jobs if not job.role]
    scopes = deciding_scopes((job.case.workload, job.scope) for job in jobs)
    deciding = (job for job in jobs if job.scope == scopes[job.case.workload])
    for series, members in grouped(deciding, lambda job: Series.of(rows[job])).items():
        shapes = grouped(sorted(members, key=lambda job: rows[job].size), lambda job: job.case.shape)
        leaders = {shape: _leader([rows[job] for job in rivals]) for shape, rivals in shapes.items()}
        for small, large in itertools.pairwise(shapes):
            changes = leaders[small] and leaders[large] and leaders[small] != leaders[large]
            if not (changes and (shape := between(small, large)) and members[0].workload.takes(shape)):
                continue
            if Series.of(rows[members[0]]._replace(shape=format_shape(shape))) == series:
                # A rival that failed at either size cannot win between them.
                rivals = (job for job in shapes[small] if rows[job].can_win and job.at(large) in rows)
                added = [x.at(shape) for x in rivals if rows[x.at(large)].can_win and not x.setting]
                ends = (job for job in (*shapes[small], *shapes[large]) if job.setting and rows[job].can_win)
                yield list(dict.fromkeys(added + [x.at(shape) for x in ends if rows[x].role != DROPPED]))
