"""The hardware, software and settings that rows were measured with, and how two sets differ in them."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from breakeven.results.row import Row, split_pairs

_CIRCUMSTANCES = (
    *("target", "requested_target", "params", "threads", "device_name", "device_memory_bytes"),
    *("cpu_name", "cpu_cores", "system", "versions", "blas", "settings", "source"),
)


class Difference(NamedTuple):
    what: str
    baseline: str
    other: str


def _gibibytes(count: int | None) -> str:
    """To two digits, which outlast a spreadsheet's rounding and a kernel's reservations."""
    return f"{round(count / 2**30, 1 - math.floor(math.log10(count / 2**30))):g} GiB" if count else ""


def _facts_of(row: Row) -> Iterator[tuple[str, str]]:
    on_cpu = row.on_cpu
    yield from {"CPU": row.cpu_name, "cores": str(row.cpu_cores or ""), "system": row.system}.items()
    yield "memory" if on_cpu else f"{row.target} memory", _gibibytes(row.device_memory_bytes)
    if not (on_cpu and row.cpu_name):
        yield "CPU" if on_cpu else f"{row.target} device", row.device_name
    if row.requested_target != row.target:
        yield "fallbacks", f"{row.target} for {row.requested_target}"
    yield from ((f"{name} version", version) for name, version in split_pairs(row.versions).items())
    yield f"{row.target} BLAS", row.blas
    yield f"{row.target} threads", "" if row.params else str(row.threads or "")
    yield from ((f"${name}", value) for name, value in split_pairs(row.settings).items())
    yield from {"targets": row.target, "source": row.source}.items()


def facts(rows: Sequence[Row]) -> dict[str, str]:
    unlike = dict(zip(map(operator.attrgetter(*_CIRCUMSTANCES), rows), rows, strict=True)).values()
    found: dict[str, set[str]] = defaultdict(set)
    for row in unlike:
        for what, value in _facts_of(row):
            if value:
                found[what].add(value)
    # Operations that use no pool record one thread.
    return {
        what: max(values, key=int) if what.endswith(" threads") else ", ".join(sorted(values))
        for what, values in found.items()
    }


def differences(baseline: dict[str, str], other: dict[str, str]) -> list[Difference]:
    # The details of a target that one side lacks would only repeat that it lacks it.
    ours, theirs = ({*side.get("targets", "").split(", ")} for side in (baseline, other))
    lone = tuple(f"{target} " for target in ours ^ theirs)

    def absent(what: str, side: dict[str, str]) -> str:
        if what == "fallbacks" or what.startswith(lone):
            return "none"
        return "unset" if what.startswith("$") and "system" in side else "not recorded"

    return [
        Difference(what, baseline.get(what) or absent(what, baseline), other.get(what) or absent(what, other))
        for what in baseline | other
        if baseline.get(what) != other.get(what) and (what.endswith(" device") or not what.startswith(lone))
    ]


def summary(found: dict[str, str]) -> str:
    devices = dict.fromkeys(value for what, value in found.items() if what.endswith(" device"))
    cores = found.get("cores") and f"{found['cores']} cores"
    return ", ".join(
        filter(None, [found.get("CPU"), cores, found.get("memory"), *devices, found.get("system")])
    )
