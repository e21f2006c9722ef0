import simulated_figures as figures
import simulated_gpu as gpu
from simulated_calls import log, real


class Device:
    @real("cupy.cuda.Device")
    def __init__(self, device):
        self.id = device

    @real("cupy.cuda.Device.use")
    def use(self):
        gpu.use(self.id)


class Stream:
    def __init__(self, non_blocking=False):
        self.own = gpu.Stream(gpu.current) if non_blocking else None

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
        }
