"""The axes along which a measurement can vary, besides its shape, dtype, target and implementation.

Options, jobs, test ids, workers, contests and verdicts all follow from these definitions.
"""

import enum
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from breakeven.core import host
from breakeven.core.cases import parse_count
from breakeven.core.errors import BadInput, unknown
from breakeven.core.params import Params, Value


class Role(enum.Enum):
    PROBLEM = enum.auto()  # another value is another case, as with a stride
    RIVAL = enum.auto()  # the values compete, and the best one stands for its target
    CONDITION = enum.auto()  # verdicts come from the plain value, and the others say what would change


@dataclass(frozen=True)
class Axis:
    name: str
    role: Role
    words: tuple[str, ...] = ()  # its only values, of which the first is the plain one that rows leave out
    parse_other: Callable[[str, str], Value] = parse_count  # takes the name and a text, if it has no words
    refusal: Callable[[Any], str | None] = lambda job: None  # says why a job cannot have its value
    implies: Callable[[Value], Mapping[str, Value]] = lambda value: {}  # unless the user names those too
    environment: Callable[[Any], dict[str, str]] | None = None  # if given, each value gets its own workers
    splits_contests: bool = False  # its values never take turns with each other

    def parse(self, text: str) -> Value:
        if not self.words:
            return self.parse_other(self.name, text)
        if text.lower() not in self.words:
            raise unknown(f"value of {self.name}", text.lower(), self.words)
        return text.lower()

    def params(self, value: Value) -> Params:
        """Return what a row with this value has in its `params`."""
        return Params({} if value in self.words[:1] else {self.name: value})


def _at_most(most: Callable[[], int], what: str) -> Callable[[str, str], int]:
    def parse(name: str, text: str) -> int:
        if (count := parse_count(name, text, 2**16)) > most():
            raise BadInput(f"{name}={count} is more than this machine's {most()} {what}")
        return count

    return parse


def _threads_refusal(job: Any) -> str | None:
    return "an accelerator has no pool of threads" if job.target.is_accelerator else None


def _cores_refusal(job: Any) -> str | None:
    threads, cores = job.params["threads"], job.params["cores"]
    lack = f"this machine cannot spread {threads} threads over {cores} physical cores"
    return _threads_refusal(job) or (None if job.cpus else lack)


def _staging_refusal(job: Any) -> str | None:
    if not (job.scope == "request" and job.workload.stays_on_device):
        return "only a request is staged, and a transfer has workloads of its own for pinned memory"
    return (
        None if job.backend.has_events else f"{job.backend} cannot copy into pinned buffers that are reused"
    )


def _cache_refusal(job: Any) -> str | None:
    reasons = {
        "a cold start has only one call": job.scope == "cold",
        "only the first of several launches would find the cache cold": job.repeat > 1,
        "only work on one device's arrays is timed with a cold cache": not job.workload.stays_on_device,
        "a model's weights have no copies to rotate": not job.workload.takes_all_its_data,
        "pinned buffers are reused, and so stay in the cache": job.variant.has(PINNED)
        and job.backend.has_events,
        f"{job.backend}'s device clock repeats one call: use the resident scope": job.scope == "kernel"
        and not job.backend.has_events,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def _no_revision(name: str, text: str) -> str:
    raise BadInput("name a revision with --against")


AXES = {
    each.name: each
    for each in (
        Axis(
            "cores",
            Role.RIVAL,
            parse_other=_at_most(lambda: len(host.physical_cores()), "known cores"),
            refusal=_cores_refusal,
            implies=lambda count: {"threads": count},
            environment=lambda count: {},
        ),
        Axis(
            "threads",
            Role.RIVAL,
            parse_other=_at_most(lambda: host.visible_cores(), "cores"),
            refusal=_threads_refusal,
            environment=host.thread_environment,
        ),
        Axis("staging", Role.CONDITION, ("pageable", "pinned"), refusal=_staging_refusal),
        Axis(
            "load",
            Role.CONDITION,
            ("burst", "sustained"),
            refusal=lambda job: "a cold start has no load before it" if job.scope == "cold" else None,
            splits_contests=True,
        ),
        Axis("cache", Role.CONDITION, ("warm", "cold"), refusal=_cache_refusal, splits_contests=True),
        Axis("revision", Role.CONDITION, parse_other=_no_revision, environment=lambda commit: {}),
    )
}
PINNED, SUSTAINED = Params({"staging": "pinned"}), Params({"load": "sustained"})
COLD_CACHE = Params({"cache": "cold"})


@functools.lru_cache(maxsize=2**14)
def conditions(params: Params) -> Params:
    return params.only(*(name for name, axis in AXES.items() if axis.role is Role.CONDITION))


@functools.lru_cache(maxsize=2**14)
def of_contest(params: Params) -> Params:
    """Return those of the params that all the rivals in a contest share."""
    return params.only(*(name for name, axis in AXES.items() if axis.splits_contests))
