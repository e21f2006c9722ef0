import contextlib
import os

import simulated_figures as figures
import simulated_gpu as gpu
from simulated_calls import log, real


@real("cupy.cuda.is_available")
def is_available():
    return True


class Device:
    @real("cupy.cuda.Device")
    def __init__(self, device=None):
        self.id = gpu.DEVICES.index(gpu.current) if device is None else device

    @real("cupy.cuda.Device.use")
    def use(self):
        gpu.use(self.id)

    @real("cupy.cuda.Device.synchronize")
    def synchronize(self):
        gpu.DEVICES[self.id].synchronize()


class Stream:
    @real("cupy.cuda.Stream")
    def __init__(self, non_blocking=False):
        self.own, self._entered = gpu.Stream(gpu.current) if non_blocking else None, contextlib.ExitStack()

    def __enter__(self):
        log("cupy.cuda.Stream.__enter__")
        self._entered.enter_context(gpu.activated(self.queue))
        return self

    def __exit__(self, *exception):
        self._entered.close()

    @real("cupy.cuda.Stream.wait_event")
    def wait_event(self, event):
        self.queue.follow(event)

    @real("cupy.cuda.Stream.begin_capture")
    def begin_capture(self):
        assert self.own, "the null stream cannot be captured"
        self.own.recording = []

    @real("cupy.cuda.Stream.end_capture")
    def end_capture(self):
        return Graph(self.own.end_capture())

    @property
    def queue(self):
        """The null stream is whichever device's is current."""
        return self.own or gpu.current.stream

    @real("cupy.cuda.Stream.synchronize")
    def synchronize(self):
        self.queue.synchronize()

    @property
    def done(self):
        log("cupy.cuda.Stream.done")
        return self.queue.is_idle()


class Graph:
    def __init__(self, recorded):
        self.recorded = recorded

    @real("cupy.cuda.Graph.launch")
    def launch(self, stream):
        stream.queue.replay(self.recorded)


class nvtx:
    RangePush = real("cupy.cuda.nvtx.RangePush")(gpu.push_range)
    RangePop = real("cupy.cuda.nvtx.RangePop")(gpu.pop_range)


class Event(gpu.Event):
    @real("cupy.cuda.Event")
    def __init__(self):
        pass

    @real("cupy.cuda.Event.record")
    def record(self, stream=None):
        self.mark(stream.queue if stream else gpu.current.stream)

    @property
    def done(self):
        log("cupy.cuda.Event.done")
        return self.has_passed()


@real("cupy.cuda.get_current_stream")
def get_current_stream(device_id=-1):
    return Stream()


@real("cupy.cuda.get_elapsed_time")
def get_elapsed_time(start_event, end_event):
    return start_event.milliseconds_to(end_event)


class MemoryPool:
    @real("cupy.cuda.MemoryPool.free_all_blocks")
    def free_all_blocks(self):
        gpu.current.empty_pool()

    @real("cupy.cuda.MemoryPool.total_bytes")
    def total_bytes(self):
        return gpu.current.reserved


class PinnedMemoryPool:
    @real("cupy.cuda.PinnedMemoryPool.free_all_blocks")
    def free_all_blocks(self):
        pass


class runtime:
    log("cupy.cuda.runtime.is_hip")
    is_hip = os.environ.get("SIMULATED_GPU") == "rocm"

    @real("cupy.cuda.runtime.getDeviceCount")
    def getDeviceCount():
        return len(gpu.DEVICES)

    @real("cupy.cuda.runtime.runtimeGetVersion")
    def runtimeGetVersion():
        return 13020

    @real("cupy.cuda.runtime.getDeviceProperties")
    def getDeviceProperties(device):
        return {
            "name": f"Simulated GPU {device}".encode(),
            "totalGlobalMem": figures.MEMORY_BYTES,
            "l2CacheSize": figures.CACHE_BYTES,
            "major": 9 if device else 7,
            "minor": 0,
            "multiProcessorCount": figures.MULTIPROCESSORS,
            "sharedMemPerMultiprocessor": figures.FIRST_LEVEL_BYTES,
        }
