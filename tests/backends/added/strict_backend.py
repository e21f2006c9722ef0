"""A library that breakeven has never heard of. It has the array API standard, and nothing more."""

from dataclasses import replace

import numpy as np

from breakeven.backends.base import Backend
from breakeven.backends.cpu import cpu_device
from breakeven.devices.spec import BackendSpec


class StrictCpu(Backend):
    spec = BackendSpec("array_api_strict", "cpu", "`pip install array-api-strict`")
    synchronous = True

    @classmethod
    def devices(cls):
        cpu = cpu_device(cls.spec.library, {cls.spec.library: cls.import_library().__version__}, threads=1)
        missing = {name: f"the standard has no {name}" for name in ("float16", "bfloat16")}
        return [replace(cpu, unsupported_dtypes=cpu.unsupported_dtypes | missing)]

    def threads(self):
        return 1

    def wait(self, result):
        return result

    def empty(self, shape):
        return self.upload(np.empty(shape, self.numpy_dtype))

    def upload(self, host):
        return self.xp.asarray(host)

    def download(self, array):
        return np.from_dlpack(array)

    def copy_in(self, host, out):
        out[...] = self.upload(host)
        return out

    def copy_out(self, array, out):
        out[...] = self.download(array)
        return out
