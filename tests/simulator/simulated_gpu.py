"""Two asynchronous devices on a virtual clock. Work is queued, and done only when something waits for it."""

import atexit
import collections
import contextlib
import os
import time
import weakref
from pathlib import Path

import numpy as np
import simulated_figures as figures

from breakeven.core import clock

RECOVERY_S = 1e-3  # after this long at rest, a device is no longer at its power cap


class Clock:
    now = 1.0

    @classmethod
    def read(cls):
        cls.now += 1e-8
        return cls.now


time.perf_counter = clock.now = Clock.read


class Stream:
    def __init__(self, device):
        self.device, self.free_at, self.queue = device, 0.0, collections.deque()
        self.recording = None
        device.streams.append(self)

    def run_until(self, moment):
        Clock.now = max(Clock.now, moment)
        while self.queue and self.queue[0][0] <= moment:
            self.queue.popleft()[1]()

    def synchronize(self):
        if self.recording is not None:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self.run_until(self.free_at)

    def is_idle(self):
        return Clock.now >= self.free_at

    def follow(self, event):
        self.free_at = max(self.free_at, event.moment)
        self.queue.append((self.free_at, lambda: event.stream.run_until(event.moment)))

    def end_capture(self):
        recorded, self.recording = self.recording, None
        return recorded

    def replay(self, recorded):
        self.enqueue(sum(seconds for seconds, _ in recorded), lambda: [action() for _, action in recorded])

    def enqueue(self, seconds, action=lambda: None):
        if self.recording is not None:
            self.recording.append((seconds, action))
            return
        if len(self.queue) >= figures.QUEUE_DEPTH:
            self.run_until(self.queue[0][0])
        Clock.now += figures.LAUNCH_S
        self.free_at = max(Clock.now, self.free_at) + seconds
        self.device.work.append((self.free_at, seconds))
        self.queue.append((self.free_at, action))

    def launch(self, name, action, flops=0, moved=0, cache=None):
        self.device.load(name, cache)
        seconds = max(
            figures.SHORTEST_KERNEL_S, flops / figures.FLOPS_PER_S, moved / figures.MEMORY_BYTES_PER_S
        )
        start = max(Clock.now, self.free_at)
        seconds *= self.device.slowness(start)
        self.enqueue(self.device.under_power_cap(start, seconds) if flops else seconds, action)

    def transfer(self, address, size, action, blocking=False):
        """Only a copy with pinned memory leaves the host free."""
        pinned = is_pinned(address)
        self.enqueue(size / (figures.PINNED_BYTES_PER_S if pinned else figures.PAGEABLE_BYTES_PER_S), action)
        if blocking or not pinned:
            self.synchronize()


class Event:
    stream = moment = None

    def mark(self, stream):
        self.stream, self.moment = stream, max(Clock.now, stream.free_at)

    def has_passed(self):
        return Clock.now >= self.moment

    def milliseconds_to(self, end):
        if self.stream.device is not end.stream.device:
            raise RuntimeError("CUDA error: invalid resource handle")
        if not (self.has_passed() and end.has_passed()):
            raise RuntimeError("CUDA error: device not ready")
        return (end.moment - self.moment) * 1e3


class Device:
    def __init__(self, index):
        self.index, self.streams = index, []
        self.stream = Stream(self)
        self.active = self.stream  # where launches go
        self.used = self.reserved = self.peak = 0
        self.loaded, self.started, self.first_launch = set(), False, None
        self.heavy_since = self.heavy_until = self.capped_until = 0.0
        self.work, self.busy_s = collections.deque(), 0.0  # (end, length) of what is not yet counted

    def synchronize(self):
        """Do the work of all the streams, in the order in which it ends."""
        while busy := [each for each in self.streams if each.queue]:
            first = min(busy, key=lambda each: each.queue[0][0])
            first.run_until(first.queue[0][0])

    def joules(self, moment):
        while self.work and self.work[0][0] <= moment:
            self.busy_s += self.work.popleft()[1]
        begun = max(0, moment - self.work[0][0] + self.work[0][1]) if self.work else 0
        return figures.IDLE_WATTS * moment + (figures.BUSY_WATTS - figures.IDLE_WATTS) * (self.busy_s + begun)

    def start(self):
        Clock.now += 0 if self.started else figures.START_S
        self.started = True

    def load(self, name, cache):
        """A kernel's first launch waits for the device, and compiles unless the cache on disk has it."""
        if name in self.loaded:
            return
        self.loaded.add(name)
        self.active.synchronize()
        marker = Path(os.environ[cache], name) if cache and cache in os.environ else None
        if not (marker and marker.exists()):
            Clock.now += figures.COMPILE_S
        if marker:
            marker.touch()

    def slowness(self, moment):
        self.first_launch = self.first_launch or moment
        return figures.SLOWNESS[self.index] * max(1, 2 - (moment - self.first_launch) / figures.RAMP_S)

    def under_power_cap(self, start, seconds):
        """Return how long a product takes that would take `seconds` at the full clock speed."""
        if seconds < figures.HEAVY_S:
            return seconds
        if start > self.heavy_until + RECOVERY_S:
            self.heavy_since = start
        if start - self.heavy_since > figures.POWER_CAP_AFTER_S:
            seconds *= figures.POWER_CAP_SLOWNESS
            self.capped_until = start + seconds
        self.heavy_until = start + seconds
        return seconds

    @property
    def is_capped(self):
        return Clock.now <= self.capped_until + RECOVERY_S

    def allocate(self, owner, size, error):
        """From a pool, which keeps what is freed."""
        self.start()
        if self.used + size > figures.FREE_BYTES:
            self.stream.synchronize()  # queued work holds on to its arrays
        if self.used + size > figures.FREE_BYTES:
            raise error(f"out of memory: tried to allocate {size} bytes")
        self.used += size
        self.reserved, self.peak = max(self.reserved, self.used), max(self.peak, self.used)
        weakref.finalize(owner, self._free, size)

    def _free(self, size):
        self.used -= size

    def empty_pool(self):
        self.reserved = self.used


DEVICES = [Device(0), Device(1)]
current = DEVICES[0]
_pinned = {}
open_ranges = []


def use(index):
    global current
    current = DEVICES[index]
    current.start()


@contextlib.contextmanager
def activated(stream):
    before, stream.device.active = stream.device.active, stream
    try:
        yield
    finally:
        stream.device.active = before


@contextlib.contextmanager
def nvtx_range(name):
    push_range(name)
    yield
    pop_range()


def push_range(name):
    open_ranges.append(name)
    if path := os.environ.get("SIMULATOR_RANGE_LOG"):
        # At exit, as a profiler writes its data.
        atexit.register(_append, path, "/".join(open_ranges))


def pop_range():
    open_ranges.pop()


def _append(path, line):
    with Path(path).open("a") as file:
        print(line, file=file)


def pin(owner, address, size):
    if size > figures.PINNABLE_BYTES:
        raise RuntimeError("CUDA error: OS call failed or operation not supported on this OS")
    _pinned[address] = size
    weakref.finalize(owner, _pinned.pop, address, None)


def touch_fresh_pages(size):
    Clock.now += size / figures.FRESH_BYTES_PER_S


def is_pinned(address):
    return any(start <= address < start + size for start, size in _pinned.items())


def to_tf32(array):
    return ((array.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
