"""Measure the device's own time under jax where its profiler is unavailable.

The operation runs in a short loop and in a long loop on the device. The difference between their times,
divided by the extra steps, is the time of one operation.
"""

import functools
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from breakeven.core import clock
from breakeven.core.arrays import Array, Operation
from breakeven.core.errors import Unsupported
from breakeven.devices.runtime import DeviceClock

# The shorter loop has this many steps. One step would be compiled without a loop, with other fixed costs.
BASE_STEPS = 2
# The longer loop adds this much work, as estimated from the host's time for one launch.
WINDOW_S = 20e-3
MAX_STEPS = 1024
MAX_ATTEMPTS = 10
# A reading is refused if the loop's own share of a step is above this.
MAX_LOOP_SHARE = 0.5
LOOP_NOTE = (
    "jax's profiler is unavailable, so a loop was timed, which can read up to twice too long on a GPU, and "
    "too short on a TPU"
)


def looped(operation: Operation, steps: int) -> Any:
    """Return a program that runs the operation `steps` times. Call it with (False, inputs, out).

    If the first argument were true, each step would overwrite one element of every input with an element of
    the previous result. The compiler cannot know that it is always false, so it can neither hoist a step out
    of the loop nor drop one.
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
    """Calling a Slope samples the time of one step, from two loops that differ in length by `steps`."""

    def __init__(self, operation: Operation, inputs: Sequence[Array], out: Array, steps: int) -> None:
        self.steps, self.arguments = steps, (jnp.asarray(False), list(inputs), out)
        self.short, self.long = (
            looped(operation, length).lower(*self.arguments).compile()
            for length in (BASE_STEPS, BASE_STEPS + steps)
        )

    def _time(self, program: Callable[..., Array]) -> tuple[float, Array]:
        start = clock.now()
        result = jax.block_until_ready(program(*self.arguments))
        return clock.now() - start, result

    def __call__(self) -> tuple[float, Array]:
        for _ in range(MAX_ATTEMPTS):
            short = self._time(self.short)[0]
            long, result = self._time(self.long)
            if long > short:
                return (long - short) / self.steps, result
        raise Unsupported("the device's time is lost in the noise of the host's clock")


@functools.cache
def loop_cost(device: Any, inputs: int) -> float:
    """Return the seconds of one loop step that does almost no work.

    On a GPU a step costs several launches, because the host drives the loop.
    """
    arrays = [jax.device_put(np.ones(2, np.float32), device) for _ in range(inputs + 1)]
    slope = Slope(lambda *operands: jnp.sin(sum(operands[:-1])), arrays[1:], arrays[0], MAX_STEPS)
    return median(slope()[0] for _ in range(5))


class LoopClock(DeviceClock):
    """This clock times an operation by the slope of two loops, unless the loop itself costs too much."""

    def __init__(
        self, operation: Operation, inputs: Sequence[Array], out: Array, repeat: int, seconds: float
    ) -> None:
        # This is a power of two, so that later passes find the program in the compile cache.
        steps = min(MAX_STEPS, 1 << int(WINDOW_S * repeat / seconds).bit_length())
        self.slope, self.repeat = Slope(operation, inputs, out, steps), repeat
        self.loop_s = loop_cost(*inputs[0].devices(), len(inputs))

    def __call__(self) -> tuple[float, Array]:
        seconds, result = self.slope()
        return seconds * self.repeat, result

    def caveats(self, seconds: float) -> list[str]:
        share = self.loop_s * self.repeat / seconds
        if share > MAX_LOOP_SHARE:
            raise Unsupported("too short for jax's device clock, which would time its own loop")
        return [LOOP_NOTE]
