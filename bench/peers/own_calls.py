"""Our reading of the user's own function, in place or not, against timeit's."""

import timeit
from statistics import median
from time import perf_counter

import numpy as np
from rounds import ratio

import breakeven as be
from breakeven.core.arrays import host_copy
from breakeven.measure.worker.layout import padding, settle_allocator

ROUNDS, SCOPES, WAIT_S = 21, ("resident", "request"), 100e-6


def double(a, out):
    np.multiply(a, 2, out=out)


def negate(x):
    return np.negative(x, out=x)


def append(cache, row):
    cache[7] = row
    return cache[:16].sum(axis=0)


def add(a, b):
    return a + b


def wait(x):
    end = perf_counter() + WAIT_S
    y = 2 * x
    while perf_counter() < end:
        pass
    return y


def _timeit(function, shapes):
    """Its inputs are aligned and its heap is shifted as ours are, as an add's time depends on both."""
    generator, _shift = np.random.default_rng(), padding()
    arrays = [host_copy(generator.standard_normal(shape, np.float32)) for shape in shapes]
    names = {f"x{at}": array for at, array in enumerate(arrays)}
    timer = timeit.Timer(f"function({', '.join(names)})", globals=names | {"function": function})
    number = max(1, round(200e-6 / min(timer.repeat(20, 1))))
    return median(timer.repeat(100, number)) / number


def _against_timeit(function, *shapes, resident=(), true_s=None):
    names = function.__code__.co_varnames[: len(shapes)]
    inputs = {name: " ".join(map(str, shape)) for name, shape in zip(names, shapes, strict=True)}
    workload, ours, theirs = be.workload(inputs, resident=resident, library="numpy")(function), [], []
    settle_allocator()
    for _ in range(ROUNDS):
        before = _timeit(function, shapes)
        rows = be.run(workload, on="numpy", scope=SCOPES, passes=1)
        if set(rows.status) != {"ok"}:
            raise SystemExit(f"{function.__name__} did not run: {rows.note.tolist()}")
        ours.append(rows.set_index("scope").median_s)
        theirs.append(true_s or (before * _timeit(function, shapes)) ** 0.5)
    print(f"  {function.__name__}, over {median(theirs) * 1e6:.3g} µs by {'design' if true_s else 'timeit'}:")
    for scope in SCOPES:
        print(f"    {scope}: {ratio([each[scope] for each in ours], theirs)}", flush=True)


def in_place():
    print("calls that work in place:")
    _against_timeit(double, (24_576,), (24_576,))
    _against_timeit(negate, (36_864,))
    _against_timeit(append, (8192, 256), (256,), resident="cache")
    _against_timeit(double, (1_310_720,), (1_310_720,))
    _against_timeit(negate, (2_621_440,))


def not_in_place():
    print("short calls that make their output:")
    _against_timeit(wait, (8,), true_s=WAIT_S)
    _against_timeit(add, (6144,), (6144,))
