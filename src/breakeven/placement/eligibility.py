"""This module decides which targets may take a step, and says why the others may not."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from breakeven.core.cases import Shape, parse_shape
from breakeven.core.dtypes import parse_dtype
from breakeven.core.errors import BadInput
from breakeven.core.params import Params
from breakeven.core.targets import Target
from breakeven.costmodel.index import ResultIndex
from breakeven.costmodel.profile import Neighbourhood, Profile
from breakeven.devices import installed_backends
from breakeven.placement.question import Step
from breakeven.results.row import grouped
from breakeven.results.tuning import best_setting
from breakeven.workloads.settings import of_sweep
from breakeven.workloads.spec import CountedWorkload


class NoEligibleTarget(BadInput):
    """Every target that was measured is ruled out."""


@dataclass(frozen=True)
class Eligibility:
    """Holds the profiles that may take a step, and what became of the other targets."""

    profiles: list[Profile]
    left_out: dict[str, str]  # target -> why none of its profiles is eligible
    unmeasured: list[str]  # the targets that could run the step, but have no rows for it
    considered: set[str]

    def refusal(self, index: ResultIndex, step: Step, dtype: str | None, wanted: str) -> BadInput:
        """Return the error that says why the wanted target has no eligible profile."""
        targets = index.targets([wanted])
        for target in sorted(self.left_out.keys() & targets):
            return NoEligibleTarget(f"{target} cannot take {step}: {self.left_out[target]}")
        if not self.considered.intersection(targets):
            return BadInput(f"{wanted} is not among the targets to consider")
        return index.missing_rows(step.workload, parse_shape(step.shape), dtype, targets)


def no_target_error(work: str, left_out: Mapping[str, str], advice: str = "") -> NoEligibleTarget:
    """Return the error for work that no target can take, with each target's reason."""
    reasons = "; ".join(f"{target}: {why}" for target, why in left_out.items())
    return NoEligibleTarget(f"no target can take {work} ({reasons}){advice}")


def excluded_targets(reasons: Mapping[Profile, str | None]) -> dict[str, str]:
    """Return the targets whose profiles are all ruled out, each with the reason of its last profile."""
    remaining = {profile.target for profile, why in reasons.items() if not why}
    return {each.target: why for each, why in reasons.items() if why and each.target not in remaining}


def _exclusion_reason(
    index: ResultIndex, profile: Profile, shape: Shape, max_error: float | None
) -> str | None:
    have = index.memory_bytes.get(profile.location.device)
    if have and (need := profile.workload.footprint(shape, profile.dtype)) > have:
        return f"it needs {need / 2**30:.3g} GiB of memory, and has {have / 2**30:.3g} GiB"
    if fault := profile.exclusion_reason(shape):
        return fault
    if max_error is None:
        return None
    if (error := profile.error(shape)) is None:
        return "its error was not measured"
    return f"its error in {profile.dtype}, {error:.2g}, is above {max_error:g}" if error > max_error else None


@functools.lru_cache(maxsize=256)
def _measured_shapes(profiles: tuple[Profile, ...]) -> Neighbourhood:
    return Neighbourhood({x for each in profiles for scope in each.valid.values() for x in scope})


@functools.lru_cache(maxsize=1024)
def _best_at(profiles: tuple[Profile, ...], shape: Shape) -> Params | None:
    return best_setting([row for each in profiles for row in each.rows_at(shape)])


def _with_best_settings(profiles: list[Profile], shape: Shape) -> list[Profile]:
    """Keep of each swept version only the setting that was the best at the nearest measured shape.

    A setting's own prediction would rest on the few samples that it had before it was dropped.
    """

    def sweep(each: Profile) -> object:
        return each.target, each.dtype, each.impl, of_sweep(Params.parse(each.params))

    sweeps = {key: tuple(x) for key, x in grouped((x for x in profiles if x.setting), sweep).items()}
    best = {key: _best_at(x, _measured_shapes(x).nearest(shape, 1)[0]) for key, x in sweeps.items()}
    kept = [each for each in profiles if not each.setting or best[sweep(each)] in (None, each.setting)]
    # Curves through a few noisy points would also swap a target's versions back and forth between them.
    for members in sweeps.values():
        if (near := _measured_shapes(members).nearest(shape, 1)[0]) != shape:
            rivals = (x for x in kept if (x.target, x.dtype) == (members[0].target, members[0].dtype))
            times = {
                x: t.seconds
                for x in rivals
                if (t := x.measured("request", near) or x.measured("resident", near))
            }
            kept = [each for each in kept if each not in times or times[each] == min(times.values())]
    return kept


def _could_run(workload: CountedWorkload, dtype: str | None, name: str) -> bool:
    """Return whether `breakeven run` could measure the workload on the named target."""
    target = Target.parse(name)
    has_dtype = dtype != "tf32" or target.is_accelerator
    return has_dtype and target.backend in installed_backends() and bool(workload.implementation(target))


def unestimated_targets(
    index: ResultIndex, workload: str, dtype: str | None, targets: list[str]
) -> dict[str, str]:
    """Return the devices that are not here and get no estimate in this dtype, each with the reason."""
    reasons = {x: index.estimate_exclusion(x, workload, parse_dtype(dtype)) for x in targets if dtype}
    return {target: why for target, why in reasons.items() if why}


def eligibility(
    index: ResultIndex, step: Step, dtype: str | None, targets: list[str], max_error: float | None
) -> Eligibility:
    """Find the profiles that may take the step on these targets. Raise BadInput if there is none.

    If `dtype` is None, every dtype in the rows competes.
    """
    workload, shape = step.resolve(index)
    if unpredictable_reason := workload.unpredictable_reason(shape):
        raise index.missing(f"rows near {step}: {unpredictable_reason}", [step.workload], shape, dtype)
    profiles = [each for each in index.profiles(step.workload) if each.target in targets]
    chosen = [each for each in profiles if dtype in (None, each.dtype.name)]
    unestimated = unestimated_targets(index, step.workload, dtype, targets)
    if not chosen and unestimated:
        raise no_target_error(str(step), unestimated)
    if not chosen:
        raise index.missing_rows(step.workload, shape, dtype, targets)
    # The most precise dtype comes last, so that its reason is the one that is reported.
    chosen.sort(key=lambda each: -each.dtype.roundoff)
    reasons = {each: _exclusion_reason(index, each, shape, max_error) for each in chosen}
    eligible, left_out = (
        _with_best_settings([each for each in chosen if not reasons[each]], shape),
        unestimated | excluded_targets(reasons),
    )
    if not eligible:
        command = index.command([step.workload], shape, dtype or "float32,float64")
        raise no_target_error(str(step), left_out, f". To measure it anew: {command}" if index.rows else "")
    measured = {each.target for each in chosen}
    unmeasured = [each for each in targets if each not in measured and _could_run(workload, dtype, each)]
    return Eligibility(eligible, left_out, unmeasured, set(targets))
