"""What it costs to get data to a device, and answers back."""

from breakeven.experiments.charts import TIME, Axis, Chart, Finding, Line, by_name, lines, point
from breakeven.experiments.definitions import PIPELINES, READBACKS
from breakeven.experiments.device_rows import DeviceRows, fastest, largest_case, listed, shape, speed
from breakeven.results.row import Row, grouped, seconds

# A stage that takes less than this share of the longest is clearly not the limit.
RIVAL_STAGE = 0.9


def _feeding(row: Row) -> str:
    return "serial" if row.impl == "default" else row.impl


def _stages(evidence: DeviceRows, whole: Row) -> dict[str, tuple[Row, int]]:
    """Each stage's row on the same target, and how many of it one run takes."""
    batches, rows, width = shape(whole)
    wanted = {
        "preprocessing": ("pipeline.preprocess", whole.shape, 1),
        "the step": ("pipeline.step", whole.shape, 1),
    }
    if not evidence.is_cpu:
        batch = str(rows * width)
        wanted |= {
            "the upload": ("transfer.h2d", batch, batches),
            "the download": ("transfer.d2h", batch, batches),
        }
    found = {
        stage: (row, times)
        for stage, (name, size, times) in wanted.items()
        for row in evidence.on_host_clock(name)
        if (row.shape, row.dtype, row.target) == (size, whole.dtype, whole.target)
    }
    return found if len(found) == len(wanted) else {}


def starvation(evidence: DeviceRows) -> Finding | None:
    def is_serial(row: Row) -> bool:
        return row.impl == "default" and bool(_stages(evidence, row))

    if not (
        rows := largest_case(evidence.on_host_clock("pipeline.whole"), lambda own: any(map(is_serial, own)))
    ):
        return None
    explained = {row.target: row for row in rows if is_serial(row)}
    best = min((row for row in rows if row.target in explained), key=seconds)
    serial = explained[best.target]
    stages = _stages(evidence, serial)
    times = {stage: count * seconds(row) for stage, (row, count) in stages.items()}
    longest = [stage for stage, time in times.items() if time >= RIVAL_STAGE * max(times.values())]

    def idle(row: Row) -> str:
        return f"{max(0, 1 - times['the step'] / seconds(row)):.0%}"

    others = [row for row in rows if row.target == best.target and row is not serial]
    remedy = ""
    if fed := min(others, key=seconds, default=None):
        remedy = f"; {fed.impl} against serial is {speed(fed, serial)}, at {idle(fed)}"
    points = [
        point(row, place, lambda row, time, count=count: count * time)  # type: ignore[misc]
        for place, (row, count) in enumerate(stages.values())
    ]
    return Finding(
        f"Run serially on {best.target}, {idle(serial)} of the time has no training step to run, and the "
        f"longest stage is {' or '.join(longest)}{remedy}.",
        [
            by_name(serial.case, rows, _feeding, ["serial", *PIPELINES]),
            Chart(
                "Each stage alone",
                Axis("", names=[*stages]),
                TIME,
                [Line(best.target, best.target, points, False)],
            ),
        ],
    )


def _place(row: Row) -> str:
    return {"default": "in place", "download": "downloaded first"}.get(row.impl, "")


def readback(evidence: DeviceRows) -> Finding | None:
    parts, charts = [], []
    for name in READBACKS:
        every = list(filter(_place, evidence.on_host_clock(name)))
        # numpy in place is the very code that follows a download.
        rivals = [row for row in every if row.target != "numpy:cpu"]
        if rows := largest_case(rivals, lambda own: len(grouped(own, _place)) > 1):
            there, here = (fastest(rows, lambda row: row.impl)[impl] for impl in ("default", "download"))
            parts.append(
                f"{name.partition('.')[2]} of {there.shape} on {there.target} is {speed(there, here)}"
            )
            curves = lines(every, lambda row: row.size, detail=_place)
            charts.append(Chart(name, Axis("elements", base=100), TIME, curves))
    rival = "numpy, as a CPU's download is free" if evidence.is_cpu else "numpy after a download"
    return Finding(f"Against {rival}, {listed(parts)}.", charts) if parts else None
