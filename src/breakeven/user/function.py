"""Implement `@be.workload`, which makes an array function into a workload that runs on every library."""

import contextlib
import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from breakeven.backends.registry import TargetPattern
from breakeven.core.arrays import HostArray, Operation
from breakeven.core.cases import Case, Shape, comma_items, format_shape, is_shape, parse_shape
from breakeven.core.errors import BadInput, unknown
from breakeven.core.targets import Target
from breakeven.user import counting
from breakeven.user.errors import UserCodeError
from breakeven.user.fingerprint import fingerprint
from breakeven.user.pickled import Pickled
from breakeven.user.trees import leaves
from breakeven.user.workload import UserWorkload, parse_error_limits, parse_name, parse_resident
from breakeven.workloads.spec import ANY_LIBRARY

Formula = TypeVar("Formula", bound=Callable[..., Any])
Size: TypeAlias = str | int
# This is the key of the plain function, the one that `@be.workload` decorates, among the implementations.
PLAIN = ANY_LIBRARY, "default"


@dataclass(frozen=True)
class Input:
    """Describes one input of the function.

    Without a `maker`, the input is a standard normal array with these sizes. A `maker` is either a function
    that makes the array from the named sizes, or the array itself.
    """

    name: str
    sizes: tuple[Size, ...]
    maker: Pickled | None = None


def _as_real_array(name: str, given: Any) -> HostArray:
    """Convert an input to a numpy array. Floats become float64, and integers and booleans are kept."""
    array = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise BadInput(f"the input {name} must hold real numbers, not {array.dtype}")
    return array if array.dtype.kind in "biu" else array.astype(np.float64)


def _parse_input(name: str, given: Any) -> Input:
    """Parse one value of `inputs=`, which is a text of sizes, a function of named sizes, or an array."""
    if isinstance(given, str):
        words = given.replace(",", " ").split()
        for word in words:
            if not (word.isidentifier() or re.fullmatch("[1-9][0-9]{0,17}", word)):
                raise BadInput(f"the input {name} is {given!r}: write names or sizes, such as 'n d' or 'n 3'")
        return Input(name, tuple(int(word) if word.isdecimal() else word for word in words))
    if callable(given):
        parameters = inspect.signature(given).parameters.values()
        required = tuple(each.name for each in parameters if each.default is each.empty)
        return Input(name, required, Pickled(given))
    if isinstance(given, tuple):
        advice = "write its sizes as text, such as 'n d', or give an array"
        raise BadInput(f"the input {name} is a tuple: {advice}")
    return Input(name, (), Pickled(_as_real_array(name, given)))


def _ordered_inputs(formula: Callable[..., Any], name: str, inputs: Mapping[str, Input]) -> tuple[Input, ...]:
    """Return the inputs in the order of the function's parameters. Raise BadInput if they do not match."""
    signature = inspect.signature(formula)
    taken = list(signature.parameters)[1 : len(inputs) + 1]
    with contextlib.suppress(TypeError):
        signature.bind("xp", *taken)
        if set(taken) == inputs.keys():
            return tuple(inputs[each] for each in taken)
    expected = f"(xp, {', '.join(inputs)})"
    raise BadInput(f"{name} must take {expected}, where xp is the array library, not {signature}")


