"""Give each target one colour and one marker, which it keeps throughout a report."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from breakeven.core.targets import Target
from breakeven.devices import installed_backends

# This is Okabe and Ito's palette for colour-blind readers. Yellow is faint on white, and so comes last.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000", "#f0e442")
# A marker has a name in plotly, and a character. 7 markers and 8 colours give 56 different combinations.
MARKERS = (
    *(("circle", "●"), ("square", "■"), ("triangle-up", "▲"), ("diamond", "◆")),
    *(("triangle-down", "▼"), ("triangle-left", "◀"), ("star", "★")),
)


class Style(NamedTuple):
    """Holds how a target is drawn. `symbol` is its marker as a character, for the tables."""

    colour: str
    marker: str
    symbol: str


def styles(targets: Iterable[str]) -> dict[str, Style]:
    """Return a style for each target, in the order of the back ends."""

    def order_key(target: str) -> tuple[float, str]:
        adapter = installed_backends().get(Target.parse(target).backend)
        return adapter.spec.order if adapter else math.inf, target

    return {
        target: Style(COLOURS[number % len(COLOURS)], *MARKERS[number % len(MARKERS)])
        for number, target in enumerate(sorted(set(targets), key=order_key))
    }
