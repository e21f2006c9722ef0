"""What one machine's rows say to each experiment, device by device."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from breakeven.costmodel.roofline import by_device
from breakeven.experiments.charts import Finding
from breakeven.experiments.definitions import EXPERIMENTS
from breakeven.experiments.design import Experiment
from breakeven.experiments.device_rows import DeviceRows
from breakeven.experiments.findings import feeding, fusing, limits, matrices, patterns
from breakeven.results.merge import credit_fallbacks_to_cpu
from breakeven.results.row import Row

READERS: dict[str, Callable[[DeviceRows], Finding | None]] = {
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
    experiment: Experiment
    findings: dict[str, Finding]  # by device; none for one whose rows do not suffice


def answers(rows: Sequence[Row], experiments: Iterable[Experiment] = EXPERIMENTS) -> list[Answer]:
    # A few unrelated `kernel` rows must not hide what the `resident` ones say.
    views = [
        DeviceRows(device, view)
        for device, own in by_device(credit_fallbacks_to_cpu(rows)).items()
        for view in (own, [row for row in own if row.scope == "resident"])
        if view
    ]
    found = [Answer(experiment, {}) for experiment in experiments]
    for (experiment, findings), view in itertools.product(found, views):
        if view.device not in findings and (finding := READERS[experiment.topic](view)):
            findings[view.device] = finding
    return found
