"""Write traced requests as the Trace Event JSON that Perfetto opens.

Every request starts at time zero, beside the other targets' requests for the same case.
"""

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
FILE_START = b'{"otherData": {"generator": "breakeven"}'


class Span(NamedTuple):
    """Holds one step of a request, on the host's track or on the device's."""

    track: str
    name: str
    start: float  # seconds into the request
    end: float


def _with_gaps(spans: Sequence[Span]) -> list[Span]:
    """Add a span for the whole request, and one for each gap in which the device had nothing to do."""
    end = max(span.end for span in spans)
    busy = sorted((span.start, span.end) for span in spans if span.track == DEVICE)
    idle = [(a[1], b[0]) for a, b in itertools.pairwise([(0.0, 0.0), *busy, (end, end)])]
    return [Span(HOST, "request", 0, end), *spans, *(Span(DEVICE, "gap", *x) for x in idle if x[0] < x[1])]


def _name_event(kind: str, name: str, **ids: int) -> dict[str, Any]:
    """Return the metadata event that names a process or a thread."""
    return {"ph": "M", "name": f"{kind}_name", "args": {"name": name}, **ids}


def _events(traces: Mapping[Row, Sequence[Span]]) -> Iterator[dict[str, Any]]:
    """Yield the events. Each case appears as a process, and each track of each row as a thread in it."""
    numbers = itertools.count(1)
    for case, rows in grouped(sorted(traces, key=lambda row: row.order), lambda row: row.case).items():
        yield _name_event("process", case, pid=(process := next(numbers)))
        for row in rows:
            for track, spans in grouped(_with_gaps(traces[row]), lambda span: span.track).items():
                ids = {"pid": process, "tid": next(numbers)}
                yield _name_event("thread", f"{label(row)} {track}", **ids)
                for span in spans:
                    # Round to nanoseconds as Perfetto does, so that its rounding cannot make spans overlap.
                    start, end = round(span.start * 1e9), round(span.end * 1e9)
                    event = {"ph": "X", "name": span.name, "ts": start / 1e3, "dur": (end - start) / 1e3}
                    untraced = {"args": {f"untraced_{row.scope}_s": row.median_s}}
                    yield event | ids | (untraced if span.name == "request" else {})


def check_destination(path: Path, results: Path | None) -> None:
    """Raise BadInput if a trace cannot go to this path. Call it before measuring, so that no work is lost."""
    if results and path.resolve() == results.resolve():
        raise BadInput(f"the trace and the rows cannot both go to {path}")
    try:
        if path.exists() and path.stat().st_size:
            with path.open("rb") as file:
                if file.read(len(FILE_START)) != FILE_START:
                    raise BadInput(f"{path} exists, and is no trace to replace: choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from error
    if not os.access(path.parent, os.W_OK) or (path.exists() and not path.is_file()):
        raise BadInput(f"cannot write a trace to {path}")


def write(traces: Mapping[Row, Sequence[Span]], path: Path) -> None:
    check_destination(path, None)  # check again, since the result file may have taken this name by now
    events = ",\n".join(map(json.dumps, _events(traces)))
    files.replace(path, FILE_START + f', "displayTimeUnit": "ns", "traceEvents": [\n{events}\n]}}\n'.encode())
