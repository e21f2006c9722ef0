"""The plots of placement's arithmetic: where a request's time goes, and what repeats repay."""

from collections.abc import Iterator
from typing import Any

from matplotlib.patches import Patch

from breakeven.core.units import format_seconds
from breakeven.output.decisions import break_even
from breakeven.output.layout import printable
from breakeven.output.page.canvas import INK, Canvas, Plot, log_ticks
from breakeven.output.page.style import Style
from breakeven.placement.contest import Contest
from breakeven.placement.sizes import Sweep
from breakeven.placement.survey import Survey

# Greys and hatches, because the colours belong to the targets.
PARTS: dict[str, dict[str, Any]] = {
    "upload": {"facecolor": "#ffffff", "hatch": "/////"},
    "launch": {"facecolor": "#c8c8c8"},
    "compute": {"facecolor": "#555555"},
    "download": {"facecolor": "#ffffff", "hatch": "xxxx"},
    "other": {"facecolor": "#ffffff"},
}
MIN_REPEATS_SHOWN = 128
MAX_SIZES_TRIED = 12


def _leading(machine: Survey) -> list[Sweep]:
    """Each workload's longest sweep, in float32 if there is one."""
    ascending = sorted(machine.sweeps, key=lambda sweep: (sweep.step.dtype == "float32", len(sweep.contests)))
    chosen = {sweep.step.workload: sweep for sweep in ascending}
    return [sweep for sweep in machine.sweeps if sweep is chosen[sweep.step.workload]]


def _provenance(contests: list[Contest]) -> str:
    bases = {cost.once.basis for contest in contests for cost in contest.standings} - {"measured"}
    return f"This includes {' and '.join(sorted(bases))} times." if bases else ""


def where_time_goes(machine: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    for sweep in _leading(machine):
        ends = list(dict.fromkeys([sweep.contests[0], sweep.contests[-1]]))
        bars = [
            (contest, cost, parts)
            for contest in ends
            for cost in contest.standings
            if (parts := cost.parts(1))
        ]
        if not bars:
            continue
        canvas = Canvas(0.9 + 0.24 * (len(bars) + len(ends)), logarithmic=False)
        axes = canvas.axes
        heights = [-(number + 1.2 * ends.index(contest)) for number, (contest, _, _) in enumerate(bars)]
        for height, (_, cost, parts) in zip(heights, bars, strict=True):
            start, style = 0.0, styles[cost.profile.target]
            for name, looks in PARTS.items():
                if share := 100 * (getattr(parts, name) or 0) / parts.seconds:
                    axes.barh(height, share, 0.72, start, edgecolor=INK, linewidth=0.5, **looks)
                    start += share
            axes.plot(-3, height, color=style.colour, marker=style.marker, markersize=6)
            axes.text(102, height, format_seconds(parts.seconds), va="center", fontsize=8)
        tops = {
            contest: height for height, (contest, _, _) in reversed(list(zip(heights, bars, strict=True)))
        }
        for contest, height in tops.items():
            axes.text(0, height + 0.6, contest.step.shape, fontsize=8, fontweight="bold")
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


def _most_telling(sweep: Sweep) -> tuple[Contest, int | None]:
    """The largest size at which repeats change the winner, or else the middle one."""
    for contest in sweep.contests[:: -max(1, len(sweep.contests) // MAX_SIZES_TRIED)]:
        if (count := contest.break_even_repeat()) and count > 1:
            return contest, count
    middle = sweep.contests[len(sweep.contests) // 2]
    return middle, middle.break_even_repeat()


def time_against_repeats(machine: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    def has_accelerator(sweep: Sweep) -> bool:
        return any(cost.profile.is_accelerator for contest in sweep.contests for cost in contest.standings)

    for sweep in list(filter(has_accelerator, _leading(machine))) or _leading(machine)[:1]:
        (contest, count), canvas = _most_telling(sweep), Canvas()
        most = max(MIN_REPEATS_SHOWN, 8 * (count or 0))
        counts = sorted({round(most ** (step / 40)) for step in range(41)})
        for cost in contest.standings:
            target = cost.profile.target
            seconds = [cost.computed_request(each).seconds for each in counts]
            canvas.line(target, styles[target], counts, seconds, markevery=[0])
            if rows := cost.profile.repeats("request", contest.shape):
                clocked = [row.median_s or 0 for row in rows.values()]
                canvas.line(target, styles[target], list(rows), clocked, linestyle="none")
        if count:
            canvas.mark(f"break-even: {count}", count)
        log_ticks(canvas.axes.xaxis, "{:.0f}".format)
        log_ticks(canvas.axes.yaxis, format_seconds)
        canvas.axes.set(xlabel="operations for one upload and download", ylabel="total time")
        said = (
            break_even(contest, count)
            if has_accelerator(sweep)
            else "With no accelerator, there is no transfer to repay."
        )
        yield canvas.plot(str(contest.step), f"{said} {_provenance([contest])}")
