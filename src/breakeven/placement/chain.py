"""A chain of steps: what each costs on each target, and the assignment with the least total time."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from breakeven import workloads
from breakeven.cases import Shape, parse_shape
from breakeven.dtypes import FLOAT32, parse_dtype
from breakeven.errors import BadInput
from breakeven.placement import planner
from breakeven.placement.catalogue import DOWN, UP, Catalogue
from breakeven.placement.entrants import Entrants, NoEntrant, entrants, footprint
from breakeven.placement.estimate import NOTHING, Estimate, at_most, stand_in, times, total
from breakeven.placement.profile import Profile
from breakeven.placement.question import HOST, Location, Step, Terms, selects
from breakeven.workloads import Workload


class Option(NamedTuple):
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

    options: list[Option]
    terms: dict[Term, Estimate]
    priced_s: float
    is_exact: bool

    @functools.cached_property
    def time(self) -> Estimate:
        return total(*self.terms.values())


def _counts(workload: Workload, shape: Shape) -> tuple[int, int]:
    """The elements of its first input, and of its output."""
    return math.prod(next(iter(workload.moving(shape)), (0,))), workload.elements_out(shape)


def _sizes(catalogue: Catalogue, step: Step) -> tuple[int, int]:
    taken, given = _counts(*catalogue.step(step))
    dtype = parse_dtype(step.dtype or FLOAT32.name)
    return taken * dtype.itemsize, given * dtype.result.itemsize


def _move(option: Option, price: Callable[[str, Estimate], float]) -> planner.Move:
    enter, leave = price("enter", option.enter or NOTHING), price("leave", option.leave or NOTHING)
    device = option.profile.location.device if option.profile else ""
    work = price("work", option.work)
    return planner.Move(option.home, work, enter, leave, device, option.weights, option.scratch)


def check_chain(steps: Sequence[Step], catalogue: Catalogue | None = None) -> None:
    """Without rows, nothing is known of the user's own workloads."""
    if not steps:
        raise BadInput("a plan needs at least one step")
    for number, step in enumerate(steps, start=1):
        if not isinstance(step, Step):
            raise BadInput(f"step {number} is {step!r}, not a breakeven.Step")
    counts: dict[Step, tuple[int, int]] = {}
    for number, step in enumerate(steps, start=1):
        built_in = workloads.installed().get(step.workload)
        try:
            if step not in counts and catalogue:
                counts[step] = _counts(*catalogue.step(step))
            elif step not in counts and built_in and not built_in.own:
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
    def __init__(self, catalogue: Catalogue, steps: Sequence[Step], terms: Terms) -> None:
        check_chain(steps, catalogue)
        catalogue.check(terms)
        terms.refuse_goals("a plan, which holds several devices at once")
        if terms.stream > 1:
            raise BadInput("a stream is placed for one operation, not for a plan")
        if terms.move_every_step and not terms.data_on == terms.result_on == HOST:
            raise BadInput(
                "move_every_step takes a plan's data through the host, so it must start and end on cpu"
            )
        self.catalogue, self.steps, self.terms = catalogue, steps, terms
        self._transfer = functools.cache(catalogue.transfer)
        catalogue.expect_transfers({size for step in set(steps) for size in _sizes(catalogue, step)})
        for name in {step.workload for step in steps}:
            shapes = [parse_shape(step.shape) for step in steps if step.workload == name]
            for profile in catalogue.profiles(name):
                profile.expect(shapes)
        self.entrants: dict[Step, Entrants] = {}
        targets, options = catalogue.targets(terms.among), {}
        for number, step in enumerate(steps, start=1):
            if step not in options:
                try:
                    options[step] = list(self._options(step, targets))
                except BadInput as error:
                    raise type(error)(f"step {number}: {error}") from None
        start = self._ends(terms.data_on, DOWN, _sizes(catalogue, steps[0])[0])
        end = self._ends(terms.result_on, UP, _sizes(catalogue, steps[-1])[1])
        self.stages = [start, *(options[step] for step in steps), end]
        self._plain_moves = self._moves(lambda stage, choice, part, time: time.seconds)

    def _ends(self, location: Location, direction: str, size: int) -> list[Option]:
        copy, locations = self._transfer(direction, location, size), self.catalogue.locations
        homes = dict.fromkeys(locations[each] for each in self.catalogue.holders(location)) or [HOST]
        return [Option(home, NOTHING, copy, copy) for home in homes]

    def _options(self, step: Step, targets: list[str]) -> Iterator[Option]:
        dtype, shape, sizes = (
            step.dtype or FLOAT32.name,
            parse_shape(step.shape),
            _sizes(self.catalogue, step),
        )
        self.entrants[step] = entrants(self.catalogue, step, dtype, targets, self.terms.max_error)
        # The CPU first, so that it gets the ties.
        for profile in sorted(self.entrants[step].profiles, key=lambda each: each.is_accelerator):
            home, work, enter, leave = self._times(profile, shape, step.repeat, *sizes)
            yield Option(
                home, work, enter, leave, profile, footprint(profile, shape) - sum(sizes), sum(sizes)
            )

    def _times(
        self, profile: Profile, shape: Shape, repeat: int, taken: int, given: int
    ) -> tuple[Location, Estimate, Estimate | None, Estimate | None]:
        home, first = profile.location, profile.in_place(shape)
        enter, leave = self._transfer(UP, home, taken), self._transfer(DOWN, home, given)
        round_trip = total(enter, first, leave) if enter and first and leave else None
        # A step that returns to the host anyway is at most a whole request.
        on_host = self.terms.data_on == self.terms.result_on == HOST
        returns = on_host and (self.terms.move_every_step or len(self.steps) == 1)
        if returns and not round_trip and (request := profile.time("request", shape)):
            round_trip = stand_in(request)
        if round_trip and self.terms.move_every_step:
            return HOST, times(repeat, round_trip), NOTHING, NOTHING
        further = (
            (profile.further(shape) if repeat > 1 else None) or first or (round_trip and at_most(round_trip))
        )
        if round_trip and further and not (enter and first and leave):
            return HOST, total(round_trip, times(repeat - 1, further)), NOTHING, NOTHING
        if not (first and further):
            what = f"resident time of {profile.workload.name} on {profile.target}"
            raise self.catalogue.lacking(what, [profile.workload.name], shape, profile.dtype.name)
        if self.terms.move_every_step:
            raise self.catalogue.lacking_transfers([home])
        return home, total(first, times(repeat - 1, further)), enter, leave

    def _moves(self, price: Price) -> list[list[planner.Move]]:
        return [
            [_move(option, functools.partial(price, stage, choice)) for choice, option in enumerate(options)]
            for stage, options in enumerate(self.stages)
        ]

    def _allowed(self, on: Sequence[str] | None) -> list[Sequence[int]]:
        allowed: list[Sequence[int]] = [range(len(options)) for options in self.stages]
        takes = functools.cache(selects)
        for stage, wanted in enumerate(on or [], start=1):
            profiles = enumerate(option.profile for option in self.stages[stage])
            allowed[stage] = [choice for choice, each in profiles if each and takes(wanted, each.target)]
            if not allowed[stage]:
                step = self.steps[stage - 1]
                raise self.entrants[step].refusal(self.catalogue, step, step.dtype or FLOAT32.name, wanted)
        return allowed

    def cheapest(self, on: Sequence[str] | None = None, price: Price | None = None) -> Assignment:
        """`on` confines each step to a target. An unknown transfer is tried as free, and raises if taken."""
        allowed = self._allowed(on)
        priced = self._moves(price) if price else self._plain_moves
        moves = [[each[choice] for choice in choices] for each, choices in zip(priced, allowed, strict=True)]
        if not (path := planner.cheapest(moves, self.catalogue.memory_bytes)):
            raise NoEntrant("the weights of all the steps together do not fit in memory")
        choices = [each[index] for each, index in zip(allowed, path.choices, strict=True)]
        options = [each[choice] for each, choice in zip(self.stages, choices, strict=True)]
        paid = [Term(stage, choice, "work") for stage, choice in enumerate(choices)]
        for stage, (before, after) in enumerate(itertools.pairwise(options)):
            if before.home != after.home:
                paid += [Term(stage, choices[stage], "leave"), Term(stage + 1, choices[stage + 1], "enter")]
        terms = {term: getattr(options[term.stage], term.part) for term in paid}
        if unknown := [options[term.stage].home for term, time in terms.items() if time is None]:
            raise self.catalogue.lacking_transfers(unknown)
        return Assignment(options, terms, path.seconds, path.is_exact)

    def regret(self, chosen: Assignment, ours: str, theirs: str) -> float:
        """Its time over the best rival's, with its own terms at one end of their intervals (`ours`, "low"
        or "high") and the rival's at the other. A term that both pay has one value, `theirs`.

        Dinkelbach's iteration: each round finds the rival that most beats the ratio so far.
        """
        ratio = 1.0

        def price(stage: int, choice: int, part: str, time: Estimate) -> float:
            shared = (
                getattr(time, ours) - getattr(time, theirs) if (stage, choice, part) in chosen.terms else 0
            )
            return ratio * getattr(time, theirs) + shared

        while True:
            rival = self.cheapest(price=price)
            own = sum(getattr(time, theirs if x in rival.terms else ours) for x, time in chosen.terms.items())
            if (found := own / getattr(rival.time, theirs)) <= ratio * (1 + 1e-12):
                return ratio
            ratio = found