def _parse_shapes(given: Any, sizes: Sequence[str], inputs: Sequence[Input]) -> tuple[Shape, ...]:
    """Parse `shapes=`. If no input names a size, the only shape is that of the first input."""
    if not sizes:
        if given is not None:
            raise BadInput("no input names a size, so there is nothing for shapes to set")
        maker = inputs[0].maker
        only_shape: Any = maker.value.shape if maker and not callable(maker.value) else inputs[0].sizes
        return (only_shape or (1,),)
    texts = comma_items([given] if is_shape(given) else given)
    form = f"{'x'.join(sizes)}, the sizes in order of first mention"
    if not texts:
        raise BadInput(f"give shapes=, a list of the form {form}")
    shapes = tuple(dict.fromkeys(map(parse_shape, texts)))
    for shape in shapes:
        if len(shape) != len(sizes):
            raise BadInput(f"the shape {format_shape(shape)} must have the form {form}")
    return shapes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Function(UserWorkload):
    """Wraps the user's array function as a workload. Calling the workload calls that function."""

    sizes: tuple[str, ...]  # the name of each number in a shape
    parameters: tuple[Input, ...]

    @property
    def formula(self) -> Pickled:
        """Return the plain function, which runs on any library."""
        return self.implementations[PLAIN]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.formula.contents(*arguments, **keywords)

    def on(self, target: str, impl: str = "handwritten") -> Callable[[Formula], Formula]:
        """Add an implementation for a library, or for one kind of its devices, such as "torch:cuda".

        It takes the same arguments, and is checked against the same reference. It competes with the plain
        function, or replaces the plain function on that target if `impl` is "default".
        """
        if not isinstance(target, str):
            raise BadInput(f'name the target, as in @{self.name}.on("torch")')
        if (pattern := TargetPattern.parse(target)).index is not None:
            kind = pattern.specs[0]
            raise BadInput(f"an implementation is for a kind of device, such as {kind}, not for one")
        name, inputs = f"{self.name} on {pattern}", {each.name: each for each in self.parameters}

        def register(formula: Formula) -> Formula:
            if _ordered_inputs(formula, name, inputs) != self.parameters:
                raise BadInput(f"{name} must take its inputs in the order {', '.join(inputs)}")
            self.implementations[str(pattern), parse_name(impl)] = Pickled(formula)
            return formula

        return register

    def packed(self) -> Self:
        if self.fingerprint:
            return self
        code = [formula.value for formula in self.implementations.values()]
        code_hash = fingerprint(code, [each.sizes for each in self.parameters])
        implementations = {
            key: formula.packed(self.name if key == PLAIN else f"{self.name} on {key[0]}")
            for key, formula in self.implementations.items()
        }
        inputs = tuple(
            replace(each, maker=each.maker and each.maker.packed(f"the input {each.name}"))
            for each in self.parameters
        )
        return replace(self, fingerprint=code_hash, implementations=implementations, parameters=inputs)

    def _shape_of(self, spec: Input, shape: Shape) -> Shape:
        """Return the sizes of one input when the workload runs at this shape."""
        return tuple(shape[self.sizes.index(size)] if isinstance(size, str) else size for size in spec.sizes)

    def planned_elements(self, shape: Shape) -> int:
        return sum(math.prod(self._shape_of(each, shape)) for each in self.parameters if not each.maker)

    def _input(self, spec: Input, shape: Shape) -> HostArray | Shape:
        if not spec.maker:
            return self._shape_of(spec, shape)
        maker = spec.maker.contents
        sizes = dict(zip(map(str, spec.sizes), self._shape_of(spec, shape), strict=True))
        return _as_real_array(spec.name, maker(**sizes) if callable(maker) else maker)

    def inputs(self, shape: Shape) -> list[HostArray | Shape]:
        return [self._input(each, shape) for each in self.parameters]

    def resident(self, shape: Shape) -> list[int]:
        return [position for position, x in enumerate(self.parameters) if x.name in self.resident_names]

    def exact(self, shape: Shape, inputs: Sequence[HostArray]) -> list[HostArray]:
        outputs = leaves(self(np, *inputs))
        for each in outputs:
            if not isinstance(each, np.ndarray | np.generic | int | float | complex):
                kind = f"{type(each).__module__}.{type(each).__name__}".removeprefix("builtins.")
                advice = "return arrays made with xp, or tuples or dicts of them"
                raise UserCodeError(f"it returns a {kind}: {advice}")
        return list(map(np.asarray, outputs))

    def flops(self, shape: Shape, inputs: Sequence[HostArray]) -> int | None:
        return counting.function_flops(self.formula.contents, inputs)

    def may_be_unsupported(self, target: Target, impl: str) -> bool:
        """Return True for the plain function only: code that was written for a library must run on it."""
        return self.implementation(target, impl) is self.formula

    def load(self, target: Target, impl: str, case: Case) -> None:
        _ = self.implementation(target, impl).contents  # reading it unpickles the function

    def operation(self, backend: Any, impl: str, case: Case) -> Operation:
        return backend.as_operation(self.implementation(backend.target, impl).contents)


def workload(
    inputs: Mapping[str, Any],
    shapes: Any = None,
    resident: str | Iterable[str] = (),
    error_limit: float | Mapping[Any, float] | None = None,
    name: str | None = None,
) -> Callable[[Callable[..., Any]], Function]:
    """Make a workload of a function of `xp`, the target's array library, and of the `inputs`.

    An input is its sizes, such as "n d", for a standard normal array; or an array; or a function of
    named sizes that makes one. `shapes` give the sizes in order of first mention. `resident` inputs are
    weights, which no request uploads. `error_limit` is one number, or a dict by dtype.
    """
    if not (isinstance(inputs, Mapping) and inputs):
        raise BadInput("inputs must be a dict, as in @be.workload(inputs={'x': 'n d'}, shapes=['16x256'])")
    parsed = {str(key): _parse_input(key, given) for key, given in inputs.items()}
    sizes = tuple(dict.fromkeys(x for each in parsed.values() for x in each.sizes if isinstance(x, str)))
    all_shapes, limits = _parse_shapes(shapes, sizes, [*parsed.values()]), parse_error_limits(error_limit)
    for each in (weights := parse_resident(resident)):
        if each not in parsed:
            raise unknown("resident input", each, parsed)

    def decorate(formula: Callable[..., Any]) -> Function:
        workload_name = parse_name(getattr(formula, "__name__", formula) if name is None else name)
        code = getattr(inspect.unwrap(formula), "__code__", None)
        return Function(
            name=workload_name,
            axes="x".join(size.upper() for size in sizes or ("size",) * len(all_shapes[0])),
            sizes=sizes,
            shapes=all_shapes,
            allowed_shapes=() if sizes else all_shapes,
            error_limits=limits,
            file=code.co_filename if code else "",
            implementations={PLAIN: Pickled(formula)},
            parameters=_ordered_inputs(formula, workload_name, parsed),
            resident_names=tuple(weights),
        ).declared()

    return decorate
