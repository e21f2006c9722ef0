"""The device's own time under jax, which has no events: the slope of a loop that runs on the device."""

import functools
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from breakeven.backends.base import DeviceClock
from breakeven.core.arrays import Array, Operation
from breakeven.core.errors import Unsupported

# The shorter loop. The compiler would turn a single step into straight code, with other fixed costs.
BASE_STEPS = 2
# The longer loop adds this much work, as judged by the host's time for one launch.
WINDOW_S = 20e-3
MAX_STEPS = 1024
ATTEMPTS = 10
# Shares of a step that the loop itself may take: without remark, and at all.
NEGLIGIBLE, TOLERABLE = 0.1, 0.5


def looped(operation: Operation, steps: int) -> Any:
    """A program that runs the operation `steps` times. Call it with (False, inputs, out).

    Each step overwrites one element of every input with one of the last result, if its first argument
    is true. The compiler cannot know that it never is, so it can neither hoist a step nor drop one.
    """

    def program(never: Array, inputs: Sequence[Array], out: Array) -> Array:
        def step(number: Array, carried: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
            arrays, last = carried
            feedback, *_ = (each[(0,) * each.ndim].real for each in jax.tree.leaves(last) if each.size)
            corners = [(0,) * array.ndim for array in arrays]
            arrays = [
                array.at[corner].set(jnp.where(never, feedback.astype(array.dtype), array[corner]))
                for array, corner in zip(arrays, corners, strict=True)
            ]
            # Without the barrier, the update is fused into the operation and slows it.
            arrays = lax.optimization_barrier(arrays)
            return arrays, operation(*arrays, None)

        return lax.fori_loop(0, steps, step, (list(inputs), out))[1]

    return jax.jit(program)


class Slope:
    """Samples the time of one step, from two loops of different lengths."""

    def __init__(self, operation: Operation, inputs: Sequence[Array], out: Array, steps: int) -> None:
        self.steps, self.arguments = steps, (jnp.asarray(False), list(inputs), out)
        self.short, self.long = (
            looped(operation, length).lower(*self.arguments).compile()
            for length in (BASE_STEPS, BASE_STEPS + steps)
        )

    def _time(self, program: Callable[..., Array]) -> tuple[float, Array]:
        start = time.perf_counter()
        result = jax.block_until_ready(program(*self.arguments))
        return time.perf_counter() - start, result

    def __call__(self) -> tuple[float, Array]:
        for _ in range(ATTEMPTS):
            short = self._time(self.short)[0]
            long, result = self._time(self.long)
            if long > short:
                return (long - short) / self.steps, result
        raise Unsupported("the device's time is lost in the noise of the host's clock")


@functools.cache
def loop_cost(device: Any, inputs: int) -> float:
    """A step with next to no work. On a GPU this is several launches, since the host drives the loop."""
    arrays = [jax.device_put(np.ones(2, np.float32), device) for _ in range(inputs + 1)]
    slope = Slope(lambda *operands: jnp.sin(sum(operands[:-1])), arrays[1:], arrays[0], MAX_STEPS)
    return median(slope()[0] for _ in range(5))


class LoopClock(DeviceClock):
    def __init__(
        self, operation: Operation, inputs: Sequence[Array], out: Array, repeat: int, seconds: float
    ) -> None:
        # A power of two, so that later passes find the program in the compile cache.
        steps = min(MAX_STEPS, 1 << int(WINDOW_S * repeat / seconds).bit_length())
        self.slope, self.repeat = Slope(operation, inputs, out, steps), repeat
        self.loop_s = loop_cost(*inputs[0].devices(), len(inputs))

    def __call__(self) -> tuple[float, Array]:
        seconds, result = self.slope()
        return seconds * self.repeat, result

    def caveats(self, seconds: float) -> list[str]:
        share = self.loop_s * self.repeat / seconds
        if share > TOLERABLE:
            raise Unsupported("too short for jax's device clock, which would time its own loop")
        return ["over a tenth of the time may be the timing loop's own"] if share > NEGLIGIBLE else []
