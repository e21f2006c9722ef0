"""Targets (`library:device`), and the one table of the back ends that serve them."""

import re
from dataclasses import dataclass, field

from breakeven.core.dtypes import TF32, DType
from breakeven.core.errors import BadInput, unknown


@dataclass(frozen=True)
class BackendSpec:
    """How one library reaches one kind of device."""

    library: str
    kind: str
    backend: str  # module.Class, in breakeven.backends
    install: str
    needs: tuple[str, ...] = ()  # modules besides the library, without which it is not worth starting
    fallback: str | None = None  # the library that stands in on the CPU, when not this one
    environment: dict[str, str] = field(default_factory=dict)
    tf32_switch: str | None = None  # a variable that the library reads only once a process
    has_events: bool = False  # which can time anything on the device, its transfers too

    def __str__(self) -> str:
        return f"{self.library}:{self.kind}"

    @property
    def holds_every_rank(self) -> bool:
        """Of a collective, in one process, and so on one host."""
        return self.library == "jax"

    def environment_for(self, dtype: DType) -> dict[str, str]:
        switch = {self.tf32_switch: str(int(dtype == TF32))} if self.tf32_switch else {}
        return self.environment | switch


DRIVERS = (
    BackendSpec("numpy", "cpu", "numpy_backend.NumpyCpu", "`pip install numpy`"),
    BackendSpec("numba", "cpu", "numba_backend.NumbaCpu", "`pip install numba`"),
    BackendSpec("torch", "cpu", "torch_backend.TorchCpu", "`pip install torch`"),
    BackendSpec(
        "jax", "cpu", "jax_backend.JaxCpu", "`pip install jax`", environment={"JAX_PLATFORMS": "cpu"}
    ),
    BackendSpec(
        "torch", "cuda", "torch_backend.TorchCuda", "`pip install --force-reinstall torch`", has_events=True
    ),
    BackendSpec(
        "cupy",
        "cuda",
        "cupy_backend.CupyCuda",
        "`pip install 'cupy-cuda13x[ctk]'` (12 for a CUDA 12 driver)",
        fallback="numpy",
        tf32_switch="CUPY_TF32",
        has_events=True,
    ),
    BackendSpec(
        "jax",
        "cuda",
        "jax_backend.JaxCuda",
        "`pip install 'jax[cuda13]'` (12 for a CUDA 12 driver)",
        needs=("jax_plugins",),
        environment={"JAX_PLATFORMS": "cuda,cpu", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    ),
    BackendSpec(
        "jax",
        "tpu",
        "jax_backend.JaxTpu",
        "`pip install 'jax[tpu]'`",
        needs=("libtpu",),
        environment={"JAX_PLATFORMS": "tpu,cpu"},
    ),
)


@dataclass(frozen=True)
class Target:
    library: str
    kind: str
    index: int = 0

    def __str__(self) -> str:
        return f"{self.library}:{self.kind}" + (f":{self.index}" if self.is_accelerator else "")

    @property
    def is_accelerator(self) -> bool:
        return self.kind != "cpu"

    @property
    def driver(self) -> BackendSpec:
        return next(each for each in DRIVERS if (each.library, each.kind) == (self.library, self.kind))


@dataclass(frozen=True)
class TargetPattern:
    """What `--on` asked for: a library, one kind of its devices, or one device."""

    library: str
    kind: str | None = None
    index: int | None = None

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.library, self.kind, self.index) if part is not None)

    @property
    def drivers(self) -> list[BackendSpec]:
        return [each for each in DRIVERS if each.library == self.library and self.kind in (None, each.kind)]

    def matches(self, target: Target) -> bool:
        return target.driver in self.drivers and self.index in (None, target.index)


def parse_target_pattern(text: str) -> TargetPattern:
    spelling = text.strip().lower().replace(":gpu", ":cuda")
    if match := re.fullmatch(r"(\w+)(?::cpu|:(cuda|tpu)(?::([0-9]{1,6}))?)?", spelling):
        kind = "cpu" if spelling.endswith(":cpu") else match[2]
        pattern = TargetPattern(match[1], kind, int(match[3]) if match[3] else None)
        if pattern.drivers:
            return pattern
    if of_kind := [
        str(each) for each in DRIVERS if each.kind == spelling.replace("gpu", "cuda").split(":")[0]
    ]:
        raise BadInput(f"unknown target {text!r}: name the library too, as in {','.join(of_kind)}")
    raise unknown("target", text, map(str, DRIVERS))


@dataclass(frozen=True)
class Device:
    """A target that was found, as its own library describes it."""

    target: Target
    name: str
    memory_bytes: int | None
    cache_bytes: int | None
    versions: dict[str, str]
    blas: str = ""
    threads: int | None = None
    unsupported_dtypes: dict[str, str] = field(default_factory=dict)  # dtype name -> why not
    caches: dict[int, list[int]] = field(default_factory=dict)  # level -> the size of each
    no_energy_reason: str = "this kind of device has no energy counter"  # why not; empty if it has one
