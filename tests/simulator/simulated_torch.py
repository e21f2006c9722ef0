"""torch.cuda on the simulated devices. The arithmetic is the real torch's, so it checks its own arguments;
each other call is bound to the signature of the function that it replaces.
"""

import contextlib
import copy
import functools
import inspect
import math
import os
import types

import simulated_figures as figures
import simulated_gpu as gpu
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

real_empty, real_to = torch.empty, torch.Tensor.to
RealEvent, RealStream = torch.cuda.Event, torch.cuda.Stream
# The GPU is NVIDIA's unless this says rocm or mps. The device beneath behaves the same for all three.
KIND = os.environ.get("SIMULATED_GPU", "cuda")
DEVICE_TYPE = "mps" if KIND == "mps" else "cuda"
torch.version.cuda = "13.0" if KIND == "cuda" else None
torch.version.hip = "7.2.0" if KIND == "rocm" else None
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
        if KIND == "mps" and data.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        self.data, self.gpu, self.shape, self.dtype = data, device, data.shape, data.dtype
        device.allocate(self, data.nbytes, torch.OutOfMemoryError)

    def __setitem__(self, index, value):
        self.gpu.active.launch("fill", lambda: self.data.__setitem__(index, getattr(value, "data", value)))

    def _view(self, data):
        view = copy.copy(self)
        view.data, view.shape, view.base = data, data.shape, self
        return view

    def __getitem__(self, index):
        return (
            _method("__getitem__")(self, index)
            if isinstance(index, CudaTensor)
            else self._view(self.data[index])
        )

    ndim = property(lambda self: self.data.ndim)
    device = property(lambda self: torch.device(DEVICE_TYPE, self.gpu.index))

    def swapaxes(self, *axes):
        return self._view(self.data.swapaxes(*axes))

    def t(self):
        return self._view(self.data.t())

    T = property(t)

    def copy_(self, source, non_blocking=False):
        if isinstance(source, CudaTensor):
            self.gpu.active.launch("copy", lambda: self.data.copy_(source.data), moved=2 * self.data.nbytes)
        else:
            self.gpu.active.transfer(
                source.data_ptr(), source.nbytes, lambda: self.data.copy_(source), not non_blocking
            )
        return self

    def copy_to(self, host, non_blocking=False):
        self.gpu.active.transfer(
            host.data_ptr(), host.nbytes, lambda: host.copy_(self.data), not non_blocking
        )
        return host

    def cpu(self):
        self.gpu.active.synchronize()
        gpu.touch_fresh_pages(self.data.nbytes)
        return self.copy_to(torch.empty_like(self.data))

    @classmethod
    def __torch_function__(cls, function, kinds, arguments, keywords=None):
        keywords = dict(keywords or {})
        if function is torch.Tensor.copy_:
            return arguments[1].copy_to(arguments[0], **keywords)
        given = keywords.pop("out", None)
        operands = tree_leaves((arguments, keywords))
        inputs = [each for each in operands if isinstance(each, CudaTensor)]
        plain, keywords = tree_map_only(CudaTensor, lambda each: each.data, (arguments, keywords))
        out = given
        if given is None:
            # Zeros, as an operand that is yet to be computed may serve as an index.
            sample = function(*plain, **keywords)
            out = tree_map(lambda each: CudaTensor(torch.zeros_like(each), inputs[0].gpu), sample)
        outputs = tree_leaves(out)
        if len({each.gpu for each in [*inputs, *outputs]}) > 1 or any(map(torch.is_tensor, operands)):
            raise RuntimeError("Expected all tensors to be on the same device")
        is_gemm = function is torch.mm
        is_product = is_gemm or function in (torch.bmm, torch.Tensor.__matmul__)
        matmul, dtype = torch.backends.cuda.matmul, outputs[0].dtype
        tf32 = (
            is_product
            and dtype == torch.float32
            and DEVICE_TYPE == "cuda"
            and matmul.fp32_precision == "tf32"
        )
        sums_narrow = DEVICE_TYPE == "cuda" and {
            torch.bfloat16: matmul.allow_bf16_reduced_precision_reduction,
            torch.float16: matmul.allow_fp16_reduced_precision_reduction,
        }.get(dtype)

        @torch.inference_mode(torch.is_inference_mode_enabled())  # as it was at the launch
        def compute():
            values = [torch.from_numpy(gpu.to_tf32(each.data.numpy())) for each in inputs] if tf32 else plain
            if is_gemm and sums_narrow:
                out.data.copy_(sum(map(torch.outer, values[0].t(), values[1])))
            elif given is not None:
                function(*values, **keywords, out=out.data)
            else:
                for each, result in zip(outputs, tree_leaves(function(*values, **keywords)), strict=True):
                    each.data.copy_(result)

        flops = 2 * math.prod(inputs[0].shape) * out.shape[1] if is_gemm else 0
        moved = 0 if is_gemm else sum(each.data.nbytes for each in [*inputs, *outputs])
        outputs[0].gpu.active.launch(
            function.__name__, compute, flops / (figures.TF32_SPEED_UP if tf32 else 1), moved
        )
        return out


def _method(name):
    return lambda *operands, **keywords: CudaTensor.__torch_function__(
        getattr(torch.Tensor, name), (), operands, keywords
    )


