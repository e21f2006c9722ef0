"""Measure the error of the user's outputs. There may be any number of them, and of any dtype."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.core.dtypes import DType
from breakeven.core.errors import one_line
from breakeven.core.trees import filled, leaves
from breakeven.user import ties
from breakeven.user.arguments import is_integral, widened
from breakeven.user.footprint import differs
from breakeven.user.reference import UserCaseData, as_real
from breakeven.workloads import accuracy
from breakeven.workloads.accuracy import AccuracyChecker, Verdict, WrongOutput

# Noisy values have nearly the reference's distribution. In another order, they must fit this much better.
OTHER_FORM_GAIN = 100
UNVARIED = "it has no array that can be varied, so this is the time of a call that repeats the one before"
TIES = "its error leaves out the values that rounding decides, as at a near tie"
# The typical value is the median of about this many, but no less than this share of their root mean square.
SAMPLED_VALUES, MIN_TYPICAL_SHARE = 4096, 0.001


class Nudged(NamedTuple):
    """Holds the outputs for inputs that were moved one way, and for those that were moved the other."""

    above: Sequence[Any]
    below: Sequence[Any]
    is_small: bool  # the inputs moved by no more than the error limit


def _error(output: HostArray, exact: HostArray) -> float:
    """Return the relative error of one output, or infinity if a NaN or an infinity does not match.

    Integers may be indices, where a large difference is no worse than a small one. Their error is therefore
    at most the share of the elements that differ.
    """
    if exact.dtype == np.float64 and exact.size:  # most outputs need none of the care below, which is slow
        squares = float(np.einsum("i,i", exact.reshape(-1), exact.reshape(-1)))
        if 1e-100 < squares < math.inf and (distance := accuracy.squared_distance(output, exact)) < math.inf:
            return math.sqrt(distance / squares)
    actual, expected = output.astype(np.float64).reshape(-1), exact.astype(np.float64).reshape(-1)
    differing, finite = differs(actual, expected), np.isfinite(expected)
    if not (np.isfinite(actual) == finite).all() or differing[~finite].any():
        return math.inf
    if not differing.any():
        return 0.0
    scale = np.abs(expected[finite]).max() or math.nan  # unscaled, large values would overflow when squared
    gaps, values = (actual[finite] - expected[finite]) / scale, expected[finite] / scale
    relative = math.sqrt(np.einsum("i,i", gaps, gaps) / np.einsum("i,i", values, values))
    relative = math.inf if math.isnan(relative) else relative
    return min(relative, float(differing.mean())) if is_integral(exact) else relative


def _other_form(output: HostArray, exact: HostArray, limit: float) -> str | None:
    """Say how a wrong output is a right answer in another form, if it is."""
    if _error(as_real(np.sort(output, None)), as_real(np.sort(exact, None))) <= limit:
        return "in another order"
    if exact.dtype.kind in "fc" and _error(np.abs(output), np.abs(exact)) <= limit:
        return "with other signs"
    return None


def _typical(exact: HostArray, dtype: DType) -> float:
    """Return the size below which a value is held to an absolute error, as it may have cancelled."""
    if not (sizes := np.abs(exact[np.isfinite(exact)])).any():
        return 0.0
    middle, largest = np.median(sizes[:: 1 + sizes.size // SAMPLED_VALUES]), sizes.max()
    spread = largest * math.sqrt(np.mean((sizes / largest) ** 2))
    return float(max(middle, MIN_TYPICAL_SHARE * spread, ml_dtypes.finfo(dtype.numpy).tiny))


class UserChecker(AccuracyChecker):
    """Reports the error of the worst output, so that a large output cannot hide a wrong small one.

    `measure` is the user's own `error=`, and `hint` is added to the note of an output that is too far off.
    """

    def __init__(
        self,
        data: UserCaseData,
        limit: float,
        measure: Callable[[Any, Any], Any] | None = None,
        hint: str = "",
    ) -> None:
        self.data, self.limit, self.measure, self.hint = data, limit, measure, hint
        self.allows_some_integers = False  # the user's limit is the share of them that may differ
        self.expected = [each.load() for each in data.reference]

    def __call__(self, output: Any) -> Verdict:
        verdict = super().__call__(output)
        if verdict.is_numerical and self.data.ties and verdict.error < math.inf and not self.measure:
            verdict = self._without_ties(output, verdict)
        if not (verdict.fault and self.limit < verdict.error < math.inf) or self.measure:
            return verdict
        outputs = [widened(np.asarray(each)) for each in output]
        with np.errstate(all="ignore"):
            forms = {
                _other_form(array, exact, min(self.limit, verdict.error / OTHER_FORM_GAIN))
                for array, exact in zip(outputs, self.expected, strict=True)
                if _error(as_real(array), as_real(exact)) > self.limit
            }
        advice = "if that is right too, give error= a function that allows it"
        hint = (
            self.hint
            if None in forms
            else f"it has the reference's values {' or '.join(sorted(map(str, forms)))}: {advice}"
        )
        return replace(verdict, notes=(hint,) if hint else ())

    def _without_ties(self, output: Sequence[Any], verdict: Verdict) -> Verdict:
        """Judge the output as if the values that rounding could have given were the reference's."""
        outputs = list(output)
        for at, stored in self.data.ties.items():
            if (
                at < min(len(outputs), len(self.expected))
                and np.shape(outputs[at]) == self.expected[at].shape
            ):
                outputs[at] = ties.settled(outputs[at], self.expected[at], stored.load(), self.limit)
        lenient = super().__call__(outputs)
        return verdict if lenient.fault else replace(lenient, notes=(*lenient.notes, TIES))

    def error(self, output: Any) -> float:
        outputs = list(map(np.asarray, output))
        if any(each.dtype.kind == "O" for each in outputs):
            raise WrongOutput("it returns an array of objects, not of numbers")
        return self.distance(outputs)

    def _by_measure(self, measure: Callable[[Any, Any], Any], outputs: Sequence[HostArray]) -> float:
        output_form, truth_form = self.data.forms
        if len(outputs) != (count := len(leaves(output_form))):
            raise WrongOutput(f"it has {len(outputs)} outputs, not {count}")
        try:
            error = measure(
                filled(output_form, map(widened, outputs)), filled(truth_form, map(np.copy, self.expected))
            )
            if np.asarray(error).dtype.kind == "b" or float(error) < 0:
                raise ValueError(f"it gave {error}, and must give a number that is 0 for a perfect answer")
        except Exception as fault:
            raise WrongOutput(f"error= failed on its output: {one_line(fault)}") from None
        return float(error)

    def distance(self, outputs: Sequence[HostArray]) -> float:
        """Return the error of the worst of these arrays. Raise WrongOutput if their shapes are wrong."""
        if self.measure:
            return self._by_measure(self.measure, outputs)
        actual, expected = list(map(as_real, outputs)), list(map(as_real, self.expected))
        if (shapes := [x.shape for x in actual]) != (expected_shapes := [x.shape for x in expected]):
            raise WrongOutput(f"its outputs have the shapes {shapes}, not {expected_shapes}")
        pairs = list(zip(actual, expected, strict=True))
        with np.errstate(all="ignore"):
            for position, scale in self.data.cancelled.items():
                pairs[position] = actual[position].astype(np.float64) + scale, expected[position] + scale
            return max(_error(array, exact) for array, exact in pairs)

    def _far_off(self, position: int, array: HostArray) -> dict[int, float]:
        """Return the relative error of each value of one output that is far from the reference."""
        exact = as_real(self.expected[position])
        if not is_integral(exact):
            typical = max(_typical(exact, self.data.case.dtype), self.data.cancelled.get(position, 0))
            return accuracy.wrong_values(array, exact, self.limit, typical)
        return {} if self.allows_some_integers else self._wrong_integers(array, exact)

    def _wrong_integers(self, array: HostArray, exact: HostArray) -> dict[int, float]:
        wrong = accuracy.wrong_values(array, exact.astype(float), 0, 1)
        if not self.data.rounds_floats:
            return wrong
        return {at: x for at, x in wrong.items() if abs(float(array.flat[at]) - float(exact.flat[at])) > 1}

    def wrong_values(
        self, output: Sequence[Any], again: Callable[[], Sequence[Any]], nudged: Iterable[Nudged]
    ) -> str | None:
        """Say where single values are wrong in an output whose error is within the limit, if any are.

        Rounding may rightly decide a value, as at a near tie or a threshold. Such a value comes out the same
        `again`, and jumps when the inputs are `nudged`.
        """
        if self.measure:
            return None
        arrays = [as_real(np.asarray(each)) for each in output]

        def jumping(others: Nudged) -> dict[int, set[int]]:
            return {at: self._jumping(at, arrays[at], others, [*wrong[at]]) for at in wrong}

        with np.errstate(all="ignore"):
            wrong = {at: found for at, x in enumerate(arrays) if (found := self._far_off(at, x))}
            # A value that is wrong only now and then comes from a race between threads.
            is_steady = wrong and not any(jumping(Nudged(again(), output, True)).values())
            for jumps in map(jumping, nudged if is_steady else ()):
                left = {at: {x: y for x, y in wrong[at].items() if x not in jumps[at]} for at in wrong}
                if not (wrong := {at: found for at, found in left.items() if found}):
                    break
        for at, found in wrong.items():
            name = f"its output {at + 1}" if arrays[1:] else "its output"
            return accuracy.wrong_values_fault(found, arrays[at].shape, name)
        return None

    def _jumping(self, position: int, array: HostArray, nudged: Nudged, places: list[int]) -> set[int]:
        """Return those of the places at which the output moves by a fair part of its error."""
        exact, *sides = (as_real(np.asarray(each[position])) for each in (self.expected, *nudged[:2]))
        if any(each.shape != array.shape for each in sides):
            return set(places)
        ours, right, above, below = (x.flat[places].astype(np.float64) for x in (array, exact, *sides))
        moved = np.maximum(np.abs(above - ours), np.abs(below - ours))
        if is_integral(exact):
            # A large nudge moves any count, so it must bring out the right value.
            jumps = moved > 0 if nudged.is_small else (above == right) | (below == right)
            return set(np.compress(jumps, places).tolist())
        if not nudged.is_small:  # that moves any value
            moved = ties.jumps(ours, above, below)
        return set(np.compress(moved > np.abs(ours - right) / 2, places).tolist())

    def inspect(self, output: Any, error: float) -> Sequence[str]:
        """Reject a float output in another dtype that is no wider than the case's, and note a wider one."""
        # A Python number is float64 whatever computed it, so only arrays show their dtype.
        dtype, arrays = self.data.case.dtype, [as_real(np.asarray(x)) for x in output if hasattr(x, "dtype")]
        others = {each.dtype for each in arrays if not is_integral(each)} - {dtype.numpy}
        if coarse := [each for each in others if each.itemsize <= dtype.itemsize]:
            raise WrongOutput(f"it returns {coarse[0]}, not {dtype.storage}")
        widening = "a wider scalar, array or cast within it may have slowed it"
        is_unvaried = self.data.is_repeatable and not any(each.varies for each in self.data.variations)
        notes = [*self.data.notes, *([UNVARIED] if is_unvaried else [])]
        return [*notes, *(f"it returns {each}, not {dtype.storage}: {widening}" for each in others)]
