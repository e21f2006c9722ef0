"""The user's own axes, such as a block size. One value on each of them is a setting, and settings compete."""

import functools
import itertools
import keyword
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from breakeven.core.cases import parse_number
from breakeven.core.errors import BadInput, shortened
from breakeven.core.params import Params, Value, parse_value
from breakeven.workloads.axes import AXES, PINNED, Axis, Role

Choices: TypeAlias = Mapping[str, Sequence[Value]]  # the values to try, by the name of their axis

MAX_SETTINGS, MAX_TEXT = 10_000, 100
EXAMPLE = "params={'block': [16, 64]}"


@functools.lru_cache(maxsize=2**14)
def setting(params: Params) -> Params:
    """Return the params of the user's code without those that breakeven sets by itself."""
    return params.without(*AXES)


def of_sweep(params: Params) -> Params:
    """Return the params that all the rows of one sweep share. Its winner also takes the pinned requests."""
    return params.only(*AXES).without(*PINNED)


def _checked(name: str, given: Any) -> Value:
    """Return the value, if a result file and the command line can both hold it."""
    value = given.item() if isinstance(given, np.generic) else given
    if type(value) not in (bool, int, float, str):
        raise BadInput(f"{name} takes integers, floats, strings and booleans, not a {type(value).__name__}")
    if not isinstance(value, str):
        if not abs(value) < 1e100:
            raise BadInput(f"a value of {name} must be finite, and below 1e100")
    elif not (
        re.fullmatch(r"[^ ,;=]+( [^ ,;=]+)*", value) and value.isprintable() and len(value) <= MAX_TEXT
    ):
        raise BadInput(
            f"{shortened(value)!r} cannot be a value of {name}: a string has 1 to {MAX_TEXT} printable "
            "characters, and no ',', ';', '=' or stray space"
        )
    elif not isinstance(meant := parse_value(value), str):
        raise BadInput(
            f"the string {value!r} would be read back as {meant!r}: give {name} that value instead"
        )
    return value


def _distinct(values: Iterable[Value]) -> tuple[Value, ...]:
    return tuple({str(each): each for each in values}.values())


def _values(name: str, given: Any) -> tuple[Value, ...]:
    if isinstance(given, set | frozenset | Mapping):
        raise BadInput(f"give the values of {name} as a list, since their order matters")
    several = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    if len(values := list(itertools.islice(several, MAX_SETTINGS + 1))) > MAX_SETTINGS:
        raise BadInput(f"{name} has more than {MAX_SETTINGS:,} values, which is the most that a sweep tries")
    if not values:
        raise BadInput(f"{name} has no values: give some, as in {EXAMPLE}")
    return _distinct(_checked(name, each) for each in values)


def parse_choices(given: object, inputs: Iterable[str]) -> Choices:
    """Check the `params=` of a function that has these inputs."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise BadInput(f"params must be a dict, as in {EXAMPLE}")
    for name in given:
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            raise BadInput(f"{name!r} cannot name a param, which the function takes as a keyword")
        if name.lower() in (*AXES, "ranks"):
            raise BadInput(f"{name} is an axis of breakeven's own: call yours another, such as num_{name}")
        if name in inputs:
            raise BadInput(f"{name} is an input, and cannot also be a param")
    return {name: _values(name, values) for name, values in given.items()}


def combinations(what: str, choices: Choices) -> list[Params]:
    """Return every setting, with the first values first. `what` names their function in an error."""
    if (count := math.prod(map(len, choices.values()))) > MAX_SETTINGS:
        raise BadInput(
            f"{what} has {count:,} combinations of params, and a sweep tries at most {MAX_SETTINGS:,}"
        )
    return [Params(dict(zip(choices, each, strict=True))) for each in itertools.product(*choices.values())]


def axis(name: str, declared: Sequence[Value]) -> Axis:
    """Return an axis on which the command line gives values of the kinds that were declared."""
    kinds = set(map(type, declared))

    def parse(name: str, text: str) -> Value:
        readings = [parse_value(text), parse_value(text.title())]
        if math.isfinite(number := parse_number(text)):
            readings += [int(number) if abs(number) < 2**53 and number == int(number) else text, number]
        if (value := next((each for each in readings if type(each) in kinds), None)) is None:
            raise BadInput(f"{name} takes values such as {declared[0]}, not {shortened(text)!r}")
        return _checked(name, value)

    return Axis(name, Role.RIVAL, parse_other=parse)
