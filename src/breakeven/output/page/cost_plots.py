"""Plot what placement computes: where a request's time goes, and how repeats repay the transfers."""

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

# The parts are drawn in greys and hatches, because the colours belong to the targets.
PARTS: dict[str, dict[str, Any]] = {
    "upload": {"facecolor": "#ffffff", "hatch": "/////"},
    "launch": {"facecolor": "#c8c8c8"},
    "compute": {"facecolor": "#555555"},
    "download": {"facecolor": "#ffffff", "hatch": "xxxx"},
    "other": {"facecolor": "#ffffff"},
}
MIN_REPEATS_SHOWN = 128
MAX_SIZES_TRIED = 12
NO_LAUNCH_TIME = "Where the rows do not give the launch, compute includes it."
NO_ACCELERATOR = "With no accelerator, there is no transfer to repay."


def _main_sweeps(survey: Survey) -> list[Sweep]:
    """Return each workload's longest sweep, in float32 if there is one."""
    ascending = sorted(survey.sweeps, key=lambda sweep: (sweep.step.dtype == "float32", len(sweep.contests)))
    chosen = {sweep.step.workload: sweep for sweep in ascending}
    return [sweep for sweep in survey.sweeps if sweep is chosen[sweep.step.workload]]


def _provenance(contests: list[Contest]) -> str:
    """Return a sentence that names the kinds of predicted time in these contests, if there are any."""
    bases = {cost.once.basis for contest in contests for cost in contest.best_costs} - {"measured"}
    return f"This includes {' and '.join(sorted(bases))} times." if bases else ""


def where_time_goes(survey: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    """Yield a plot per workload, which splits each target's time at the smallest and the largest size."""
    for sweep in _main_sweeps(survey):
        ends = list(dict.fromkeys([sweep.contests[0], sweep.contests[-1]]))
        bars = [(end, cost, parts) for end in ends for cost in end.best_costs if (parts := cost.parts(1))]
        if not bars:
            continue
        canvas = Canvas(0.9 + 0.24 * (len(bars) + len(ends)), logarithmic=False)
        axes = canvas.axes
        heights = [-(number + 1.2 * ends.index(contest)) for number, (contest, _, _) in enumerate(bars)]
        tops: dict[Contest, float] = {}
        for height, (contest, cost, parts) in zip(heights, bars, strict=True):
            tops.setdefault(contest, height)
            start, style = 0.0, styles[cost.profile.target]
            for name, fill in PARTS.items():
                if share := 100 * (getattr(parts, name) or 0) / parts.seconds:
                    axes.barh(height, share, 0.72, start, edgecolor=INK, linewidth=0.5, **fill)
                    start += share
            axes.plot(-3, height, color=style.colour, marker=style.marker, markersize=6)
            axes.text(102, height, format_seconds(parts.seconds), va="center", fontsize=8)
        for contest, height in reversed(tops.items()):
            axes.text(0, height + 0.6, contest.step.shape, fontsize=8, fontweight="bold")
        axes.set_yticks(heights, [printable(cost.profile.target) for _, cost, _ in bars], fontsize=8)
        axes.set_xticks(range(0, 101, 25), [f"{share}%" for share in range(0, 101, 25)])
        axes.set(xlim=(-6, 118), ylim=(heights[-1] - 0.7, 1.3))
        axes.tick_params(left=False)
        axes.spines["left"].set_visible(False)
        for name, fill in PARTS.items():
            canvas.add_to_legend(name, Patch(edgecolor=INK, linewidth=0.5, **fill))
        caption = NO_LAUNCH_TIME if any(parts.launch is None for *_, parts in bars) else ""
        yield canvas.plot(sweep.name, f"{caption} {_provenance(ends)}")


def _contest_to_plot(sweep: Sweep) -> tuple[Contest, int | None]:
    """Return the contest to plot against repeats, and its break-even count.

    It is the largest size at which repeats change the winner, or else the middle size.
    """
    for contest in sweep.contests[:: -max(1, len(sweep.contests) // MAX_SIZES_TRIED)]:
        if (count := contest.break_even_repeat()) and count > 1:
            return contest, count
    middle = sweep.contests[len(sweep.contests) // 2]
    return middle, middle.break_even_repeat()


def time_against_repeats(survey: Survey, styles: dict[str, Style]) -> Iterator[Plot]:
    """Yield a plot for each workload that ran on an accelerator, or for the first workload if none did."""

    def has_accelerator(sweep: Sweep) -> bool:
        return any(cost.profile.is_accelerator for contest in sweep.contests for cost in contest.best_costs)

    for sweep in list(filter(has_accelerator, _main_sweeps(survey))) or _main_sweeps(survey)[:1]:
        (contest, count), canvas = _contest_to_plot(sweep), Canvas()
        most = max(MIN_REPEATS_SHOWN, 8 * (count or 0))
        counts = sorted({round(most ** (step / 40)) for step in range(41)})
        for cost in contest.best_costs:
            target = cost.profile.target
            seconds = [cost.computed_request(each).seconds for each in counts]
            canvas.line(target, styles[target], counts, seconds, markevery=[0])
            if rows := cost.profile.repeats("request", contest.shape):
                measured = [row.median_s or 0 for row in rows.values()]
                canvas.line(target, styles[target], list(rows), measured, linestyle="none")
        if count:
            canvas.mark(f"break-even: {count}", count)
        log_ticks(canvas.axes.xaxis, "{:.0f}".format)
        log_ticks(canvas.axes.yaxis, format_seconds)
        canvas.axes.set(xlabel="operations for one upload and download", ylabel="total time")
        caption = break_even(contest, count) if has_accelerator(sweep) else NO_ACCELERATOR
        yield canvas.plot(str(contest.step), f"{caption} {_provenance([contest])}")
