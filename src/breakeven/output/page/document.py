"""Puts the page together. jinja escapes all of the rows' text; only matplotlib's SVG goes in as it is."""

import base64
import contextlib
import hashlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib

from breakeven.comparison import setups
from breakeven.comparison.pairs import compare
from breakeven.comparison.result_sets import ResultSet
from breakeven.core import files, units
from breakeven.core.errors import BadInput
from breakeven.core.version import __version__
from breakeven.costmodel import roofline
from breakeven.experiments.charts import Finding
from breakeven.experiments.design import Experiment
from breakeven.experiments.findings import answers
from breakeven.output import comparison_text, decisions
from breakeven.output.layout import printable
from breakeven.output.page import cost_plots, experiment_plots, row_plots
from breakeven.output.page.canvas import SETTINGS, Plot
from breakeven.output.page.style import Style, styles
from breakeven.placement.survey import Survey
from breakeven.results import rates
from breakeven.results.row import label

# A browser takes seconds to sort more.
MAX_TABLE_ROWS = 20_000


class Section(NamedTuple):
    anchor: str
    title: str
    guide: str
    remedy: str  # for rows that give no such plot
    draw: Callable[[Survey, dict[str, Style]], Iterator[Plot]]


SECTIONS = (
    Section(
        "size",
        "Time against size",
        "Bars are 95% intervals. From a dashed line on, a target wins at every measured size; the band "
        "holds the true crossover.",
        "breakeven run",
        row_plots.time_against_size,
    ),
    Section(
        "parts",
        "Where a request's time goes",
        "At the smallest and the largest size. Other is allocation, page faults and a CPU library's copies.",
        "breakeven run gemm",
        cost_plots.where_time_goes,
    ),
    Section(
        "repeats",
        "Time against repeat count",
        "Lines are computed from the first operation and the cost of each further one. Markers are rows.",
        "breakeven run gemm --repeat 1,32",
        cost_plots.time_against_repeats,
    ),
    Section(
        "transfers",
        "Transfer bandwidth against size",
        "Each library's own copies, with 95% intervals.",
        "breakeven run transfer",
        row_plots.bandwidth,
    ),
    Section(
        "collectives",
        "Collectives",
        "Bus bandwidth, as nccl-tests counts it, from the slowest rank's time, with 95% intervals.",
        "breakeven run collective",
        row_plots.bus_bandwidth,
    ),
    Section(
        "precision",
        "Error against speed",
        "Lower is faster, and left is more accurate.",
        "breakeven run gemm --dtype fp64,fp32,bf16",
        row_plots.error_against_speed,
    ),
)


def _plots(section: Section, machines: Sequence[Survey], looks: dict[str, Style]) -> list[tuple[str, Plot]]:
    """Those of one case side by side."""
    plots = [(machine.name, plot) for machine in machines for plot in section.draw(machine, looks)]
    titles = list(dict.fromkeys(plot.title for _, plot in plots))
    return sorted(plots, key=lambda pair: titles.index(pair[1].title))


class Shown(NamedTuple):
    place: str
    finding: Finding
    plots: list[Plot]
    caution: str


def _experiments(sides: Sequence[ResultSet], looks: dict[str, Style]) -> dict[Experiment, list[Shown]]:
    shown: dict[Experiment, list[Shown]] = defaultdict(list)
    for side in sides:
        devices = roofline.by_device(side.rows)
        for experiment, findings in answers(side.rows):
            shown[experiment] += [
                Shown(
                    f"{side.name}, {device}" if sides[1:] else device,
                    finding,
                    [experiment_plots.plot(chart, looks) for chart in finding.charts if chart.lines],
                    row_plots.provenance(devices[device]),
                )
                for device, finding in findings.items()
            ]
    return shown


def _faults(side: ResultSet) -> list[str]:
    counts = Counter("suspect" if row.status == "ok" else row.status for row in side.rows if not row.can_win)
    return [f"{count} {status}" for status, count in counts.most_common()]


def render(sides: Sequence[ResultSet]) -> str:
    machines = [Survey(side.name, side.rows) for side in sides]
    looks = styles(row.target for side in sides for row in side.rows)
    with matplotlib.rc_context({**matplotlib.rcParamsDefault, **SETTINGS, "backend": "svg"}):
        sections = [(section, _plots(section, machines, looks)) for section in SECTIONS]
        experiments = _experiments(sides, looks)
    script = resources.files(__package__).joinpath("table.js").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else "" if value is None else value,
    )
    return environment.get_template("report.html").render(
        version=__version__,
        machines=[
            (verdicts, setups.summary(side.facts), _faults(side), {row.source for row in side.rows})
            for side, verdicts in zip(sides, machines, strict=True)
        ],
        comparisons=[
            (each, comparison_text.overview(each))
            for each in (compare(sides[0], other) for other in sides[1:])
        ],
        sections=sections,
        experiments=experiments,
        standings={side.name: roofline.standings(side.rows) for side in sides},
        intensity=roofline.intensity,
        styles=looks,
        rows=[
            (side.name, row)
            for side in sides
            for row in heapq.nsmallest(MAX_TABLE_ROWS // len(sides), side.rows, lambda row: row.order)
        ],
        row_count=sum(len(side.rows) for side in sides),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        label=label,
        decisions=decisions,
        headline=decisions.headline,
        rates=rates,
        units=units,
    )


def write(sides: Sequence[ResultSet], path: Path) -> None:
    if path.exists() and not (path.is_file() and path.suffix.lower() in (".html", ".htm")):
        raise BadInput(f"{path} exists, and is no HTML file to replace: choose another --out")
    with contextlib.suppress(OSError):  # writing will name the cause
        path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, render(sides).encode(errors="replace"))
