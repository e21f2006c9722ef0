"""Traced requests, as the Trace Event JSON that Perfetto opens. Each starts at zero, beside its rivals."""

import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from breakeven.core import files
from breakeven.core.errors import BadInput
from breakeven.results.row import Row, grouped, label

HOST, DEVICE = "host", "device"
OPENING = b'{"otherData": {"generator": "breakeven"}'


class Span(NamedTuple):
    track: str
    name: str
    start: float  # seconds into the request
    end: float


def _with_gaps(spans: Sequence[Span]) -> list[Span]:
    """The whole request, and each stretch of it in which the device had nothing to do."""
    end = max(span.end for span in spans)
    busy = sorted((span.start, span.end) for span in spans if span.track == DEVICE)
    idle = [(a[1], b[0]) for a, b in itertools.pairwise([(0.0, 0.0), *busy, (end, end)])]
    return [Span(HOST, "request", 0, end), *spans, *(Span(DEVICE, "gap", *x) for x in idle if x[0] < x[1])]


def _name(kind: str, name: str, **place: int) -> dict[str, Any]:
    return {"ph": "M", "name": f"{kind}_name", "args": {"name": name}, **place}


def _events(traces: Mapping[Row, Sequence[Span]]) -> Iterator[dict[str, Any]]:
    numbers = itertools.count(1)
    for case, rows in grouped(sorted(traces, key=lambda row: row.order), lambda row: row.case).items():
        yield _name("process", case, pid=(process := next(numbers)))
        for row in rows:
            for track, spans in grouped(_with_gaps(traces[row]), lambda span: span.track).items():
                place = {"pid": process, "tid": next(numbers)}
                yield _name("thread", f"{label(row)} {track}", **place)
                for span in spans:
                    # Whole nanoseconds, as Perfetto has them: rounding must not make neighbours overlap.
                    start, end = round(span.start * 1e9), round(span.end * 1e9)
                    event = {"ph": "X", "name": span.name, "ts": start / 1e3, "dur": (end - start) / 1e3}
                    untraced = {"args": {f"untraced_{row.scope}_s": row.median_s}}
                    yield event | place | (untraced if span.name == "request" else {})


def check_destination(path: Path, results: Path | None) -> None:
    """Before the measuring, so that none of it is lost to a bad name."""
    if results and path.resolve() == results.resolve():
        raise BadInput(f"the trace and the rows cannot both go to {path}")
    try:
        if path.exists() and path.stat().st_size:
            with path.open("rb") as file:
                if file.read(len(OPENING)) != OPENING:
                    raise BadInput(f"{path} exists, and is no trace to replace: choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    if not os.access(path.parent, os.W_OK) or (path.exists() and not path.is_file()):
        raise BadInput(f"cannot write a trace to {path}")


def write(traces: Mapping[Row, Sequence[Span]], path: Path) -> None:
    check_destination(path, None)  # again, as the rows may have been given this name since
    events = ",\n".join(map(json.dumps, _events(traces)))
    files.replace(path, OPENING + f', "displayTimeUnit": "ns", "traceEvents": [\n{events}\n]}}\n'.encode())
