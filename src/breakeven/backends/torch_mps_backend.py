"""This module is the adapter for torch on Apple's GPU, through Metal Performance Shaders (MPS)."""

from collections.abc import Sequence

from breakeven.backends.apple import apple_device
from breakeven.backends.torch_backend import TORCH_SETTINGS, TorchBackend
from breakeven.core import host
from breakeven.core.arrays import Array, Operation
from breakeven.core.errors import NotInstalled, Unsupported
from breakeven.core.targets import Device, Target
from breakeven.devices.hardware import APPLE_GPU
from breakeven.devices.spec import BackendSpec, lazy_import

torch = lazy_import("torch", globals())


class TorchMps(TorchBackend):
    """This back end runs torch on Apple's GPU.

    It has no device clock, because what an MPS event times has changed from one version of torch to the next.
    """

    spec = BackendSpec(
        "torch",
        "mps",
        "a Mac with Apple silicon and `pip install torch`",
        hardware=(APPLE_GPU,),
        has_device_clock=False,
        has_unified_memory=True,
        is_for_macs=True,
        order=9,
        **TORCH_SETTINGS,
    )

    @classmethod
    def devices(cls) -> list[Device]:
        if not torch.backends.mps.is_built():
            raise NotInstalled(f"torch {torch.__version__} was built without MPS")
        if not torch.backends.mps.is_available():
            raise Unsupported("torch finds no Metal device, or this version of macOS is too old for it")
        versions, memory = {"torch": str(torch.__version__)}, torch.mps.recommended_max_memory()
        return [apple_device(Target("torch", "mps"), host.cpu_name(), memory, versions)]

    def threads(self) -> None:
        return None

    def wait(self, result: Array) -> Array:
        torch.mps.synchronize()
        return result

    def peak_bytes(self, operation: Operation, inputs: Sequence[Array], out: Array) -> None:
        """Return None, because torch keeps no peak for this device."""

    def release(self) -> None:
        torch.mps.empty_cache()
