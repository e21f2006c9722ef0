"""Implement `@be.workload`, which makes an array function into a workload."""

import contextlib
import inspect
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from breakeven.backends import registry
from breakeven.backends.numpy_backend import NumpyCpu
from breakeven.backends.translator import CodeNeeds
from breakeven.core.arrays import HostArray, Operation
from breakeven.core.cases import Case, Shape
from breakeven.core.errors import BadInput, UserCodeError, describe_with_line, unknown
from breakeven.core.params import NO_PARAMS, Params, Value
from breakeven.core.rebinding import references
from breakeven.core.targets import Target
from breakeven.core.trees import leaves, skeleton
from breakeven.user import code
from breakeven.user.arguments import Inputs, Slot, flattened, host_array, parse_value, with_arguments
from breakeven.user.checker import UserChecker
from breakeven.user.code import Code
from breakeven.user.fingerprint import fingerprint
from breakeven.user.inputs import Input, parse_input, parse_shapes
from breakeven.user.pickled import Pickled
from breakeven.user.reference import UserCaseData, run_reference
from breakeven.user.reruns import Returned, agree
from breakeven.user.workload import UserWorkload, parse_error_limits, parse_name, parse_resident
from breakeven.workloads import settings
from breakeven.workloads.axes import Axis
from breakeven.workloads.runnable import FlopCount
from breakeven.workloads.spec import ANY_LIBRARY
from breakeven.workloads.store import ArrayStore, CaseData

