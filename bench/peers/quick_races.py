"""How quickly and how surely `be.race` tells two callables apart, beside `timeit` on the same pairs."""

import functools
import time
import timeit
from statistics import mean, median, stdev

import numpy as np

import breakeven as be

TRIES = 20


def _pair(kind, *counts):
    """Return callables that do so many equal steps. They share their data, whose alignment moves a time."""
    generator = np.random.default_rng()
    a, x = generator.standard_normal((48, 48), np.float32), generator.standard_normal(4096, np.float32)
    step = {"products": lambda: a @ a, "tanh": lambda: np.tanh(x), "python": lambda: sum(range(100))}[kind]

    def call(count):
        for _ in range(count):
            result = step()
        return result

    return [functools.partial(call, count) for count in counts]


def _by_timeit(call):
    """Return the mean and the deviation of 7 runs of at least 0.2 s, which is what %timeit prints."""
    timer = timeit.Timer(call)
    number = timer.autorange()[0]
    runs = [each / number for each in timer.repeat(7, number)]
    return mean(runs), stdev(runs)


def _timeit_winner(first, second):
    """A reader takes the faster for the winner if the means differ by more than both deviations."""
    (ours, our_deviation), (theirs, their_deviation) = map(_by_timeit, (first, second))
    is_clear = abs(ours - theirs) > our_deviation + their_deviation
    return ("first" if ours < theirs else "second") if is_clear else None


def _our_winner(first, second):
    answer = be.race(first=first, second=second)
    return answer.best if answer.outcome == "win" else None


def quick_race():
    be.race(list, dict)
    for title, steps in {"twice the work": 40, "5% more work": 21, "the same work": 20}.items():
        print(f"{title}, in {TRIES} tries:")
        for name, winner in {"be.race": _our_winner, "timeit": _timeit_winner}.items():
            winners, times = [], []
            for number in range(TRIES):
                kind, start = ("products", "tanh", "python")[number % 3], time.perf_counter()
                winners.append(winner(*_pair(kind, 20, steps)))
                times.append(time.perf_counter() - start)
            named = (
                f"names the first {winners.count('first')} times, and the second {winners.count('second')}"
            )
            print(
                f"  {name} {named}; {median(times):.2f} s at the median, {max(times):.2f} s at most",
                flush=True,
            )
