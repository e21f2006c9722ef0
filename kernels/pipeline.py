"""The pipeline trains a model on a stream of batches.

Each batch is preprocessed on the CPU, uploaded and trained on, and then its residual is downloaded. The model
is an autoencoder of two WIDTH×WIDTH layers. Each step starts from the previous step's weights.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from breakeven.backends.base import Backend
from breakeven.backends.cuda import CudaBackend
from breakeven.core.arrays import Array, HostArray, Operation
from breakeven.core.cases import Case
from breakeven.core.dtypes import FLOAT32
from breakeven.workloads import Arranged, ArrayWorkload, Memory, SingleThreaded

from . import checks
from .rows import layernorm_into

LIBRARIES = ("numpy", "torch", "cupy", "jax")
GEMMS_PER_STEP = 5

# A feeder works like `map`: it applies a function to each raw batch and its buffer.
Feeder: TypeAlias = Callable[..., Iterator[HostArray]]


def _preprocess(raw: HostArray, out: HostArray) -> HostArray:
    return np.tanh(layernorm_into(np, raw, out), out=out)


def _step(xp: Any, x: Array, first: Array, second: Array) -> tuple[Array, Array, Array]:
    """Run the forward pass, the backward pass and the update. Return the residual and the new weights."""
    rows, width = x.shape
    scale, rate = width**-0.5, 0.5 * width**0.5 / (rows + width)
    hidden = xp.tanh(x @ first * scale)
    residual = hidden @ second * scale - x
    back = residual @ second.T * scale * (1 - hidden * hidden)
    return residual, first - x.T @ back * rate, second - hidden.T @ residual * rate


def _train(step: Operation, batches: Iterable[Array], *weights: Array) -> Iterator[Array]:
    """Take one step for each batch, and yield its residual."""
    for batch in batches:
        residual, *weights = step(batch, *weights)
        yield residual


def _reference(raw: HostArray, *weights: HostArray) -> HostArray:
    return np.stack(list(_train(partial(_step, np), _preprocess(raw, np.empty_like(raw)), *weights)))


WHOLE = ArrayWorkload(
    name="pipeline.whole",
    axes="BATCHESxROWSxWIDTH",
    inputs=lambda shape: [shape, shape[2:] * 2, shape[2:] * 2],
    output=lambda shape: shape,
    flops=lambda shape: 2 * GEMMS_PER_STEP * math.prod(shape) * shape[2],
    sweep=lambda limits, dtype: [(8, 2048, 1024) if limits.accelerator_bytes else (8, 1024, 256)],
    reference=_reference,
    error_limit=lambda shape, dtype: checks.error_limit(dtype, 8, shape[0] * sum(shape[1:]), True),
    expected_norm=lambda raw, *weights: checks.norm(raw) / 2,
    dtypes=(FLOAT32,),
    scopes=("resident",),
    source=Memory.HOST,
    destination=Memory.HOST,
    in_suite=False,
)
PREPROCESS = replace(
    WHOLE,
    name="pipeline.preprocess",
    inputs=lambda shape: [shape],
    flops=lambda shape: 6 * math.prod(shape),
    reference=lambda raw: _preprocess(raw, np.empty_like(raw)),
    implementations={},
)
STEP = replace(
    WHOLE,
    name="pipeline.step",
    output=lambda shape: shape[1:],
    reference=lambda *inputs: list(_train(partial(_step, np), *inputs))[-1],
    expected_norm=lambda batches, *weights: checks.norm(batches[-1]),
    source=Memory.DEVICE,
    destination=Memory.DEVICE,
    implementations={},
)
WORKLOADS = (WHOLE, PREPROCESS, STEP)


@PREPROCESS.implement(*LIBRARIES)
def _preprocess_all(backend: Backend, case: Case) -> SingleThreaded:
    def preprocess(raw: HostArray, out: HostArray) -> HostArray:
        for batch, buffer in zip(raw, out, strict=True):
            _preprocess(batch, buffer)
        return out

    return SingleThreaded(preprocess)


@STEP.implement(*LIBRARIES)
def _steps(backend: Backend, case: Case) -> Arranged:
    step = backend.program(partial(_step, backend.xp))

    def steps(first: Array, second: Array, *batches_and_out: Array) -> Array:
        for residual in _train(step, batches_and_out[:-1], first, second):
            last = residual
        return last

    return Arranged(steps, lambda batches, *weights: (*weights, *(batches[x] for x in range(case.shape[0]))))


def _prefetcher() -> Feeder:
    """Return a feeder that works ahead on its own thread. numpy releases the GIL while it computes."""
    return ThreadPoolExecutor(1).map


def _pageable(backend: Backend, case: Case, feed: Feeder) -> Operation:
    """Return the pipeline that uploads from and downloads to ordinary, pageable host memory."""
    step, buffers = backend.program(partial(_step, backend.xp)), np.ones(case.shape, np.float32)

    def pipeline(raw: HostArray, first: HostArray, second: HostArray, out: HostArray) -> HostArray:
        batches = map(backend.upload, feed(_preprocess, raw, buffers))
        for number, residual in enumerate(_train(step, batches, *map(backend.upload, (first, second)))):
            out[number] = backend.download(residual)
        return out

    return pipeline


WHOLE.implement(*LIBRARIES)(partial(_pageable, feed=map))
WHOLE.implement(*LIBRARIES, impl="prefetch")(lambda backend, case: _pageable(backend, case, _prefetcher()))


@WHOLE.implement("torch:cuda", "cupy", impl="pinned")
def _pinned(backend: CudaBackend, case: Case) -> Operation:
    step, on_device = partial(_step, backend.xp), backend.empty(case.shape[1:])
    buffers, returned = (backend.pin(np.ones(x, np.float32)) for x in (case.shape, case.shape[1:]))

    def pipeline(raw: HostArray, first: HostArray, second: HostArray, out: HostArray) -> HostArray:
        batches = (backend.copy_in(batch, on_device) for batch in map(_preprocess, raw, buffers))
        for number, residual in enumerate(_train(step, batches, *map(backend.upload, (first, second)))):
            out[number] = backend.wait(backend.copy_out(residual, returned))
        return out

    return pipeline


@WHOLE.implement("torch:cuda", "cupy", impl="overlap")
def _overlapped(backend: CudaBackend, case: Case) -> Operation:
    """Return a pinned, prefetching pipeline with a stream per direction. A call uses no buffer twice."""
    step, feed = partial(_step, backend.xp), _prefetcher()
    uploads, downloads = backend.new_stream(), backend.new_stream()
    buffers, returned = (backend.pin(np.ones(case.shape, np.float32)) for _ in range(2))
    on_device = [backend.wait(backend.empty(case.shape[1:])) for _ in buffers]

    def uploaded(batch: HostArray, array: Array) -> Array:
        with backend.on_stream(uploads):
            backend.copy_in(batch, array)
            done = backend.record()
        backend.stream.wait_event(done)
        return array

    def pipeline(raw: HostArray, first: HostArray, second: HostArray, out: HostArray) -> HostArray:
        batches = map(uploaded, feed(_preprocess, raw, buffers), on_device)
        in_flight = []  # keeps the pool from reusing a residual's memory while it is being downloaded
        for number, residual in enumerate(_train(step, batches, *map(backend.upload, (first, second)))):
            in_flight.append(residual)
            downloads.synchronize()  # wait for the previous batch's download while this step runs
            with backend.on_stream(downloads, after=backend.record()):
                backend.copy_out(residual, returned[number])
            if number:
                out[number - 1] = returned[number - 1]
        downloads.synchronize()
        out[-1] = returned[-1]
        return out

    return pipeline
