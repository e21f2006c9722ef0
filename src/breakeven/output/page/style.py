"""One colour and one marker for each target, throughout a report."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from breakeven.backends import registry
from breakeven.core.targets import Target

# Okabe and Ito's palette for colour-blind readers. Yellow is faint on white, and so comes last.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000", "#f0e442")
# matplotlib's name, and the same shape as a character. Their count shares no factor with the colours'.
MARKERS = (("o", "●"), ("s", "■"), ("^", "▲"), ("D", "◆"), ("v", "▼"), ("<", "◀"), ("*", "★"))


class Style(NamedTuple):
    colour: str
    marker: str
    symbol: str


def styles(targets: Iterable[str]) -> dict[str, Style]:
    def place(target: str) -> tuple[float, str]:
        adapter = registry.adapters().get(Target.parse(target).backend)
        return adapter.spec.order if adapter else math.inf, target

    return {
        target: Style(COLOURS[number % len(COLOURS)], *MARKERS[number % len(MARKERS)])
        for number, target in enumerate(sorted(set(targets), key=place))
    }
