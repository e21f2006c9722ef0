"""Error limits and sampled references that several families share."""

import math

import numpy as np

from breakeven.core.arrays import HostArray
from breakeven.core.cases import Shape
from breakeven.core.dtypes import FLOAT64, DType
from breakeven.workloads import Part

# An output with more elements is compared with its reference in seeded pieces.
MAX_CHECKED = 2**22
SAMPLED = 2**18
PIECES = 32
SEED = 1_618_033
# A TPU's float32 tanh is good to about 2**-16. Twice that is still far below any 16-bit arithmetic.
TRANSCENDENTAL_ROUNDINGS = 512


def generator() -> np.random.Generator:
    """For inputs that are not standard normal."""
    return np.random.default_rng(SEED)


def norm(array: HostArray) -> float:
    return float(np.linalg.norm(array))


def error_limit(
    dtype: DType, roundings: int = 4, terms: int = 0, transcendental: bool = False, most_terms: int = 2**20
) -> float:
    """A few roundings in the dtype, plus the random walk of a sum of `terms` in its accumulator.

    In float32 the walk stops at `most_terms`, or it would grow to excuse 16-bit inputs. No library
    adds that many in one chain.
    """
    if dtype != FLOAT64:
        terms = min(terms, most_terms)
    in_accumulator = 2 * math.sqrt(terms) + TRANSCENDENTAL_ROUNDINGS * transcendental
    return roundings * dtype.roundoff + in_accumulator * dtype.accumulator.roundoff


def sample_indices(length: int, count: int) -> HostArray:
    """A seeded run from each of PIECES equal stretches, and both ends, where kernels have special cases."""
    run = max(1, count // PIECES)
    if length <= 2 * PIECES * run:
        return np.arange(length)
    starts = np.arange(PIECES) * (length // PIECES)
    starts += np.random.default_rng(length).integers(length // PIECES - run, size=PIECES)
    starts[[0, -1]] = 0, length - run
    return (starts[:, None] + np.arange(run)).ravel()


def leading_parts(shape: Shape, inputs: int) -> list[Part] | None:
    """For a result whose every element or row depends on the same one of each input."""
    if math.prod(shape) <= MAX_CHECKED:
        return None
    index = sample_indices(shape[0], SAMPLED // math.prod(shape[1:]))
    return [Part(index, (index,) * inputs)]
