"""A made-up kind of device for torch. Its memory is really the host's, but every transfer is a copy."""

from breakeven.backends.torch_backend import TorchBackend
from breakeven.core.targets import Device, Target
from breakeven.devices.spec import BackendSpec, lazy_import

torch = lazy_import("torch", globals())


class TorchAbacus(TorchBackend):
    spec = BackendSpec("torch", "abacus", "an abacus")

    @classmethod
    def devices(cls):
        versions = {"torch": str(torch.__version__)}
        return [Device(Target("torch", "abacus", n), "Abacus", 2**30, None, versions) for n in range(2)]

    def start_device(self):
        return torch.device("cpu")

    def threads(self):
        return None

    def wait(self, result):
        return result

    def upload(self, host):
        return super().upload(host).clone()

    def download(self, array):
        return super().download(array.clone())
