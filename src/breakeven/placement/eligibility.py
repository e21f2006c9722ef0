"""Who may take a step at all, and why the others may not."""

from dataclasses import dataclass

from breakeven.backends import registry
from breakeven.core.cases import Shape, parse_shape
from breakeven.core.errors import BadInput
from breakeven.core.targets import Target
from breakeven.costmodel.index import ResultIndex
from breakeven.costmodel.profile import Profile
from breakeven.placement.question import Step
from breakeven.workloads.spec import CountedWorkload


class NoEligibleTarget(BadInput):
    """Every target that was measured is ruled out."""


@dataclass(frozen=True)
class Eligibility:
    profiles: list[Profile]
    left_out: dict[str, str]  # target -> why, for those with no entrant
    unmeasured: list[str]  # the targets that could run it, and were never asked to
    considered: set[str]

    def refusal(self, index: ResultIndex, step: Step, dtype: str | None, wanted: str) -> BadInput:
        """Why no entrant is on the wanted target."""
        targets = index.targets([wanted])
        for target in sorted(self.left_out.keys() & targets):
            return NoEligibleTarget(f"{target} cannot take {step}: {self.left_out[target]}")
        if not self.considered.intersection(targets):
            return BadInput(f"{wanted} is not among the targets to consider")
        return index.missing_rows(step.workload, parse_shape(step.shape), dtype, targets)


def footprint(profile: Profile, shape: Shape) -> int:
    return profile.workload.footprint(shape, profile.dtype)


def _exclusion_reason(
    index: ResultIndex, profile: Profile, shape: Shape, max_error: float | None
) -> str | None:
    have = index.memory_bytes.get(profile.location.device)
    if have and (need := footprint(profile, shape)) > have:
        return f"it needs {need / 2**30:.3g} GiB of memory, and has {have / 2**30:.3g} GiB"
    if fault := profile.exclusion_reason(shape):
        return fault
    if max_error is None:
        return None
    if (error := profile.error(shape)) is None:
        return "its error was not measured"
    return f"its error in {profile.dtype}, {error:.2g}, is above {max_error:g}" if error > max_error else None


def _could_run(workload: CountedWorkload, dtype: str | None, name: str) -> bool:
    target = Target.parse(name)
    has_dtype = dtype != "tf32" or target.is_accelerator
    return has_dtype and target.backend in registry.adapters() and bool(workload.implementation(target))


def eligibility(
    index: ResultIndex, step: Step, dtype: str | None, targets: list[str], max_error: float | None
) -> Eligibility:
    """With no dtype, every dtype of the file competes. Raises if nobody is left."""
    workload, shape = step.resolve(index)
    if unpredictable_reason := workload.unpredictable_reason(shape):
        raise index.missing(f"rows near {step}: {unpredictable_reason}", [step.workload], shape, dtype)
    profiles = [each for each in index.profiles(step.workload) if each.target in targets]
    chosen = [each for each in profiles if dtype in (None, each.dtype.name)]
    if not chosen:
        raise index.missing_rows(step.workload, shape, dtype, targets)
    # The most precise last, so that its reason is the one that stands.
    chosen.sort(key=lambda each: -each.dtype.roundoff)
    exclusion_reasons = {each: _exclusion_reason(index, each, shape, max_error) for each in chosen}
    fit = [each for each, exclusion_reason in exclusion_reasons.items() if not exclusion_reason]
    left_out = {
        each.target: exclusion_reason
        for each, exclusion_reason in exclusion_reasons.items()
        if exclusion_reason
    }
    for each in fit:
        left_out.pop(each.target, None)
    if not fit:
        reasons = "; ".join(f"{target}: {why}" for target, why in left_out.items())
        again = index.command([step.workload], shape, dtype or "float32,float64")
        raise NoEligibleTarget(f"no target can take {step} ({reasons}). To measure it anew: {again}")
    asked = {each.target for each in chosen}
    return Eligibility(
        fit, left_out, [x for x in targets if x not in asked and _could_run(workload, dtype, x)], {*targets}
    )
