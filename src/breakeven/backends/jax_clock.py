"""The device's own time under jax, which has no events: the slope of a loop that runs on the device."""

import time
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from breakeven.errors import Unsupported
from breakeven.workloads import Array, Operation

# The shorter loop. The compiler would turn a single step into straight code, with other fixed costs.
BASE_STEPS = 2
# The longer loop adds this much work, as judged by the host's time for one launch.
WINDOW_S = 20e-3
MOST_STEPS = 1024
ATTEMPTS = 10


def looped(operation: Operation, steps: int) -> Callable[..., Array]:
    """A program that runs the operation `steps` times. Call it with (False, inputs, out).

    Each step overwrites one element of every input with one of the last result, if its first argument
    is true. The compiler cannot know that it never is, so it can neither hoist a step nor drop one.
    """

    def program(never: Array, inputs: Sequence[Array], out: Array) -> Array:
        def step(_: Array, carried: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
            arrays, last = carried
            feedback = last[(0,) * last.ndim]
            corners = [(0,) * array.ndim for array in arrays]
            arrays = [
                array.at[corner].set(jnp.where(never, feedback, array[corner]))
                for array, corner in zip(arrays, corners, strict=True)
            ]
            # Without the barrier, the update is fused into the operation and slows it.
            arrays = lax.optimization_barrier(arrays)
            return arrays, operation(*arrays, None)

        return lax.fori_loop(0, steps, step, (list(inputs), out))[1]

    return jax.jit(program)


class LoopClock:
    def __init__(
        self, operation: Operation, inputs: Sequence[Array], out: Array, repeat: int, seconds: float
    ) -> None:
        # A power of two, so that later passes find the program in the compile cache.
        self.steps = min(MOST_STEPS, 1 << max(2, int(WINDOW_S * repeat / seconds).bit_length()))
        self.repeat = repeat
        self.arguments = (jnp.asarray(False), list(inputs), out)
        self.short, self.long = looped(operation, BASE_STEPS), looped(operation, BASE_STEPS + self.steps)
        for program in (self.short, self.long):
            self._time(program)

    def _time(self, program: Callable[..., Array]) -> tuple[float, Array]:
        start = time.perf_counter()
        result = program(*self.arguments).block_until_ready()
        return time.perf_counter() - start, result

    def __call__(self) -> tuple[float, Array]:
        for _ in range(ATTEMPTS):
            short = self._time(self.short)[0]
            long, result = self._time(self.long)
            if long > short:
                return (long - short) / self.steps * self.repeat, result
        raise Unsupported("the device's time is lost in the noise of the host's clock")
