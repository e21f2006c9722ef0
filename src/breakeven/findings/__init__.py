"""This package turns one machine's rows into a finding for each experiment and device."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from breakeven.costmodel.roofline import by_device
from breakeven.experiments.definitions import EXPERIMENTS
from breakeven.experiments.design import Experiment
from breakeven.findings import feeding, fusing, limits, matrices, patterns
from breakeven.findings.charts import Finding
from breakeven.findings.device_rows import DeviceRows
from breakeven.results.merge import credit_fallbacks_to_cpu
from breakeven.results.row import Row

ANALYSES: dict[str, Callable[[DeviceRows], Finding | None]] = {
    "roofline": limits.roofline,
    "precision": matrices.precision,
    "tiles": matrices.tiles,
    "fusion": fusing.fusion,
    "attention": fusing.attention,
    "decoding": matrices.decoding,
    "access": patterns.access,
    "branches": patterns.branches,
    "latency": patterns.latency,
    "scaling": limits.scaling,
    "launches": fusing.launches,
    "starvation": feeding.starvation,
    "readback": feeding.readback,
}


class Answer(NamedTuple):
    """An answer holds the findings of one experiment."""

    experiment: Experiment
    findings: dict[str, Finding]  # by device; a device without enough rows is left out


def answers(rows: Sequence[Row], experiments: Iterable[Experiment] = EXPERIMENTS) -> list[Answer]:
    """Return the answer that these rows give to each experiment.

    Each device is analysed with all of its rows first, and with only its `resident` rows if that gives no
    finding. Otherwise a few unrelated `kernel` rows would hide what the `resident` ones say.
    """
    views = [
        DeviceRows(device, view)
        for device, device_rows in by_device(credit_fallbacks_to_cpu(rows)).items()
        for view in (device_rows, [row for row in device_rows if row.scope == "resident"])
        if view
    ]
    found = [Answer(experiment, {}) for experiment in experiments]
    for (experiment, findings), view in itertools.product(found, views):
        if view.name not in findings and (finding := ANALYSES[experiment.topic](view)):
            findings[view.name] = finding
    return found
