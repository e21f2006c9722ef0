"""Find the work of a traced function that jax's compiler leaves out, and that an eager library does.

That is work whose result is unused or sliced away, work that is stated twice, and work on constants alone.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

INLINED = ("jit", "custom_jvp_call", "closed_call")
# These give values that are made as the program runs, although they depend on no input.
MADE_AT_RUN_TIME = ("iota", "optimization_barrier", "random_seed")
SLICING = ("slice", "dynamic_slice")


class Value(NamedTuple):
    """Stands for an array. Two that are computed in the same way from the same operands are equal."""

    key: Hashable
    is_constant: bool = False


class Step(NamedTuple):
    """Holds one operation that the program states, with its operands and its results."""

    equation: Any
    inputs: list[Value]
    outputs: list[Value]


class _Flattener:
    """Lists a program's operations in order, with those of the functions that it calls."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._numbers: dict[Hashable, int] = {}

    def run(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(map(id, jaxpr.invars), arguments, strict=True))
        constants = zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True)
        values |= {id(name): Value(("constant", id(array)), True) for name, array in constants}

        def read(name: Any) -> Value:
            if id(name) in values:
                return values[id(name)]
            return Value(("literal", id(name.val) if name.aval.shape else repr(name)), True)

        for equation in jaxpr.eqns:
            inputs, name, params = list(map(read, equation.invars)), equation.primitive.name, equation.params
            if name in INLINED:
                outputs = self.run(params.get("jaxpr") or params["call_jaxpr"], inputs)
            else:
                number = self._numbers.setdefault((name, repr(params), *inputs), len(self._numbers))
                is_constant = all(x.is_constant for x in inputs) and name not in MADE_AT_RUN_TIME
                outputs = [Value((number, at), is_constant) for at in range(len(equation.outvars))]
                self.steps.append(Step(equation, inputs, outputs))
            values |= zip(map(id, equation.outvars), outputs, strict=True)
        return list(map(read, jaxpr.outvars))


def shares_that_run(program: Any, is_fused: Callable[[str], bool]) -> Iterator[tuple[Any, float]]:
    """Yield each operation of a traced program, with the share of it that the compiled program does.

    An operation that `is_fused` with its users computes only the elements that they take.
    """
    flattener, needed = _Flattener(), defaultdict[Value, float](float)
    for output in flattener.run(program, [Value(("input", at)) for at in range(len(program.jaxpr.invars))]):
        needed[output] = 1
    firsts = {tuple(step.outputs): step for step in reversed(flattener.steps)}
    for step in reversed(flattener.steps):
        equation, name = step.equation, step.equation.primitive.name
        share = min(1, max((needed[each] for each in step.outputs), default=1))
        if firsts[tuple(step.outputs)] is not step or all(each.is_constant for each in step.outputs):
            share = 0
        elif share and not (is_fused(name) or name in SLICING):
            share = 1
        yield equation, share
        size = max((each.aval.size for each in equation.outvars), default=0)
        for value, operand in zip(step.inputs, equation.invars, strict=True):
            taken = min(1, size / (operand.aval.size or 1)) if name in SLICING else 1
            needed[value] += share * taken
