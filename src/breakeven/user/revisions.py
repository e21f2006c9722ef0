"""Prepare a git revision's case on the checkout's inputs, and check that both compute the same."""

from dataclasses import replace

import numpy as np

from breakeven.core.cases import Case
from breakeven.user.planner import CLEAR_CHANGE
from breakeven.user.reference import ReferenceRun, UserCaseData
from breakeven.user.workload import UserWorkload
from breakeven.workloads.accuracy import WrongOutput
from breakeven.workloads.store import ArrayStore, CaseData

RANDOM_ADVICE = "If the file draws random weights or constants, seed them"


def _difference(workload: UserWorkload, revision: UserCaseData, checkout: CaseData) -> str | None:
    """Return how the checkout's float64 outputs differ from the revision's, or None if they agree."""
    checker = workload.checker(revision, [])
    if workload.has_reference:
        checker.measure = None  # error= compares an output with the truth, and these are two truths
    limit = checker.limit
    outputs = [each.load() for each in checkout.reference]
    try:
        error = checker.distance(outputs)
    except WrongOutput as fault:
        return str(fault)
    if error <= limit:
        return checker.wrong_values(outputs, lambda: outputs, ()) if revision.is_repeatable else None
    return f"its float64 output differs by {error:.2g}, above its error limit of {limit:.2g}. {RANDOM_ADVICE}"


def _ignored_input(revision: ReferenceRun, checkout: UserCaseData) -> str | None:
    """Say which input no longer moves the answer in the checkout, as when a result is cached, if any."""
    planner, moving = revision.use.planner, {each.position for each in checkout.probes}
    if not (checkout.is_refined and revision.is_repeatable and checkout.is_repeatable):
        return None
    unmoving = [at for at in planner.moving if at not in moving]
    with np.errstate(all="ignore"):
        probe = next(planner.probes(unmoving, CLEAR_CHANGE, reorders=False), None)
    return (
        probe and f"its answer stays the same when its array {probe.position + 1} changes, as a cache's would"
    )


def rival_data(workload: UserWorkload, store: ArrayStore, case: Case, checkout: CaseData) -> CaseData:
    """Return the data of the revision's case, with the `difference` of the checkout's outputs."""
    own = workload.inputs(case.shape)
    shapes = [each if isinstance(each, tuple) else each.shape for each in own.arrays]
    is_comparable = shapes == checkout.shapes
    inputs = own._replace(arrays=[each.load() for each in checkout.streams]) if is_comparable else own
    with np.errstate(all="ignore"):
        data = (run := ReferenceRun(workload, case.shape, store, inputs)).case_data(case)
    if is_comparable:
        assert isinstance(checkout, UserCaseData)
        difference = _difference(workload, data, checkout) or _ignored_input(run, checkout)
        if not difference and checkout.output_buffers == data.output_buffers:
            # Both sides are then prepared alike.
            data = replace(data, variations=checkout.variations, generated=checkout.generated)
    else:
        difference = f"its inputs have the shapes {checkout.shapes}, not {shapes}"
    return replace(data, difference=difference and f"it does not give the revision's result: {difference}")
