"""A chain of steps: what each costs on each target, and the assignment with the least total time."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from breakeven import workloads
from breakeven.core.cases import Shape, parse_shape
from breakeven.core.dtypes import FLOAT32, parse_dtype
from breakeven.core.errors import BadInput
from breakeven.core.targets import HOST, Location, selects
from breakeven.costmodel.index import DOWNLOAD, UPLOAD, ResultIndex
from breakeven.costmodel.profile import Profile
from breakeven.placement import planner
from breakeven.placement.eligibility import Eligibility, NoEligibleTarget, eligibility, footprint
from breakeven.placement.question import PlacementOptions, Step
from breakeven.results.estimate import ZERO, Estimate, as_estimated, times, total
from breakeven.workloads.spec import CountedWorkload


class Alternative(NamedTuple):
    """One way to do a step, or to hold the data before the first or after the last."""

    home: Location
    work: Estimate
    enter: Estimate | None  # None where the file does not say
    leave: Estimate | None
    profile: Profile | None = None
    weights: int = 0
    scratch: int = 0


class Term(NamedTuple):
    """One time that an assignment pays."""

    stage: int
    choice: int
    part: str  # a field of Option


Price = Callable[[int, int, str, Estimate], float]  # a term's fields, and its time


@dataclass(frozen=True)
class Assignment:
    """An option for each stage: the data's start, every step, and the result's end."""

    alternatives: list[Alternative]
    paid: dict[Term, Estimate]
    priced_s: float
    is_exact: bool

    @functools.cached_property
    def time(self) -> Estimate:
        return total(*self.paid.values())


def _counts(workload: CountedWorkload, shape: Shape) -> tuple[int, int]:
    """The elements of its first input, and of its output."""
    return math.prod(next(iter(workload.moving(shape)), (0,))), workload.elements_out(shape)


def _sizes(index: ResultIndex, step: Step) -> tuple[int, int]:
    taken, given = _counts(*step.resolve(index))
    dtype = parse_dtype(step.dtype or FLOAT32.name)
    return taken * dtype.itemsize, given * dtype.result.itemsize


def _move(alternative: Alternative, price: Callable[[str, Estimate], float]) -> planner.Move:
    enter, leave = price("enter", alternative.enter or ZERO), price("leave", alternative.leave or ZERO)
    device = alternative.profile.location.device if alternative.profile else ""
    work = price("work", alternative.work)
    return planner.Move(
        alternative.home, work, enter, leave, device, alternative.weights, alternative.scratch
    )


def check_chain(steps: Sequence[Step], index: ResultIndex | None = None) -> None:
    """Without rows, nothing is known of the user's own workloads."""
    if not steps:
        raise BadInput("a plan needs at least one step")
    for number, step in enumerate(steps, start=1):
        if not isinstance(step, Step):
            raise BadInput(f"step {number} is {step!r}, not a breakeven.Step")
    counts: dict[Step, tuple[int, int]] = {}
    for number, step in enumerate(steps, start=1):
        built_in = workloads.counted().get(step.workload)
        try:
            if step not in counts and index:
                counts[step] = _counts(*step.resolve(index))
            elif step not in counts and built_in:
                counts[step] = _counts(built_in, parse_shape(step.shape))
        except BadInput as error:
            raise type(error)(f"step {number}: {error}") from None
    for number, (before, step) in enumerate(itertools.pairwise(steps), start=2):
        if before in counts and step in counts and (given := counts[before][1]) != (taken := counts[step][0]):
            raise BadInput(
                f"step {number} ({step}) does not chain: its first input has {taken} elements, "
                f"and step {number - 1} gives {given}"
            )