ARITHMETIC = ["add", "sub", "mul", "truediv", "pow"]
OPERATORS = [
    *ARITHMETIC,
    *(f"r{each}" for each in ARITHMETIC),
    "matmul",
    "neg",
    "abs",
    "lt",
    "le",
    "gt",
    "ge",
]
for name in ["contiguous", "reshape", "sum", "mean", *(f"__{each}__" for each in OPERATORS)]:
    setattr(CudaTensor, name, _method(name))


@like(torch.sparse.to_sparse_semi_structured)
def compress(weights):
    """Left dense, once it is seen to have the form that sparse tensor cores need."""
    weights.gpu.active.synchronize()
    assert weights.data.is_contiguous() and (weights.data.reshape(-1, 4) != 0).sum(1).max() <= 2
    return weights


torch.sparse.to_sparse_semi_structured, torch.backends.cusparselt.is_available = compress, lambda: True


def empty(*size, device=None, pin_memory=False, **keywords):
    data = real_empty(*size, **keywords)
    if pin_memory:
        gpu.pin(data.untyped_storage(), data.data_ptr(), data.nbytes)
    return CudaTensor(data, _device(device)) if _is_simulated(device) else data


def _is_simulated(device):
    return device and torch.device(device).type == DEVICE_TYPE


def _constructor(make):
    def construct(*arguments, device=None, **keywords):
        if not _is_simulated(device):
            return make(*arguments, device=device, **keywords)
        return CudaTensor(make(*arguments, **keywords), _device(device))

    return construct


for name in ("arange", "eye", "full", "linspace", "ones", "zeros"):
    setattr(torch, name, _constructor(getattr(torch, name)))


def to(tensor, *arguments, **keywords):
    device, _, non_blocking, _ = torch._C._nn._parse_to(*arguments, **keywords)
    if not _is_simulated(device):
        return real_to(tensor, *arguments, **keywords)
    return CudaTensor(torch.empty_like(tensor), _device(device)).copy_(tensor, non_blocking)


class Stream:
    def __init__(self, device=None, existing=None):
        self.queue = existing or gpu.Stream(_device(device))

    @like(RealStream.synchronize)
    def synchronize(self):
        self.queue.synchronize()

    @like(RealStream.wait_event)
    def wait_event(self, event):
        self.queue.follow(event)

    @like(RealStream.wait_stream)
    def wait_stream(self, stream):
        (event := gpu.Event()).mark(stream.queue)
        self.queue.follow(event)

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


class Graph:
    @like(torch.cuda.CUDAGraph.replay)
    def replay(self):
        gpu.current.active.replay(self.recorded)


torch.empty, torch.Tensor.to, torch.cuda.Stream, torch.cuda.Event = empty, to, Stream, Event
torch.cuda.CUDAGraph, torch.cuda.nvtx.range = Graph, like(torch.cuda.nvtx.range)(gpu.nvtx_range)


@replacing
def stream(stream):
    return gpu.activated(stream.queue)


@replacing
@contextlib.contextmanager
def graph(cuda_graph, stream):
    with gpu.activated(stream.queue):
        stream.queue.recording = []
        yield
        cuda_graph.recorded = stream.queue.end_capture()


@replacing
def init():
    pass


@replacing
def device_count():
    """NVML counts one more than CUDA has, as on a partitioned GPU."""
    return len(gpu.DEVICES) + 1


torch._C._cuda_getDeviceCount = lambda: len(gpu.DEVICES)


@replacing
def get_device_properties(device):
    return types.SimpleNamespace(
        name=os.environ.get("SIMULATED_MODEL", f"Simulated GPU {gpu.DEVICES[device].index}"),
        total_memory=figures.MEMORY_BYTES,
        L2_cache_size=figures.CACHE_BYTES,
        gcnArchName=("gfx942:sramecc+:xnack-", "gfx950:sramecc+:xnack-")[device],
        major=9 if device else 7,
        minor=0,
    )


@replacing
def set_device(device):
    gpu.use(_device(device).index)


@replacing
def current_stream(device=None):
    return Stream(existing=_device(device).stream)


@replacing
def synchronize(device=None):
    _device(device).synchronize()


@replacing
def is_initialized():
    return any(device.reserved for device in gpu.DEVICES)


@replacing
def current_device():
    return gpu.DEVICES.index(gpu.current)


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


@replacing
def memory_allocated(device=None):
    return _device(device).used


@replacing
def max_memory_allocated(device=None):
    return _device(device).peak


@replacing
def reset_peak_memory_stats(device=None):
    _device(device).peak = _device(device).used


if KIND == "mps":
    for module, name, fake in [
        (torch.backends.mps, "is_built", lambda: True),
        (torch.backends.mps, "is_available", lambda: True),
        (torch.mps, "recommended_max_memory", lambda: figures.MEMORY_BYTES),
        (torch.mps, "driver_allocated_memory", lambda: gpu.current.reserved),
        (torch.mps, "synchronize", gpu.current.stream.synchronize),
        (torch.mps, "empty_cache", gpu.current.empty_pool),
    ]:
        setattr(module, name, like(getattr(module, name))(fake))
