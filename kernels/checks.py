"""These helpers give the error limits and the sampled references that several workloads share."""

import math

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.core.cases import Shape
from breakeven.core.dtypes import FLOAT64, DType
from breakeven.core.errors import Unsupported
from breakeven.workloads import Part

# An output with more elements is compared with its reference in seeded pieces.
MAX_CHECKED = 2**22
SAMPLED = 2**18  # elements in all the pieces together
PIECES = 32
SEED = 1_618_033
# A TPU's float32 tanh is accurate to about 2**-16. Twice that is still far below any 16-bit rounding error.
TRANSCENDENTAL_ROUNDINGS = 512


def generator() -> np.random.Generator:
    """Return a seeded generator for the inputs that are not standard normal."""
    return np.random.default_rng(SEED)


def indices(count: int, step: int = 1) -> HostArray:
    """Return every `step`-th index below `count` as int32. Raise Unsupported if they would wrap around."""
    if count > 2**31:
        raise Unsupported(f"int32 indices cannot reach {count} elements")
    return np.arange(0, count, step, dtype=np.int32)


def norm(array: HostArray) -> float:
    return float(np.linalg.norm(array))


def error_limit(
    dtype: DType, roundings: int = 4, terms: int = 0, transcendental: bool = False, max_terms: int = 2**20
) -> float:
    """Return a limit of a few roundings in the dtype, plus the error of a sum of `terms` in its accumulator.

    A sum's error grows like a random walk. With a float32 accumulator only `max_terms` terms count, or the
    limit would grow until it accepted 16-bit inputs. No library adds that many terms in one chain.
    """
    if dtype != FLOAT64:
        terms = min(terms, max_terms)
    in_accumulator = 2 * math.sqrt(terms) + (TRANSCENDENTAL_ROUNDINGS if transcendental else 0)
    return roundings * dtype.roundoff + in_accumulator * dtype.accumulator.roundoff


def sample_indices(length: int, count: int) -> HostArray:
    """Return about `count` indices: one seeded run from each of PIECES equal stretches of the length.

    Both ends are always included, because kernels have special cases there. A short axis is taken whole.
    """
    run = max(1, count // PIECES)
    if length <= 2 * PIECES * run:
        return np.arange(length)
    starts = np.arange(PIECES) * (length // PIECES)
    starts += np.random.default_rng(length).integers(length // PIECES - run, size=PIECES)
    starts[[0, -1]] = 0, length - run
    return (starts[:, None] + np.arange(run)).ravel()


def leading_parts(shape: Shape, inputs: int) -> list[Part] | None:
    """Return the sample of the first axis to check, or None if the output is small enough to check whole.

    Each element or row of the output must depend only on the same element or row of each input.
    """
    if math.prod(shape) <= MAX_CHECKED:
        return None
    index = sample_indices(shape[0], SAMPLED // math.prod(shape[1:]))
    return [Part(index, (index,) * inputs)]
