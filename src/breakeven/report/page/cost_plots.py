"""The plots of placement's arithmetic: where a request's time goes, and what repeats repay."""

from collections.abc import Iterator
from typing import Any

from matplotlib.patches import Patch

from breakeven.placement.race import Race
from breakeven.report.decisions import break_even
from breakeven.report.layout import printable
from breakeven.report.page.canvas import INK, Canvas, Plot, log_ticks
from breakeven.report.page.style import Style
from breakeven.report.page.verdicts import Sweep, Verdicts
from breakeven.report.units import format_seconds

# Greys and hatches, because the colours belong to the targets.
PARTS: dict[str, dict[str, Any]] = {
    "upload": {"facecolor": "#ffffff", "hatch": "/////"},
    "launch": {"facecolor": "#c8c8c8"},
    "compute": {"facecolor": "#555555"},
    "download": {"facecolor": "#ffffff", "hatch": "xxxx"},
    "other": {"facecolor": "#ffffff"},
}
LEAST_REPEATS_SHOWN = 128
MOST_SIZES_TRIED = 12


def _leading(machine: Verdicts) -> list[Sweep]:
    """Each workload's longest sweep, in float32 if there is one."""
    ascending = sorted(machine.sweeps, key=lambda sweep: (sweep.dtype == "float32", len(sweep.races)))
    chosen = {sweep.workload: sweep for sweep in ascending}
    return [sweep for sweep in machine.sweeps if sweep is chosen[sweep.workload]]


def _provenance(races: list[Race]) -> str:
    bases = {cost.once.basis for race in races for cost in race.standings} - {"measured"}
    return f"This includes {' and '.join(sorted(bases))} times." if bases else ""


def where_time_goes(machine: Verdicts, styles: dict[str, Style]) -> Iterator[Plot]:
    for sweep in _leading(machine):
        ends = list(dict.fromkeys([sweep.races[0], sweep.races[-1]]))
        bars = [(race, cost, parts) for race in ends for cost in race.standings if (parts := cost.parts(1))]
        if not bars:
            continue
        canvas = Canvas(0.9 + 0.24 * (len(bars) + len(ends)), logarithmic=False)
        axes = canvas.axes
        heights = [-(number + 1.2 * ends.index(race)) for number, (race, _, _) in enumerate(bars)]
        for height, (_, cost, parts) in zip(heights, bars, strict=True):
            start, style = 0.0, styles[cost.profile.target]
            for name, looks in PARTS.items():
                if share := 100 * (getattr(parts, name) or 0) / parts.seconds:
                    axes.barh(height, share, 0.72, start, edgecolor=INK, linewidth=0.5, **looks)
                    start += share
            axes.plot(-3, height, color=style.colour, marker=style.marker, markersize=6)
            axes.text(102, height, format_seconds(parts.seconds), va="center", fontsize=8)
        tops = {race: height for height, (race, _, _) in reversed(list(zip(heights, bars, strict=True)))}
        for race, height in tops.items():
            axes.text(0, height + 0.6, race.step.shape, fontsize=8, fontweight="bold")
        axes.set_yticks(heights, [printable(cost.profile.target) for _, cost, _ in bars], fontsize=8)
        axes.set_xticks(range(0, 101, 25), [f"{share}%" for share in range(0, 101, 25)])
        axes.set(xlim=(-6, 118), ylim=(heights[-1] - 0.7, 1.3))
        axes.tick_params(left=False)
        axes.spines["left"].set_visible(False)
        for name, looks in PARTS.items():
            canvas.name(name, Patch(edgecolor=INK, linewidth=0.5, **looks))
        unsplit = "Where the rows do not give the launch, compute includes it."
        yield canvas.plot(
            sweep.name, f"{unsplit * any(x.launch is None for *_, x in bars)} {_provenance(ends)}"
        )


def _most_telling(sweep: Sweep) -> tuple[Race, int | None]:
    """The largest size at which repeats change the winner, or else the middle one."""
    for race in sweep.races[:: -max(1, len(sweep.races) // MOST_SIZES_TRIED)]:
        if (count := race.break_even_repeat()) and count > 1:
            return race, count
    middle = sweep.races[len(sweep.races) // 2]
    return middle, middle.break_even_repeat()


def time_against_repeats(machine: Verdicts, styles: dict[str, Style]) -> Iterator[Plot]:
    def has_accelerator(sweep: Sweep) -> bool:
        return any(cost.profile.is_accelerator for race in sweep.races for cost in race.standings)

    for sweep in list(filter(has_accelerator, _leading(machine))) or _leading(machine)[:1]:
        (race, count), canvas = _most_telling(sweep), Canvas()
        most = max(LEAST_REPEATS_SHOWN, 8 * (count or 0))
        counts = sorted({round(most ** (step / 40)) for step in range(41)})
        for cost in race.standings:
            target = cost.profile.target
            seconds = [cost.by_arithmetic(each).seconds for each in counts]
            canvas.line(target, styles[target], counts, seconds, markevery=[0])
            if rows := cost.profile.repeats("request", race.shape):
                clocked = [row.median_s or 0 for row in rows.values()]
                canvas.line(target, styles[target], list(rows), clocked, linestyle="none")
        if count:
            canvas.mark(f"break-even: {count}", count)
        log_ticks(canvas.axes.xaxis, "{:.0f}".format)
        log_ticks(canvas.axes.yaxis, format_seconds)
        canvas.axes.set(xlabel="operations for one upload and download", ylabel="total time")
        said = (
            break_even(race, count)
            if has_accelerator(sweep)
            else "With no accelerator, there is no transfer to repay."
        )
        yield canvas.plot(str(race.step), f"{said} {_provenance([race])}")