Formula = TypeVar("Formula", bound=Callable[..., Any])
RANDOM_HINT = "each library draws its own random numbers: give reference= and error_limit=, or error="
SETTING_HINT = "the reference is the first setting that runs, in float64"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Function(UserWorkload):
    """Wraps the user's array function as a workload. Calling the workload calls that function."""

    sizes: tuple[str, ...]  # the name of each number in a shape
    parameters: tuple[Input, ...]
    plain: Code  # the function that `@be.workload` decorates
    reference: Pickled | None
    error: Pickled | None
    _reference_settings: dict[Shape, Params] = field(default_factory=dict, init=False)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.plain.function.contents(*arguments, **keywords)

    def on(
        self, target: str, impl: str = "handwritten", *, params: Mapping[str, Any] | None = None
    ) -> Callable[[Formula], Formula]:
        """Add an implementation for a library, or for one kind of its devices, such as "torch:cuda".

        It takes the inputs in the same order, with or without `xp` before them, and is checked against the
        same reference. It competes with the plain function, or replaces it on that target if `impl` is
        "default". `params` are keywords to sweep. It is also swept over those of the workload that it takes.
        """
        if not isinstance(target, str):
            raise BadInput(f'name the target, as in @{self.name}.on("torch")')
        if (pattern := registry.TargetPattern.parse(target)).index is not None:
            kind = pattern.specs[0]
            raise BadInput(f"an implementation is for a kind of device, such as {kind}, not for one")
        name, inputs = f"{self.name} on {pattern}", [each.name for each in self.parameters]

        own = settings.parse_choices(params, inputs)

        def register(function: Formula) -> Formula:
            shared = {key: x for key, x in self.plain.choices.items() if code.takes_keyword(function, key)}
            choices = _taken(function, name, {**shared, **own})
            with_xp, ordinary = (
                code.parameter_names(function, len(inputs), x, choices) for x in (True, False)
            )
            takes_xp = set(with_xp or ()) == set(inputs) or (ordinary or [""])[0] == "xp"
            if (names := with_xp if takes_xp else ordinary) is None:
                raise code.wrong_signature(function, name, [*inputs, *choices], False)
            if set(names) == set(inputs) and names != inputs:
                raise BadInput(f"{name} must take its inputs in the order {', '.join(inputs)}")
            self.implementations[str(pattern), parse_name(impl)] = Code(
                Pickled(function), takes_xp, False, choices
            )
            return function

        return register

    def packed(self) -> Self:
        if self.fingerprint:
            return self
        checks = [each.value for each in (self.reference, self.error) if each]
        functions = [each.function.value for each in (self.plain, *self.implementations.values())]
        plain = self.plain._replace(function=self.plain.function.packed(self.name))
        return replace(
            self,
            fingerprint=fingerprint([*functions, *checks], [each.sizes for each in self.parameters]),
            plain=plain,
            implementations={
                key: plain
                if x is self.plain
                else x._replace(function=x.function.packed(f"{self.name} on {key[0]}"))
                for key, x in self.implementations.items()
            },
            parameters=tuple(
                replace(each, maker=each.maker and each.maker.packed(f"the input {each.name}"))
                for each in self.parameters
            ),
            reference=self.reference and self.reference.packed("reference="),
            error=self.error and self.error.packed("error="),
        )

    def _shape_of(self, spec: Input, shape: Shape) -> Shape:
        """Return the sizes of one input when the workload runs at this shape."""
        return tuple(shape[self.sizes.index(size)] if isinstance(size, str) else size for size in spec.sizes)

    def planned_elements(self, shape: Shape) -> int:
        return sum(math.prod(self._shape_of(each, shape)) for each in self.parameters if not each.maker)

    def _input(self, spec: Input, shape: Shape) -> Any:
        if not spec.maker:
            return self._shape_of(spec, shape)
        maker = spec.maker.contents
        sizes = dict(zip(map(str, spec.sizes), self._shape_of(spec, shape), strict=True))
        return parse_value(spec.name, maker(**sizes)) if callable(maker) else maker

    def inputs(self, shape: Shape) -> Inputs:
        values = [self._input(each, shape) for each in self.parameters]
        return flattened(values, [each.name in self.resident_names for each in self.parameters])

    def choices(self, target: Target, impl: str) -> settings.Choices:
        return version.choices if (version := self.implementation(target, impl)) else {}

    def own_axes(self) -> list[Axis]:
        declared = defaultdict[str, list[Value]](list)
        for version in self.implementations.values():
            for name, values in version.choices.items():
                declared[name] += values
        return list(itertools.starmap(settings.axis, declared.items()))

    def reference_setting(self, shape: Shape, slots: Sequence[Slot], arrays: Sequence[HostArray]) -> Params:
        """Return the first of the plain function's settings that can run at this shape."""
        if self.plain.choices and shape not in self._reference_settings:
            self._reference_settings[shape] = NO_PARAMS  # if none runs, the first one's error is reported
            for each in settings.combinations(self.name, self.plain.choices):
                with contextlib.suppress(Exception):
                    copies = list(map(np.copy, arrays))
                    code.result_in_float64(self.plain.with_setting(each), self.library, slots, copies)
                    self._reference_settings[shape] = each
                    break
        return self._reference_settings.get(shape, NO_PARAMS)

    def _as_reference(self, shape: Shape, slots: Sequence[Slot], arrays: Sequence[HostArray]) -> Code:
        return self.plain.with_setting(self.reference_setting(shape, slots, arrays))

    def may_dispute(self, target: Target, impl: str) -> bool:
        """Return whether this version's settings have as good a claim to be right as the reference has."""
        return bool(self.plain.choices) and not (self.has_reference or self.is_handwritten(target, impl))

    def dispute(self, store: ArrayStore, shape: Shape, setting: Params) -> str:
        """Say that this setting of the plain function has another answer even in float64, if it has."""
        run = run_reference(self, shape, store)
        slots, arrays = run.given.slots, list(map(np.copy, run.inputs))
        result = code.result_in_float64(self.plain.with_setting(setting), self.library, slots, arrays)
        outputs = code.returned(result, self.library).arrays or [arrays[at] for at in run.reruns.changed]
        if not run.is_repeatable or agree(run.outputs, outputs):
            return ""
        first = self.reference_setting(shape, slots, run.inputs)
        return (
            f"even in float64, {setting} and {first} give different answers, and either may be wrong: "
            "give reference=, or take the wrong values out of params="
        ).replace(";", " ")

    def exact(self, shape: Shape, slots: Sequence[Slot], arrays: Sequence[HostArray]) -> Returned:
        plain = self._as_reference(shape, slots, arrays)
        return code.returned(code.result_in_float64(plain, self.library, slots, arrays), self.library)

    @property
    def has_reference(self) -> bool:
        return self.reference is not None

    @property
    def has_own_check(self) -> bool:
        return self.has_reference or self.error is not None

    @property
    def has_versions(self) -> bool:
        return any(each is not self.plain or each.choices for each in self.implementations.values())

    def truth(self, slots: Sequence[Slot], arrays: Sequence[HostArray]) -> Returned | None:
        if not self.reference:
            return None
        try:
            result = with_arguments(self.reference.contents, slots, NumpyCpu.sparse)(*arrays)
        except Exception as error:
            cause = describe_with_line(error, self.file)
            raise UserCodeError(f"reference=, which gets numpy's arrays, failed: {cause}") from None
        outputs = list(map(host_array, leaves(result)))
        if not outputs or any(each.dtype.kind not in "biufc" for each in outputs):
            raise UserCodeError("reference= must return arrays or numbers")
        return Returned(outputs, skeleton(result))

    def checker(self, data: CaseData, inputs: Sequence[HostArray], impl: str = "default") -> UserChecker:
        checker = super().checker(data, inputs, impl)
        checker.measure = self.error.contents if self.error else None
        if (
            self.library == "numpy"
            and not self.has_own_check
            and "random" in references(self.plain.function.contents).names
        ):
            checker.hint = RANDOM_HINT
        elif self.plain.choices and impl == "default" and not self.has_reference:
            checker.hint = SETTING_HINT
        return checker

    def flops(
        self, shape: Shape, slots: Sequence[Slot], arrays: Sequence[HostArray], changed: Sequence[int]
    ) -> FlopCount:
        return code.flops(self._as_reference(shape, slots, arrays), self.library, slots, arrays, changed)

    def remarks(self, target: Target, impl: str) -> list[str]:
        others = code.foreign_libraries(self.implementation(target, impl), target.library)
        return [f"it also uses {each}, which may do part of the work" for each in others]

    def is_handwritten(self, target: Target, impl: str) -> bool:
        return self.implementation(target, impl) is not self.plain

    def compiles(self, target: Target, impl: str) -> bool:
        return target.library in ("jax", "numba") or super().compiles(target, impl)

    def load(self, target: Target, impl: str, case: Case) -> None:
        _ = (self.implementation(target, impl) or self.plain).function.contents  # reading it unpickles it

    def running(self, target: Target, impl: str, data: CaseData) -> AbstractContextManager[object]:
        assert isinstance(data, UserCaseData)
        version = self.implementation(target, impl)
        # Code for numpy may count on 64 bits within a calculation, even if its inputs are small.
        has_int64 = any(each.storage in ("int64", "uint64") for each in data.streams)
        has_integers = any("int" in each.storage for each in data.streams)
        is_wide = version.is_translated and (has_int64 or code.counts_on_64_bits(version, has_integers))
        needs = CodeNeeds(version.is_translated, data.needs_int64 or is_wide)
        return registry.adapter(target).running_user_code(target, data.case.dtype, needs)

    def operation(
        self, backend: Any, impl: str, data: UserCaseData, hosts: Sequence[HostArray], params: Params
    ) -> Operation:
        version = self.implementation(backend.target, impl).with_setting(params)
        return code.operation(version, backend, data.slots, data.changed, hosts)


