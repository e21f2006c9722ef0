"""`breakeven compare` and `breakeven report`."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from breakeven.cli.common import FAULT, comma_list, print_json
from breakeven.errors import BadInput

TOO_FEW = "compare needs at least two files: the baseline, and another"


def _among_peers(file: str, as_json: bool) -> None:
    from breakeven.comparison import fleet
    from breakeven.report import teams
    from breakeven.results.reader import read_rows

    rows = read_rows(Path(file).expanduser())
    if not (said := teams.stragglers(rows)):
        raise BadInput(f"{TOO_FEW}; or one with several devices of one model that ran the same cases")
    if as_json:
        lost = [
            {"machine": x, "target": y, "rows": count} for (x, y), count in fleet.unfinished(rows).items()
        ]
        print_json({"peers": [each._asdict() for each in fleet.standings(rows)], "unfinished": lost})
    else:
        print(said)


def compare(
    files: Annotated[
        list[str],
        typer.Argument(metavar="BASELINE OTHER...", help="Result files, or pytest-benchmark's JSON."),
    ],
    fail_above: Annotated[
        str | None, typer.Option(metavar="10%", help="Exit with 1 for a clear slowdown beyond this.")
    ] = None,
    price: Annotated[
        list[str] | None,
        comma_list("NAME=AMOUNT", "For an hour of a machine, a file, a target or MACHINE/TARGET."),
    ] = None,
    rank_by: Annotated[
        str | None, typer.Option(metavar="time|energy|cost", help="Rank the machines.")
    ] = None,
    max_latency: Annotated[
        str | None, typer.Option(metavar="5ms", help="Rank only what is this fast.")
    ] = None,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="In a file of several.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
) -> None:
    """Say how machines or runs differ, row by row, against the first; or in one file, which peers lag."""
    from breakeven.cases import parse_share
    from breakeven.comparison import loading

    if markdown and as_json:
        raise BadInput("--markdown does not go with --json")
    is_ranked = bool(price or rank_by or max_latency)
    if len(files) < 2:
        if is_ranked or fail_above or machine or markdown:
            raise BadInput(TOO_FEW)
        return _among_peers(files[0], as_json)
    share = None if fail_above is None else parse_share("--fail-above", fail_above)
    found = loading.one_a_file(files, machine)

    from breakeven.comparison import gate, ranking, sides, study
    from breakeven.placement.question import parse_terms
    from breakeven.report import contrast_json, contrasts

    threshold = study.DEFAULT_THRESHOLD if share is None else share
    baseline, *others = sides.named(found)
    comparisons = [study.compare(baseline, other, threshold) for other in others]
    gates = [gate.gate(each, threshold, len(others)) for each in comparisons if fail_above is not None]
    terms = parse_terms(prices=price or None, rank_by=rank_by, max_latency=max_latency)
    rankings = ranking.rank(found, terms) if is_ranked else []
    if as_json:
        print_json(contrast_json.document(comparisons, gates) | {"ranking": contrast_json.ranked(rankings)})
    else:
        pairs = itertools.zip_longest(comparisons, gates)
        blocks = [block for pair in pairs for block in contrasts.blocks(*pair)]
        blocks += contrasts.ranked(rankings, terms.rank_by) if rankings else ()
        print((contrasts.as_markdown if markdown else contrasts.as_text)(blocks))
    if not all(each.passed for each in gates):
        raise typer.Exit(FAULT)


def report(
    files: Annotated[list[str], typer.Argument(metavar="FILE.csv...", help="Of one machine or several.")],
    out: Annotated[str, typer.Option(metavar="FILE.html", help="The page to write.")] = "report.html",
) -> None:
    """Write the verdicts, plots and rows as one HTML page that opens offline."""
    from breakeven.comparison import sides
    from breakeven.report.layout import printable
    from breakeven.report.page import document
    from breakeven.results.writer import parse_path

    path = parse_path(out)
    assert path
    document.write(sides.one_a_machine(files), path)
    print(printable(f"Wrote {path}."))
