"""Put the page together. jinja escapes all text from the rows, and only matplotlib's SVG goes in as it is."""

import base64
import contextlib
import hashlib
import heapq
from collections import Counter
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
from breakeven.output import comparison_text, decisions, sustained
from breakeven.output.layout import printable
from breakeven.output.page import cost_plots, experiment_plots, row_plots, style
from breakeven.output.page.canvas import SETTINGS, Plot
from breakeven.output.page.style import Style
from breakeven.placement.survey import Survey
from breakeven.results import rates
from breakeven.results.row import Row, label

# A browser would take seconds to sort a longer table.
MAX_TABLE_ROWS = 20_000


class Section(NamedTuple):
    """Describes one section of plots. `guide` tells the reader how to read them."""

    anchor: str
    title: str
    guide: str
    remedy: str  # the command to suggest if the rows give no such plot
    draw: Callable[[Survey, dict[str, Style]], Iterator[Plot]]


SECTIONS = (
    Section(
        "size",
        "Time against size",
        "Bars are 95% intervals. From a dashed line on, a target leads at every measured size; the band "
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


def _plots(section: Section, surveys: Sequence[Survey], styles: dict[str, Style]) -> list[tuple[str, Plot]]:
    """Return the section's plots with their machines' names. Plots of the same case come side by side."""
    plots = [(survey.name, plot) for survey in surveys for plot in section.draw(survey, styles)]
    titles = list(dict.fromkeys(plot.title for _, plot in plots))
    return sorted(plots, key=lambda pair: titles.index(pair[1].title))


class FindingView(NamedTuple):
    """Holds what the page shows of one experiment's finding on one device."""

    device: str  # with its machine, if the page has several
    finding: Finding
    plots: list[Plot]
    caution: str


def _experiments(
    machines: Sequence[ResultSet], styles: dict[str, Style]
) -> dict[Experiment, list[FindingView]]:
    """Return each experiment's findings on all the machines, with their charts drawn."""
    drawn: dict[Experiment, list[FindingView]] = {}
    for machine in machines:
        devices = roofline.by_device(machine.rows)
        for experiment, findings in answers(machine.rows):
            drawn.setdefault(experiment, [])  # an experiment without a finding is listed too
            for device, finding in findings.items():
                name = f"{machine.name}, {device}" if len(machines) > 1 else device
                plots = [experiment_plots.plot(chart, styles) for chart in finding.charts if chart.lines]
                caution = row_plots.provenance(devices[device])
                drawn[experiment].append(FindingView(name, finding, plots, caution))
    return drawn


def _faults(rows: Sequence[Row]) -> list[str]:
    """Count the rows that cannot win by their status, in phrases such as `2 timeout`."""
    counts = Counter("suspect" if row.status == "ok" else row.status for row in rows if not row.can_win)
    return [f"{count} {status}" for status, count in counts.most_common()]


def render(machines: Sequence[ResultSet]) -> str:
    """Return the page as HTML. Every machine after the first is also compared with the first."""
    surveys = [Survey(machine.name, machine.rows) for machine in machines]
    styles = style.styles(row.target for machine in machines for row in machine.rows)
    with matplotlib.rc_context({**matplotlib.rcParamsDefault, **SETTINGS, "backend": "svg"}):
        sections = [(section, _plots(section, surveys, styles)) for section in SECTIONS]
        experiments = _experiments(machines, styles)
    comparisons = [compare(machines[0], other) for other in machines[1:]]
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
            (survey, setups.summary(each.facts), _faults(each.rows), {row.source for row in each.rows})
            for each, survey in zip(machines, surveys, strict=True)
        ],
        comparisons=[(each, comparison_text.overview(each)) for each in comparisons],
        sections=sections,
        experiments=experiments,
        standings={each.name: roofline.utilisations(each.rows) for each in machines},
        intensity=roofline.intensity,
        styles=styles,
        rows=[
            (each.name, row)
            for each in machines
            for row in heapq.nsmallest(MAX_TABLE_ROWS // len(machines), each.rows, lambda row: row.order)
        ],
        row_count=sum(len(each.rows) for each in machines),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        label=label,
        decisions=decisions,
        sustained=sustained,
        rates=rates,
        units=units,
    )


def write(machines: Sequence[ResultSet], path: Path) -> None:
    """Write the page. Raise BadInput rather than replace anything but an HTML file."""
    if path.exists() and not (path.is_file() and path.suffix.lower() in (".html", ".htm")):
        raise BadInput(f"{path} exists, and is no HTML file to replace: choose another --out")
    with contextlib.suppress(OSError):  # if this fails, so does the write, which reports the cause
        path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, render(machines).encode(errors="replace"))