def _taken(function: Callable[..., Any], name: str, choices: settings.Choices) -> settings.Choices:
    """Return the choices, if the function takes them all and they are not too many."""
    for key in choices:
        if not code.takes_keyword(function, key):
            raise BadInput(f"{name} has the param {key}, so it must take a keyword of that name")
    settings.combinations(name, choices)
    return choices


def _parse_library(given: object) -> str:
    library = str(getattr(given, "__name__", given)).strip().lower().partition(".")[0]
    if library not in code.LIBRARIES:
        raise unknown("library", library, code.LIBRARIES)
    return library


def _parse_function(what: str, given: Any, count: int, parameters: str) -> Pickled | None:
    if given is not None and not (callable(given) and code.may_take(given, count)):
        raise BadInput(f"{what} must be a function of ({parameters})")
    return None if given is None else Pickled(given)


def workload(
    inputs: Mapping[str, Any],
    shapes: Any = None,
    resident: str | Iterable[str] = (),
    error_limit: float | Mapping[Any, float] | None = None,
    name: str | None = None,
    *,
    library: str | None = None,
    reference: Callable[..., Any] | None = None,
    error: Callable[[Any, Any], float] | None = None,
    params: Mapping[str, Any] | None = None,
) -> Callable[[Callable[..., Any]], Function]:
    """Make a workload of a function of the `inputs`.

    With `library`, it is ordinary code for numpy, torch or jax. Code for numpy runs on every library. Without
    `library`, its first parameter is `xp`, which is the target's array library.

    An input is its sizes, such as "n d", for a standard normal array; or an array, a sparse matrix or a
    number; or a function of named sizes that makes one. `shapes` give the sizes in order of first mention.
    `resident` inputs are weights, which no request uploads.

    `reference(*inputs)` gives the right answer, and `error(output, truth)` measures how far off an output is.
    `error_limit` is one number, or a dict by dtype.

    `params`, such as {"block": [16, 64]}, are keywords of the function. The combinations compete. Without
    `reference`, they must all give the same answer.
    """
    if not (isinstance(inputs, Mapping) and inputs):
        raise BadInput("inputs must be a dict, as in @be.workload(inputs={'x': 'n d'}, shapes=['16x256'])")
    parsed = {str(key): parse_input(key, given) for key, given in inputs.items()}
    sizes = tuple(dict.fromkeys(x for each in parsed.values() for x in each.sizes if isinstance(x, str)))
    all_shapes, limits = parse_shapes(shapes, sizes, [*parsed.values()]), parse_error_limits(error_limit)
    for each in (weights := parse_resident(resident)):
        if each not in parsed:
            raise unknown("resident input", each, parsed)
    takes_xp, written_for = library is None, _parse_library("numpy" if library is None else library)
    truth = _parse_function("reference=", reference, len(parsed), ", ".join(parsed))
    measure = _parse_function("error=", error, 2, "output, truth")
    choices = settings.parse_choices(params, parsed)

    def decorate(function: Callable[..., Any]) -> Function:
        workload_name = parse_name(getattr(function, "__name__", function) if name is None else name)
        _taken(function, workload_name, choices)
        if (
            set(names := code.parameter_names(function, len(parsed), takes_xp, choices) or ())
            != parsed.keys()
        ):
            raise code.wrong_signature(function, workload_name, [*parsed, *choices], takes_xp)
        source = getattr(inspect.unwrap(function), "__code__", None)
        plain = Code(Pickled(function), takes_xp, written_for == "numpy", choices)
        return Function(
            name=workload_name,
            axes="x".join(size.upper() for size in sizes or ("size",) * len(all_shapes[0])),
            sizes=sizes,
            shapes=all_shapes,
            allowed_shapes=() if sizes else all_shapes,
            error_limits=limits,
            file=source.co_filename if source else "",
            implementations={(ANY_LIBRARY if plain.is_translated else written_for, "default"): plain},
            plain=plain,
            library=written_for,
            reference=truth,
            error=measure,
            parameters=tuple(parsed[each] for each in names),
            resident_names=tuple(weights),
        ).declared()

    return decorate
