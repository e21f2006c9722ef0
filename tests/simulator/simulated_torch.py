"""torch.cuda on the simulated devices. The arithmetic is the real torch's, so it checks its own arguments;
each other call is bound to the signature of the function that it replaces.
"""

import functools
import inspect
import math
import types

import simulated_figures as figures
import simulated_gpu as gpu
import torch

real_empty, real_to = torch.empty, torch.Tensor.to
RealEvent, RealStream = torch.cuda.Event, torch.cuda.Stream
torch.version.cuda = "13.0"
torch.backends.cuda.matmul.fp32_precision = "tf32"  # as many containers have it


def like(real):
    signature = inspect.signature(real)

    def decorate(fake):
        @functools.wraps(fake)
        def checked(*arguments, **keywords):
            signature.bind(*arguments, **keywords)
            return fake(*arguments, **keywords)

        return checked

    return decorate


def replacing(fake):
    setattr(torch.cuda, fake.__name__, like(getattr(torch.cuda, fake.__name__))(fake))


def _device(device):
    index = device if isinstance(device, int | None) else torch.device(device).index
    return gpu.current if index is None else gpu.DEVICES[index]


class CudaTensor:
    def __init__(self, data, device):
        self.data, self.gpu, self.shape, self.dtype = data, device, data.shape, data.dtype
        device.allocate(self, data.nbytes, torch.OutOfMemoryError)

    def __setitem__(self, index, value):
        self.gpu.stream.launch("fill", lambda: self.data.__setitem__(index, value))

    def copy_(self, source, non_blocking=False):
        if isinstance(source, CudaTensor):
            self.gpu.stream.launch("copy", lambda: self.data.copy_(source.data), moved=2 * self.data.nbytes)
        else:
            self.gpu.stream.transfer(
                source.data_ptr(), source.nbytes, lambda: self.data.copy_(source), not non_blocking
            )
        return self

    def copy_to(self, host, non_blocking=False):
        self.gpu.stream.transfer(
            host.data_ptr(), host.nbytes, lambda: host.copy_(self.data), not non_blocking
        )
        return host

    def cpu(self):
        return self.copy_to(torch.empty_like(self.data))

    @classmethod
    def __torch_function__(cls, function, kinds, arguments, keywords=None):
        keywords = dict(keywords or {})
        if function is torch.Tensor.copy_:
            return arguments[1].copy_to(arguments[0], **keywords)
        inputs = [each for each in arguments if isinstance(each, CudaTensor)]
        plain = [each.data if isinstance(each, CudaTensor) else each for each in arguments]
        given = keywords.pop("out", None)
        out = given or CudaTensor(torch.empty_like(function(*plain, **keywords)), inputs[0].gpu)
        if {each.gpu for each in inputs} != {out.gpu} or any(map(torch.is_tensor, arguments)):
            raise RuntimeError("Expected all tensors to be on the same device")
        is_gemm = function is torch.mm
        tf32 = is_gemm and out.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"

        def compute():
            operands = (
                [torch.from_numpy(gpu.to_tf32(each.data.numpy())) for each in inputs] if tf32 else plain
            )
            if given:
                function(*operands, **keywords, out=out.data)
            else:
                out.data.copy_(function(*operands, **keywords))

        flops = 2 * math.prod(inputs[0].shape) * out.shape[1] if is_gemm else 0
        moved = 0 if is_gemm else sum(each.data.nbytes for each in [*inputs, out])
        out.gpu.stream.launch(
            function.__name__, compute, flops / (figures.TF32_SPEED_UP if tf32 else 1), moved
        )
        return out


def empty(*size, device=None, pin_memory=False, **keywords):
    data = real_empty(*size, **keywords)
    if pin_memory:
        gpu.pin(data.untyped_storage(), data.data_ptr(), data.nbytes)
    return CudaTensor(data, _device(device)) if device and torch.device(device).type == "cuda" else data


def to(tensor, *arguments, **keywords):
    device, _, non_blocking, _ = torch._C._nn._parse_to(*arguments, **keywords)
    if not device or device.type != "cuda":
        return real_to(tensor, *arguments, **keywords)
    return CudaTensor(torch.empty_like(tensor), _device(device)).copy_(tensor, non_blocking)


class Stream:
    def __init__(self, device=None, existing=None):
        self.queue = existing or gpu.Stream(_device(device))

    @like(RealStream.synchronize)
    def synchronize(self):
        self.queue.synchronize()

    @like(RealStream.query)
    def query(self):
        return self.queue.is_idle()


class Event(gpu.Event):
    @like(RealEvent.__new__)
    def __init__(self, enable_timing=False):
        self.enable_timing = enable_timing

    @like(RealEvent.record)
    def record(self, stream=None):
        self.mark(stream.queue if stream else gpu.current.stream)

    @like(RealEvent.query)
    def query(self):
        return self.has_passed()

    @like(RealEvent.elapsed_time)
    def elapsed_time(self, end_event):
        if not (self.enable_timing and end_event.enable_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        return self.milliseconds_to(end_event)


torch.empty, torch.Tensor.to, torch.cuda.Stream, torch.cuda.Event = empty, to, Stream, Event


@replacing
def init():
    pass


@replacing
def device_count():
    return len(gpu.DEVICES)


@replacing
def get_device_properties(device):
    return types.SimpleNamespace(
        name=f"Simulated GPU {device}",
        total_memory=figures.MEMORY_BYTES,
        L2_cache_size=figures.CACHE_BYTES,
        major=9 if device else 7,
    )


@replacing
def set_device(device):
    gpu.use(_device(device).index)


@replacing
def current_stream(device=None):
    return Stream(existing=_device(device).stream)


@replacing
def _sleep(cycles):
    gpu.current.stream.enqueue(cycles / figures.CYCLES_PER_S)


@replacing
def empty_cache():
    for device in gpu.DEVICES:
        device.empty_pool()


@replacing
def memory_reserved(device=None):
    return _device(device).reserved