class Chain:
    def __init__(self, index: ResultIndex, steps: Sequence[Step], options: PlacementOptions) -> None:
        check_chain(steps, index)
        options.check(index)
        options.refuse_goals("a plan, which holds several devices at once")
        if options.stream > 1:
            raise BadInput("a stream is placed for one operation, not for a plan")
        if options.move_every_step and not options.data_on == options.result_on == HOST:
            raise BadInput(
                "move_every_step takes a plan's data through the host, so it must start and end on cpu"
            )
        self.index, self.steps, self.options = index, steps, options
        self._transfer = functools.cache(index.transfer)
        index.expect_transfers({size for step in set(steps) for size in _sizes(index, step)})
        for name in {step.workload for step in steps}:
            shapes = [parse_shape(step.shape) for step in steps if step.workload == name]
            for profile in index.profiles(name):
                profile.expect(shapes)
        self.eligibility: dict[Step, Eligibility] = {}
        targets, alternatives = index.targets(options.among), {}
        for number, step in enumerate(steps, start=1):
            if step not in alternatives:
                try:
                    alternatives[step] = list(self._alternatives(step, targets))
                except BadInput as error:
                    raise type(error)(f"step {number}: {error}") from None
        start = self._ends(options.data_on, DOWNLOAD, _sizes(index, steps[0])[0])
        end = self._ends(options.result_on, UPLOAD, _sizes(index, steps[-1])[1])
        self.stages = [start, *(alternatives[step] for step in steps), end]
        self._plain_moves = self._moves(lambda stage, choice, part, time: time.seconds)

    def _ends(self, location: Location, direction: str, size: int) -> list[Alternative]:
        copy, locations = self._transfer(direction, location, size), self.index.locations
        homes = dict.fromkeys(locations[each] for each in self.index.holders(location)) or [HOST]
        return [Alternative(home, ZERO, copy, copy) for home in homes]

    def _alternatives(self, step: Step, targets: list[str]) -> Iterator[Alternative]:
        dtype, shape, sizes = (
            step.dtype or FLOAT32.name,
            parse_shape(step.shape),
            _sizes(self.index, step),
        )
        self.eligibility[step] = eligibility(self.index, step, dtype, targets, self.options.max_error)
        # The CPU first, so that it gets the ties.
        for profile in sorted(self.eligibility[step].profiles, key=lambda each: each.is_accelerator):
            home, work, enter, leave = self._times(profile, shape, step.repeat, *sizes)
            yield Alternative(
                home, work, enter, leave, profile, footprint(profile, shape) - sum(sizes), sum(sizes)
            )

    def _times(
        self, profile: Profile, shape: Shape, repeat: int, taken: int, given: int
    ) -> tuple[Location, Estimate, Estimate | None, Estimate | None]:
        home, first = profile.location, profile.resident_time(shape)
        enter, leave = self._transfer(UPLOAD, home, taken), self._transfer(DOWNLOAD, home, given)
        round_trip = total(enter, first, leave) if enter and first and leave else None
        # A step that returns to the host anyway is at most a whole request.
        on_host = self.options.data_on == self.options.result_on == HOST
        returns = on_host and (self.options.move_every_step or len(self.steps) == 1)
        if returns and not round_trip and (request := profile.time("request", shape)):
            round_trip = as_estimated(request)
        if round_trip and self.options.move_every_step:
            return HOST, times(repeat, round_trip), ZERO, ZERO
        if round_trip and not (enter and first and leave):
            return HOST, profile.repeated(shape, round_trip, repeat), ZERO, ZERO
        if not first:
            what = f"resident time of {profile.workload.name} on {profile.target}"
            raise self.index.missing(what, [profile.workload.name], shape, profile.dtype.name)
        if self.options.move_every_step:
            raise self.index.missing_transfers([home])
        return home, profile.repeated(shape, first, repeat), enter, leave

    def _moves(self, price: Price) -> list[list[planner.Move]]:
        return [
            [
                _move(alternative, functools.partial(price, stage, choice))
                for choice, alternative in enumerate(alternatives)
            ]
            for stage, alternatives in enumerate(self.stages)
        ]

    def _allowed(self, on: Sequence[str] | None) -> list[Sequence[int]]:
        allowed: list[Sequence[int]] = [range(len(alternatives)) for alternatives in self.stages]
        takes = functools.cache(selects)
        for stage, wanted in enumerate(on or [], start=1):
            profiles = enumerate(alternative.profile for alternative in self.stages[stage])
            allowed[stage] = [choice for choice, each in profiles if each and takes(wanted, each.target)]
            if not allowed[stage]:
                step = self.steps[stage - 1]
                raise self.eligibility[step].refusal(self.index, step, step.dtype or FLOAT32.name, wanted)
        return allowed

    def cheapest(self, on: Sequence[str] | None = None, price: Price | None = None) -> Assignment:
        """`on` confines each step to a target. An unknown transfer is tried as free, and raises if taken."""
        allowed = self._allowed(on)
        priced = self._moves(price) if price else self._plain_moves
        moves = [[each[choice] for choice in choices] for each, choices in zip(priced, allowed, strict=True)]
        if not (path := planner.cheapest(moves, self.index.memory_bytes)):
            raise NoEligibleTarget("the weights of all the steps together do not fit in memory")
        choices = [each[position] for each, position in zip(allowed, path.choices, strict=True)]
        alternatives = [each[choice] for each, choice in zip(self.stages, choices, strict=True)]
        paid = [Term(stage, choice, "work") for stage, choice in enumerate(choices)]
        for stage, (before, after) in enumerate(itertools.pairwise(alternatives)):
            if before.home != after.home:
                paid += [Term(stage, choices[stage], "leave"), Term(stage + 1, choices[stage + 1], "enter")]
        durations = {term: getattr(alternatives[term.stage], term.part) for term in paid}
        if unknown := [alternatives[term.stage].home for term, time in durations.items() if time is None]:
            raise self.index.missing_transfers(unknown)
        return Assignment(alternatives, durations, path.seconds, path.is_exact)

    def regret(self, chosen: Assignment, ours: str, theirs: str) -> float:
        """Its time over the best rival's, with its own terms at one end of their intervals (`ours`, "low"
        or "high") and the rival's at the other. A term that both pay has one value, `theirs`.

        Dinkelbach's iteration: each round finds the rival that most beats the ratio so far.
        """
        ratio = 1.0

        def price(stage: int, choice: int, part: str, time: Estimate) -> float:
            shared = (
                getattr(time, ours) - getattr(time, theirs) if (stage, choice, part) in chosen.paid else 0
            )
            return ratio * getattr(time, theirs) + shared

        while True:
            rival = self.cheapest(price=price)
            own = sum(getattr(time, theirs if x in rival.paid else ours) for x, time in chosen.paid.items())
            if (found := own / getattr(rival.time, theirs)) <= ratio * (1 + 1e-12):
                return ratio
            ratio = found
