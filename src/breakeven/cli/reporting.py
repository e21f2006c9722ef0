"""`breakeven compare` and `breakeven report`."""

import itertools
from typing import Annotated

import typer

from breakeven.cli.common import FAULT, print_json
from breakeven.errors import BadInput


def compare(
    files: Annotated[
        list[str],
        typer.Argument(metavar="BASELINE OTHER...", help="Result files, or pytest-benchmark's JSON."),
    ],
    fail_above: Annotated[
        str | None, typer.Option(metavar="10%", help="Exit with 1 for a clear slowdown beyond this.")
    ] = None,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="In a file of several.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="For a pull request.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
) -> None:
    """Say how machines or runs differ, row by row, against the first."""
    from breakeven.cases import parse_share
    from breakeven.comparison import loading

    if len(files) < 2:
        raise BadInput("compare needs at least two files: the baseline, and another")
    if markdown and as_json:
        raise BadInput("--markdown does not go with --json")
    share = None if fail_above is None else parse_share("--fail-above", fail_above)
    found = loading.one_a_file(files, machine)

    from breakeven.comparison import gate, sides, study
    from breakeven.report import contrast_json, contrasts

    threshold = study.DEFAULT_THRESHOLD if share is None else share
    baseline, *others = sides.named(found)
    comparisons = [study.compare(baseline, other, threshold) for other in others]
    gates = [gate.gate(each, threshold, len(others)) for each in comparisons if fail_above is not None]
    if as_json:
        print_json(contrast_json.document(comparisons, gates))
    else:
        pairs = itertools.zip_longest(comparisons, gates)
        blocks = [block for pair in pairs for block in contrasts.blocks(*pair)]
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
